// SPDX-License-Identifier: MIT
//! Symmetric receive-side scaling (RSS): both directions of a flow hash to the same queue.

use pvio_core::{Packet, Plain};

/// How many bytes of a frame are parsed: enough for two VLAN tags, IPv4 with all options, and the
/// transport ports.
const PARSED_LEN: usize = 96;

fn flow_hash(frame: &[u8]) -> Option<u64> {
    let word = |bytes: &[u8]| {
        let mix = |sum: u64, &byte: &u8| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
    };
    // Adding the hashes of source and destination makes the result symmetric.
    let pair = |bytes: &[u8]| bytes.chunks(bytes.len() / 2).map(word).fold(0, u64::wrapping_add);

    let mut rest = frame.get(12..)?;
    while let [0x81, 0x00, _, _, inner @ ..] | [0x88, 0xa8, _, _, inner @ ..] = rest {
        rest = inner;
    }
    let (addresses, protocol, payload) = match rest {
        [0x08, 0x00, ip @ ..] if ip.len() >= 20 => {
            // Only the first fragment has the ports, so all fragments are hashed without them.
            let whole = ip[6] & 0x3f == 0 && ip[7] == 0;
            (&ip[12..20], ip[9], ip.get(usize::from(ip[0] & 15) * 4..).filter(|_| whole))
        }
        [0x86, 0xdd, ip @ ..] if ip.len() >= 40 => (&ip[8..40], ip[6], ip.get(40..)),
        _ => (&frame[..12], 0, None),
    };
    let ports =
        payload.and_then(|bytes| bytes.get(..4)).filter(|_| matches!(protocol, 6 | 17 | 132));
    Some(pair(addresses).wrapping_add(ports.map_or(0, pair)))
}

/// Picks a queue for the frame by its flow hash. `queues` is a bitmask, which must not be empty.
pub fn queue_for(frame: &(impl Packet + ?Sized), mut queues: u64) -> usize {
    if !queues.is_power_of_two() {
        let (mut head, len) = ([0; PARSED_LEN], PARSED_LEN.min(frame.slot().len as usize));
        // SAFETY: `len` is within both.
        unsafe { frame.copy_to(head.as_mut_ptr(), 0, len) };
        let hash = flow_hash(&head[..len]).unwrap_or(0);
        let spread = (hash ^ hash >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        for _ in 0..(spread * u64::from(queues.count_ones())) >> 32 {
            queues &= queues - 1;
        }
    }
    queues.trailing_zeros() as usize
}

/// Returns the indices of the set bits, lowest first.
#[inline]
pub fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        lowest
    })
}

/// Sorts the frames in the bitmask `which` among `queues` by flow, and calls `fill` with each queue
/// and the bitmask of its frames. `fill` returns the frames that found no room, and this returns
/// all of those together.
#[inline]
pub fn spread(
    frames: &[Plain],
    which: u64,
    queues: u64,
    mut fill: impl FnMut(usize, u64) -> u64,
) -> u64 {
    if queues.is_power_of_two() {
        return fill(queues.trailing_zeros() as usize, which);
    }
    let mut by_queue = [0; 64];
    bits(which).for_each(|i| by_queue[queue_for(&frames[i], queues)] |= 1 << i);
    let busy = bits(queues).filter(|&queue| by_queue[queue] != 0);
    busy.fold(0, |left, queue| left | fill(queue, by_queue[queue]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn udp(tag: &[u8], ends: [(u8, u16); 2], fragment: u8) -> Option<u64> {
        let [(from, from_port), (to, to_port)] = ends;
        let ip = [0x45, 0, 0, 28, 0, 0, fragment, 0, 64, 17, 0, 0, 10, 0, 0, from, 10, 0, 0, to];
        let ports = [from_port.to_be_bytes(), to_port.to_be_bytes()].concat();
        flow_hash(&[&[from; 12], tag, &[8, 0], &ip, &ports].concat())
    }

    #[test]
    fn a_flow_hashes_alike_both_ways_and_tagged_and_unlike_another() {
        let flow = udp(&[], [(1, 1000), (2, 53)], 0);
        assert_eq!(flow, udp(&[0x81, 0, 0, 5], [(2, 53), (1, 1000)], 0));
        assert_ne!(flow, udp(&[], [(1, 1001), (2, 53)], 0));
        assert_eq!(udp(&[], [(1, 1), (2, 2)], 0x20), udp(&[], [(1, 3), (2, 4)], 0x01));
    }
}
