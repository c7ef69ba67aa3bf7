// SPDX-License-Identifier: GPL-2.0-only OR MIT

use pvio_core::Reason;

use crate::rig::*;

/// Each round, each sender sends its batches and the receiver takes a few frames. Returns how
/// many each sender got through.
fn compete(
    senders: &mut [Port],
    batches: &[(u32, u32)],
    len: usize,
    rx: &mut Port,
    taken: usize,
    rounds: usize,
) -> Vec<usize> {
    let mut shares = vec![0; senders.len()];
    for _ in 0..rounds {
        for (sender, &(calls, batch)) in senders.iter_mut().zip(batches.iter().cycle()) {
            (0..calls).for_each(|_| sender.send_numbers(rx.mac, 0..batch, len));
        }
        for frame in rx.take(taken) {
            shares[senders.iter().position(|sender| sender.mac == frame[6..12]).unwrap()] += 1;
        }
    }
    shares
}

fn assert_within(shares: &[usize], percent: usize) {
    let (least, most) = (shares.iter().min().unwrap(), shares.iter().max().unwrap());
    assert!(*least > 0 && most * 100 <= least * (100 + percent), "{shares:?}");
}

#[test]
fn three_senders_with_unequal_batches_get_equal_shares_of_a_slow_receiver() {
    for (len, largest) in [(60, 512), (1500, 256), (9000, 64)] {
        for taken in [5, 23] {
            let [mut rx, mut senders @ ..] = Switch::new().known_ports::<4>();
            let batches = [(1, largest), (8, 1), (2, 13)];
            // Until the ring is full, frames are shown as they come.
            compete(&mut senders, &batches, len, &mut rx, taken, 500);
            let shares = compete(&mut senders, &batches, len, &mut rx, taken, 1500);
            println!("{len} bytes, {taken} a round: {shares:?}");
            assert_within(&shares, 10);
        }
    }
}

#[test]
fn a_sender_below_its_share_loses_nothing_beside_a_flooder() {
    let [mut rx, mut senders @ ..] = Switch::new().known_ports::<3>();
    compete(&mut senders[..1], &[(1, 1000)], 1500, &mut rx, 0, 10);
    let got = compete(&mut senders, &[(1, 100), (1, 2)], 1500, &mut rx, 10, 1000)[1];
    assert_eq!(
        got + rx.drain().iter().filter(|frame| frame[6..12] == senders[1].mac).count(),
        2000
    );
}

#[test]
fn no_sender_starves_when_senders_outnumber_the_chunks() {
    let switch = Switch::new();
    let mut rx = switch.known_port(1023, 0);
    let mut senders: Vec<Port> = (1..=300).map(|id| switch.known_port(id, 0)).collect();
    compete(&mut senders, &[(1, 8)], 60, &mut rx, 600, 100);
    assert_within(&compete(&mut senders, &[(1, 8)], 60, &mut rx, 600, 400), 50);
}

#[test]
fn idle_senders_give_their_chunks_back() {
    let switch = Switch::new();
    let mut rx = switch.known_port(1023, 0);
    for mut sender in (1..=300).map(|id| switch.known_port(id, 0)).collect::<Vec<_>>() {
        sender.send_numbers(rx.mac, 0..1, 9000);
        assert_eq!(rx.drain().len(), 1, "from port {}", sender.id());
    }
}

#[test]
fn a_port_that_never_syncs_loses_its_own_frames_and_nobody_elses() {
    let [mut a, mut b, selfish] = Switch::new().known_ports();
    for first in (0..20_000).step_by(500) {
        a.send_numbers(BROADCAST, first..first + 500, 1500);
        assert_eq!(b.drain_numbers(), (first..first + 500).collect::<Vec<_>>());
    }
    let seen = selfish.counters();
    assert_eq!((seen.rx_syncs, seen.rx_frames), (0, 0));
    assert_eq!(seen.rx_queued + seen.dropped(Reason::RxFull), 20_000);
    assert!(seen.dropped(Reason::RxFull) > 15_000 && b.counters().rx_syncs >= 40);
}
