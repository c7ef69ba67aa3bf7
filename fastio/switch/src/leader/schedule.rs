// SPDX-License-Identifier: MIT
//! Whose turn is next. A leader divides its time equally among the VLANs that have work, and each
//! VLAN's part equally among its ports that have work.
//!
//! Both levels are deficit round robin, with the time that turns really took. A turn cannot be cut
//! short, so whoever overruns is passed over until the others have caught up.

use super::Nanos;

/// How far a port or a VLAN may get ahead of the others before it is passed over.
const QUANTUM: Nanos = 20_000;
/// The unused time that a VLAN may save up. Traffic that waits for replies, such as TCP, comes in
/// bursts, and would otherwise lose its part in each pause.
const SAVINGS: Nanos = 200_000;
/// The most that one turn is charged. A longer one means that the kernel took the CPU away, which
/// is not the port's doing.
const LONGEST_TURN: Nanos = 250_000;

/// Members that take turns. Each has an account elsewhere, of the time that it has used.
#[derive(Default)]
struct Round {
    members: Vec<u16>,
    /// The index of the member to consider next in this pass.
    next: usize,
    /// The index after the last member that was added in this pass.
    after_added: usize,
    /// What every member with work has used, at least.
    floor: Nanos,
    /// The least that a member with work has used, among those seen in this pass.
    least: Option<Nanos>,
}

impl Round {
    /// The new member goes next, after any others that are as new.
    fn add(&mut self, member: u16) {
        let at = self.after_added.max(self.next);
        self.members.insert(at, member);
        self.after_added = at + 1;
    }

    fn remove(&mut self, member: u16) {
        let Some(at) = self.members.iter().position(|&other| other == member) else { return };
        self.members.remove(at);
        self.next -= usize::from(at < self.next);
        self.after_added -= usize::from(at < self.after_added);
    }

    #[inline]
    fn note_work(&mut self, used: Nanos) {
        self.least = Some(self.least.map_or(used, |least| least.min(used)));
    }

    /// The next member that is not in debt, or `None` at the end of the pass.
    #[inline]
    fn pick(&mut self, used: &[Nanos]) -> Option<u16> {
        while let Some(&member) = self.members.get(self.next) {
            self.next += 1;
            match used[usize::from(member)] {
                used if used < self.floor + QUANTUM => return Some(member),
                used => self.note_work(used),
            }
        }
        None
    }

    /// Starts a new pass. Returns whether any member had work, or was passed over, in the last.
    #[inline]
    fn restart(&mut self) -> bool {
        self.floor = self.floor.max(self.least.unwrap_or(0));
        (self.next, self.after_added) = (0, 0);
        self.least.take().is_some()
    }
}

/// The ports that a leader polls, each under a number of the leader's choice.
pub struct Schedule {
    vlans: Round,
    /// These two are indexed by VLAN.
    ports_in: Vec<Round>,
    vlan_used: Vec<Nanos>,
    /// These two are indexed by port. An account has meaning only within its VLAN.
    port_used: Box<[Nanos]>,
    vlan_of: Box<[u16]>,
    /// The VLAN whose ports have the turns now, and how long they have had them.
    current: Option<u16>,
    visit: Nanos,
    count: usize,
}

