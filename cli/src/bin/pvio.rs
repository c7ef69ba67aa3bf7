// SPDX-License-Identifier: MIT
//! The `pvio` program: the switch and its tools.

fn main() -> std::process::ExitCode {
    pvio_cli::main()
}
