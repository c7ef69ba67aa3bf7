// SPDX-License-Identifier: MIT
//! The times at which sleeping ports have asked to be served again.

use std::time::Instant;

use pvio_core::PortId;
use pvio_core::abi::PORTS;

/// At most one alarm for each port, with the earliest last.
pub struct Alarms(Vec<(Instant, PortId)>);

impl Alarms {
    pub fn new() -> Self {
        Self(Vec::with_capacity(PORTS))
    }

    /// Replaces the port's alarm. `None` only cancels it.
    pub fn set(&mut self, id: PortId, at: Option<Instant>) {
        self.0.retain(|&(_, owner)| owner != id);
        if let Some(at) = at {
            self.0.insert(self.0.partition_point(|&(other, _)| other > at), (at, id));
        }
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.0.last().map(|&(at, _)| at)
    }

    /// Removes one alarm that is due, and returns its port.
    pub fn pop_due(&mut self, now: Instant) -> Option<PortId> {
        self.0.pop_if(|&mut (at, _)| at <= now).map(|(_, id)| id)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_port_has_one_alarm_and_the_earliest_goes_off_first() {
        let (start, mut alarms) = (Instant::now(), Alarms::new());
        let at = |millis| start + Duration::from_millis(millis);
        let [a, b, c] = [1, 2, 3].map(|id| PortId::new(id).unwrap());
        for (id, millis) in [(a, 1), (b, 5), (c, 3), (a, 7)] {
            alarms.set(id, Some(at(millis)));
        }
        assert_eq!(alarms.earliest(), Some(at(3)));
        assert_eq!([(); 3].map(|()| alarms.pop_due(at(5))), [Some(c), Some(b), None]);
        alarms.set(a, None);
        assert_eq!(alarms.earliest(), None);
    }
}
