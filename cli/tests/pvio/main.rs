// SPDX-License-Identifier: MIT
//! The `pvio` program, as its users run it.

mod access;
mod capture;
mod faults;
mod front_end;
mod generate;
mod ports;
mod restart;
mod rig;
mod scan;
mod signing;
mod tap;
mod vhost;
mod xdp;
