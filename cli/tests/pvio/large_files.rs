// SPDX-License-Identifier: MIT
//! The time and memory that a large configuration file takes.

use std::process::Command;
use std::time::Duration;

use crate::config::{File, app};
use crate::rig::*;

/// The least CPU time in which `pvio switch --check` has refused the file, in a few tries.
fn time_to_refuse(file: &File) -> Duration {
    let once = |_| {
        let process = Process::start(&mut file.check()).unwrap();
        // Its clock can be read until it is waited for.
        until("the check to end", || !is_running(process.pid()));
        assert_says(&process.errors(), "there is no ");
        process.cpu_time().unwrap()
    };
    (0..3).map(once).min().unwrap()
}

#[test]
fn ten_times_the_unknown_keys_take_about_ten_times_as_long() {
    for start in [String::new(), app("a", "")] {
        let [few, many] = [4000, 40_000].map(|count| {
            let keys: String = (0..count).map(|n| format!("key{n} = 1\n")).collect();
            time_to_refuse(&File::new(start.clone() + &keys))
        });
        assert!(many < few * 35, "{few:?} and {many:?}");
    }
}

#[test]
fn fourteen_mib_of_comments_are_read_within_100_mib_of_memory() {
    for line in ["#\n", "# The quick brown fox jumps over the lazy dog.\r\n"] {
        let file = File::new(line.repeat((14 << 20) / line.len()) + &app("a", ""));
        let mut limited = Command::new("prlimit");
        limited.arg(format!("--data={}", 100 << 20)).arg(PVIO).args(file.check().get_args());
        assert_says(&Process::run(&mut limited).unwrap(), r#""name":"a""#);
    }
}
