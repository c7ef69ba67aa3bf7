// SPDX-License-Identifier: MIT
//! The times at which sleeping ports have asked to be served again.

use super::Nanos;

/// At most one alarm for each of a leader's shares, with the earliest last.
pub struct Alarms(Vec<(Nanos, usize)>);

impl Alarms {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Replaces the share's alarm. `None` only cancels it.
    pub fn set(&mut self, slot: usize, at: Option<Nanos>) {
        self.0.retain(|&(_, owner)| owner != slot);
        if let Some(at) = at {
            self.0.insert(self.0.partition_point(|&(other, _)| other > at), (at, slot));
        }
    }

    pub fn earliest(&self) -> Option<Nanos> {
        self.0.last().map(|&(at, _)| at)
    }

    /// Removes one alarm that is due, and returns its share.
    pub fn pop_due(&mut self, now: Nanos) -> Option<usize> {
        self.0.pop_if(|&mut (at, _)| at <= now).map(|(_, slot)| slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_share_has_one_alarm_and_the_earliest_goes_off_first() {
        let mut alarms = Alarms::new();
        for (slot, at) in [(0, 10), (1, 50), (2, 30), (0, 70)] {
            alarms.set(slot, Some(at));
        }
        assert_eq!(alarms.earliest(), Some(30));
        assert_eq!([(); 3].map(|()| alarms.pop_due(50)), [Some(2), Some(1), None]);
        alarms.set(0, None);
        assert_eq!(alarms.earliest(), None);
    }
}
