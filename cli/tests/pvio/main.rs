// SPDX-License-Identifier: MIT
//! The `pvio` program, as its users run it.

mod access;
mod capture;
mod config;
mod differential;
mod directory;
mod fault_run;
mod faults;
mod front_end;
mod generate;
mod hosts;
mod isolation;
mod ivshmem;
mod lab_program;
mod links;
mod loops;
mod manual;
mod operating;
mod ports;
mod restart;
mod rig;
mod scan;
mod signing;
mod stored;
mod tap;
mod tenants;
mod vhost;
mod vhost_crashes;
mod vhost_memory;
mod vhost_offloads;
mod vhost_protocol;
mod vm_ports;
mod xdp;