impl Schedule {
    /// For ports with numbers below `limit`.
    pub fn new(limit: usize) -> Self {
        Self {
            vlans: Round::default(),
            ports_in: Vec::new(),
            vlan_used: Vec::new(),
            port_used: vec![0; limit].into(),
            vlan_of: vec![0; limit].into(),
            current: None,
            visit: 0,
            count: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Adds a port that is not in the schedule. Unless it is in debt, it is served next in its VLAN.
    pub fn add(&mut self, port: usize, vlan: u16) {
        let index = usize::from(vlan);
        if index >= self.ports_in.len() {
            self.ports_in.resize_with(index + 1, Round::default);
            self.vlan_used.resize(index + 1, 0);
        }
        if std::mem::replace(&mut self.vlan_of[port], vlan) != vlan {
            self.port_used[port] = 0;
        }
        if self.ports_in[index].members.is_empty() {
            self.vlans.add(vlan);
        }
        self.ports_in[index].add(port as u16);
        self.count += 1;
    }

    /// Removes a port that is in the schedule. Its debt remains.
    pub fn remove(&mut self, port: usize) {
        let vlan = self.vlan_of[port];
        let ports = &mut self.ports_in[usize::from(vlan)];
        ports.remove(port as u16);
        if ports.members.is_empty() {
            ports.restart();
            self.vlans.remove(vlan);
            self.current.take_if(|current| *current == vlan);
        }
        self.count -= 1;
    }

    /// Moves a port that is in the schedule to that VLAN, unless it is there.
    pub fn set_vlan(&mut self, port: usize, vlan: u16) {
        if self.vlan_of[port] != vlan {
            self.remove(port);
            self.add(port, vlan);
        }
    }

    /// The port to serve now, or `None` if the schedule is empty.
    #[inline]
    pub fn pick(&mut self) -> Option<usize> {
        while self.count > 0 {
            let Some(vlan) = self.current.map(usize::from) else {
                (self.current, self.visit) = (self.vlans.pick(&self.vlan_used), 0);
                if self.current.is_none() {
                    self.vlans.restart();
                }
                continue;
            };
            let (ports, is_cut_short) = (&mut self.ports_in[vlan], self.visit >= QUANTUM);
            if !is_cut_short && let Some(port) = ports.pick(&self.port_used) {
                return Some(port.into());
            }
            if is_cut_short || ports.restart() {
                self.vlans.note_work(self.vlan_used[vlan]);
            }
            self.current = None;
        }
        None
    }

    /// Charges the port that was picked last for its turn.
    #[inline]
    pub fn charge(&mut self, port: usize, time: Nanos, had_work: bool) {
        let (vlan, time) = (usize::from(self.vlan_of[port]), time.min(LONGEST_TURN));
        let (ports, used) = (&mut self.ports_in[vlan], &mut self.port_used[port]);
        *used = ports.floor.max(*used) + time;
        if had_work {
            ports.note_work(*used);
        }
        let used = &mut self.vlan_used[vlan];
        *used = self.vlans.floor.saturating_sub(SAVINGS).max(*used) + time;
        self.visit += time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Nanos = 1000;
    const SECOND: Nanos = 1_000_000_000;
    /// What it takes to find that a port has no work.
    const EMPTY: Nanos = 50;

    /// A schedule of ports that are numbered in order, each with its VLAN and the time of its turns.
    struct Model(Schedule, Vec<Nanos>);

    impl Model {
        fn new(ports: impl IntoIterator<Item = (u16, Nanos)>) -> Self {
            let mut model = Self(Schedule::new(200), Vec::new());
            for (port, (vlan, cost)) in ports.into_iter().enumerate() {
                model.0.add(port, vlan);
                model.1.push(cost);
            }
            model
        }

        fn turn(&mut self) -> usize {
            let port = self.0.pick().unwrap();
            self.0.charge(port, self.1[port], self.1[port] > EMPTY);
            port
        }

        /// The percentage of that time that each port gets.
        fn shares(&mut self, time: Nanos) -> Vec<Nanos> {
            let (mut used, mut total) = (vec![0; self.1.len()], 0);
            while total < time {
                let port = self.turn();
                used[port] += self.1[port];
                total += self.1[port];
            }
            used.iter().map(|used| (used * 100 + total / 2) / total).collect()
        }

        /// How many turns of others come before the port's.
        fn wait_of(&mut self, port: usize) -> usize {
            (0..).position(|_| self.turn() == port).unwrap()
        }
    }

    #[test]
    fn ports_get_equal_time_however_long_their_turns_are() {
        let mut model = Model::new([1, 7, 40, 200].map(|micros| (0, micros * MICRO)));
        assert_eq!(model.shares(SECOND), [25; 4]);
    }

    #[test]
    fn a_vlan_of_a_hundred_busy_ports_gets_no_more_than_a_vlan_of_two() {
        let flooded = [(9, 60 * MICRO); 100];
        let mut model = Model::new([(7, 2 * MICRO), (7, 30 * MICRO)].into_iter().chain(flooded));
        assert_eq!(model.shares(SECOND)[..2], [25, 25]);
    }

    #[test]
    fn ports_with_no_work_leave_their_time_to_the_others() {
        let mut model = Model::new([(1, 30 * MICRO), (1, EMPTY), (2, EMPTY)]);
        assert_eq!(model.shares(SECOND), [100, 0, 0]);
    }

    #[test]
    fn a_port_that_was_idle_waits_for_at_most_one_turn_of_a_hundred_busy_ports() {
        for vlan in [1, 2] {
            let mut model = Model::new([(1, 30 * MICRO); 100]);
            model.1.push(MICRO);
            for turns in 0..300 {
                (0..100 + turns).for_each(|_| _ = model.turn());
                model.0.add(100, vlan);
                assert!(model.wait_of(100) <= 1);
                model.0.remove(100);
            }
        }
    }

    #[test]
    fn a_port_cannot_sleep_off_its_debt() {
        let mut model = Model::new([(0, 200 * MICRO), (0, 10 * MICRO)]);
        assert_eq!(model.turn(), 0);
        model.0.remove(0);
        model.0.add(0, 0);
        assert!((18..=20).contains(&model.wait_of(0)));
    }

    #[test]
    fn time_that_was_not_used_is_saved_only_up_to_a_limit() {
        for vlan in [1, 2] {
            let mut model = Model::new([(1, 30 * MICRO)]);
            model.shares(SECOND);
            model.0.add(1, vlan);
            model.1.push(30 * MICRO);
            assert_eq!(model.shares(SECOND / 10), [50, 50]);
        }
    }

    #[test]
    fn a_port_does_not_pay_for_a_turn_in_which_the_leader_lost_its_cpu() {
        let mut model = Model::new([(1, SECOND), (2, 30 * MICRO)]);
        assert_eq!(model.turn(), 0);
        model.1[0] = 30 * MICRO;
        assert_eq!(model.shares(SECOND / 10), [50, 50]);
    }

    #[test]
    fn a_port_that_changes_its_vlan_shares_with_its_new_neighbours() {
        let mut model = Model::new([(1, 9 * MICRO), (2, 9 * MICRO), (2, 9 * MICRO)]);
        assert_eq!(model.shares(SECOND), [50, 25, 25]);
        model.0.set_vlan(0, 2);
        assert_eq!(model.shares(SECOND), [33, 33, 33]);
        model.0.set_vlan(2, 4094);
        assert_eq!(model.shares(SECOND), [25, 25, 50]);
    }
}
