// SPDX-License-Identifier: MIT
//! The `pvio` program, as its users run it.

mod access;
mod capture;
mod faults;
mod generate;
mod ports;
mod restart;
mod rig;
mod tap;
