// SPDX-License-Identifier: MIT
//! Lines of the log that a port can cause, at a bounded rate. Each port has its own allowance for
//! each topic, so a flapping address hides no link change, and one tenant none of another's lines.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tracing::{info, warn};

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u64 = 10;

/// What a line is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Link,
    Move,
    Loop,
}

struct Period {
    end: Instant,
    written: u64,
    left_out: u64,
    /// The last line that was left out, since that one tells how things stand.
    last: String,
}

impl Period {
    fn summarize(&self, port: &str, topic: Topic) {
        let events = match topic {
            Topic::Link => "link changes",
            Topic::Move => "address moves",
            Topic::Loop => "changes of its blocks",
        };
        let last = if self.last.is_empty() { "" } else { "; the last: " };
        warn!(
            "port {port} has had {} more {events} than were logged{last}{}",
            self.left_out, self.last
        );
    }
}

/// The periods that are running, by port and topic.
#[derive(Default)]
pub struct EventLog(BTreeMap<(String, Topic), Period>);

impl EventLog {
    fn period(&mut self, port: &str, topic: Topic) -> &mut Period {
        self.0.entry((port.to_owned(), topic)).or_insert_with(|| Period {
            end: Instant::now() + PERIOD,
            written: 0,
            left_out: 0,
            last: String::new(),
        })
    }

    /// Logs a line, unless the port has used up its allowance. Returns whether it did.
    pub fn write(&mut self, port: &str, topic: Topic, line: String) -> bool {
        let period = self.period(port, topic);
        if period.written == LINES_PER_PERIOD {
            (period.left_out, period.last) = (period.left_out + 1, line);
            return false;
        }
        period.written += 1;
        if topic == Topic::Loop {
            warn!("{line}")
        } else {
            info!("{line}")
        }
        true
    }

    /// Counts events of which nothing more is known.
    pub fn count(&mut self, port: &str, topic: Topic, events: u64) {
        self.period(port, topic).left_out += events;
    }

    /// Ends the periods that are over, each with a line for what it has left out. Returns when it
    /// must be called again.
    pub fn end_periods(&mut self, now: Instant) -> Option<Instant> {
        self.0.retain(|(port, topic), period| {
            if period.end <= now && period.left_out > 0 {
                period.summarize(port, *topic);
            }
            period.end > now
        });
        self.0.values().filter(|period| period.left_out > 0).map(|period| period.end).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_port_and_topic_has_its_own_allowance_which_comes_back() {
        let mut log = EventLog::default();
        let mut written =
            |port, topic| (0..50).filter(|_| log.write(port, topic, "x".into())).count();
        let all = [("a", Topic::Move), ("a", Topic::Move), ("a", Topic::Link), ("b", Topic::Move)];
        assert_eq!(all.map(|(port, topic)| written(port, topic)), [10, 0, 10, 10]);
        assert!(log.end_periods(Instant::now()).is_some());
        assert_eq!(log.end_periods(Instant::now() + PERIOD), None);
        assert!(log.write("a", Topic::Move, "x".into()));
    }
}
