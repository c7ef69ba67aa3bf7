// SPDX-License-Identifier: MIT
//! Ports of every kind misbehave, the keeper and the log fail, and the daemon is killed, while two
//! honest ports exchange numbered frames. `PVIO_FAULTS` is how many faults there are, and
//! `PVIO_SEED` picks them.

mod honest;
mod rogues;
mod surroundings;

use std::collections::BTreeMap;
use std::path::Path;

use honest::Honest;
use rogues::Rogue;
use surroundings::Surroundings;

use crate::rig::*;
use crate::unread_log::LogPipe;

const SWITCH: &str = "--allow-direct --port app:left,vlan=5 --port app:right,vlan=5 \
                      --port app:neighbour,vlan=5 --port app:stranger,vlan=6";
/// One fault in this many, until the last third, in which leaks must have time to show.
const KILL_ONE_IN: u64 = 40;
/// One fault in this many is of the surroundings. Those take turns, so a short run has them all.
const SURROUNDINGS_EVERY: u64 = 35;
/// A kill may lose what the leader was copying: at most a ring in each direction.
const LOST_IN_A_KILL: u64 = 2048;

/// SplitMix64.
pub struct Dice(u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    pub fn bytes(&mut self, len: u64) -> Vec<u8> {
        (0..len).map(|_| self.below(256) as u8).collect()
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |it| it.parse().expect(name))
}

/// Descriptors, mappings of ports' memory, threads, and KiB of heap.
fn usage(pid: u32) -> [u64; 4] {
    let read = |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let status = read("status");
    let field = |name| words(status.split(name).nth(1).unwrap())[0].parse().unwrap();
    let shared = read("maps").matches("memfd:").count();
    [holdings(pid).0 as u64, shared as u64, field("Threads:"), field("RssAnon:")]
}

struct Run {
    daemon: Daemon,
    namespace: Namespace,
    honest: Honest,
    rogues: Vec<Rogue>,
    surroundings: Surroundings,
    dice: Dice,
    /// The honest ports' drops, and their losses, when this daemon had settled.
    at_start: (u64, u64),
    done: BTreeMap<String, u64>,
}

impl Run {
    fn drops(&self) -> u64 {
        let of = |name| self.daemon.port(name).counters.drops.into_values().sum::<u64>();
        of("left") + of("right")
    }

    fn check_losses(&self) -> u64 {
        let lost = self.honest.settle();
        let counted = self.drops() - self.at_start.0;
        assert!(
            lost - self.at_start.1 <= counted,
            "{lost} lost, {counted} counted, {:?}",
            self.at_start
        );
        lost
    }

    fn kill_daemon(&mut self) {
        let before = self.check_losses();
        self.daemon.process.signal(Signal::SIGKILL).unwrap();
        // A start would wait a while for a log that is full.
        self.daemon.process.wait().unwrap();
        self.surroundings.log.read();
        let command = self.surroundings.log.attach(self.namespace.command(PVIO));
        self.daemon.start_again_with(command, &words(SWITCH)).unwrap();
        self.at_start = (self.drops(), self.honest.settle());
        assert!(self.at_start.1 - before <= LOST_IN_A_KILL);
    }

    fn cause(&mut self, faults: u64, may_kill: bool) {
        for _ in 0..faults {
            let so_far: u64 = self.done.values().sum();
            let what = if (so_far + 1).is_multiple_of(SURROUNDINGS_EVERY) {
                let number = so_far / SURROUNDINGS_EVERY % Surroundings::FAULTS;
                self.surroundings.fail(&self.daemon, number, &mut self.dice).to_owned()
            } else if may_kill && self.dice.below(KILL_ONE_IN) == 0 {
                self.kill_daemon();
                "daemon killed".to_owned()
            } else {
                let rogue = self.dice.below(self.rogues.len() as u64) as usize;
                self.rogues[rogue].misbehave(&self.daemon, &self.namespace, &mut self.dice)
            };
            *self.done.entry(what).or_default() += 1;
        }
    }

    /// Of the daemon and the keeper, once only the honest ports are left.
    fn usage_at_rest(&mut self) -> [[u64; 4]; 2] {
        self.rogues.iter_mut().for_each(|rogue| rogue.remove(&self.daemon));
        self.surroundings.held.clear();
        // The daemon takes events in turn, so it has closed those connections by the second answer.
        self.daemon.status().unwrap();
        let status = self.daemon.status().unwrap();
        assert_eq!(status.ports.len(), 4);
        [status.pid, status.keeper_pid.unwrap()].map(usage)
    }
}

#[test]
fn honest_ports_come_through_any_faults_of_the_others() {
    if !has_root() {
        return;
    }
    let (faults, seed) = (setting("PVIO_FAULTS", 450), setting("PVIO_SEED", 1));
    let [namespace, far] = [(); 2].map(|()| Namespace::new().unwrap());
    far.wire_for_xdp(&namespace, "xdp", "198.18.0.2/24").unwrap();
    let surroundings = Surroundings { log: LogPipe::new(), held: Vec::new() };
    let command = surroundings.log.attach(namespace.command(PVIO));
    let daemon = Daemon::start_with(Path::new(PVIO), command, &words(SWITCH)).unwrap();
    let (honest, rogues) = (Honest::start(&daemon), Rogue::all());
    let (dice, done) = (Dice(seed), BTreeMap::new());
    let mut run =
        Run { daemon, namespace, honest, rogues, surroundings, dice, at_start: (0, 0), done };

    run.at_start.0 = run.drops();
    // The last keeper must hold no more than the first.
    let keeper = run.usage_at_rest()[1];
    run.cause(faults - faults / 3, true);
    // The first such port opens a file that stays.
    run.daemon.run("port add vm:first");
    run.daemon.run("port del first");
    let before = [run.usage_at_rest()[0], keeper];
    run.cause(faults / 3, false);
    let lost = run.check_losses();
    let mut after = run.usage_at_rest();
    let given_back = pvio_rig::await_some("all that the rogues had to be given back", || {
        after = run.usage_at_rest();
        Ok((0..2).all(|it| (0..3).all(|what| after[it][what] <= before[it][what])).then_some(()))
    });
    assert!(given_back.is_ok(), "from {before:?} to {after:?}");
    assert!((0..2).all(|it| after[it][3] < before[it][3] + 2048), "{before:?} {after:?}");

    let frames = run.honest.finish();
    println!("{faults} faults with seed {seed}: {:#?}", run.done);
    println!(
        "{frames} frames checked, {lost} lost; descriptors, mappings, threads and KiB of heap"
    );
    println!("for the daemon and the keeper: from {before:?} to {after:?}");
    assert!(run.done.len() > 45);
}
