// SPDX-License-Identifier: MIT
//! Frames of an input's choice: good ones from few bytes, and any other by edits.

use std::sync::LazyLock;

use pvio_core::Slot;
use pvio_core::abi::{
    FRAME_MAX, GSO_MAX, SLOT_CSUM, SLOT_GSO_ECN, SLOT_GSO_MASK, SLOT_GSO_TCP4, SLOT_GSO_TCP6,
    SLOT_GSO_UDP,
};
use pvio_reference::{TAGS, any_packet};

use crate::tenant::VLANS;
use crate::{Frame, Tape, mac};

/// It has no zeros and no short period, so that a missing or misplaced byte shows.
static FILLING: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..GSO_MAX as u32 + 512).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8 | 1).collect()
});

fn address(tape: &mut Tape, usual: usize) -> [u8; 6] {
    match tape.below(8) {
        0 => mac(usual),
        other @ 1..6 => mac(other - 1),
        6 => tape.pick(&[[0xff; 6], [1, 0x80, 0xc2, 0, 0, 0], [1, 0x80, 0xc2, 0, 0, 1]]),
        _ => tape.array(),
    }
}

/// Adds the headers from the Ethernet type on, and returns a slot that describes them.
fn add_headers(bytes: &mut Vec<u8>, tape: &mut Tape) -> Slot {
    let shape = tape.u8();
    let [ip, ipv6, udp, segmented, ecn, judged, ..] =
        std::array::from_fn::<_, 8, _>(|bit| shape & 1 << bit != 0);
    if judged {
        return any_packet(bytes, &mut |count| tape.below(count));
    }
    if !ip {
        bytes.extend([0x88, 0xb5]);
        return Slot::default();
    }
    let words = if ipv6 { 10 + 2 * tape.below(64) } else { 5 + tape.below(11) };
    bytes.extend(if ipv6 { [0x86, 0xdd, 0x60] } else { [0x08, 0x00, 0x40 | words as u8] });
    bytes.extend(&FILLING[..4 * words - 1]);
    let (l4, words) = (bytes.len(), if udp { 2 } else { 5 + tape.below(11) });
    bytes.extend(&FILLING[100..][..4 * words]);
    if !udp {
        bytes[l4 + 12..l4 + 14].copy_from_slice(&[(words as u8) << 4, 0x99]);
    }
    let gso = match (segmented, udp, ipv6) {
        (false, ..) => 0,
        (_, true, _) => SLOT_GSO_UDP,
        (.., true) => SLOT_GSO_TCP6,
        _ => SLOT_GSO_TCP4,
    };
    Slot {
        flags: SLOT_CSUM | gso | if ecn { SLOT_GSO_ECN } else { 0 },
        csum_offset: if udp { 6 } else { 16 },
        csum_start: l4 as u16,
        gso_size: tape.near(&[1448, 32, 0, 0xffff]) as u16,
        ..Slot::default()
    }
}

/// What that port tries to send. It has not been checked.
pub fn frame(tape: &mut Tape, port: usize) -> Frame {
    let mut bytes = [address(tape, port ^ 1), address(tape, port)].concat();
    for _ in 0..tape.pick(&[0, 0, 0, 1, 1, 1, 2, 3]) {
        let control = tape.pick(&VLANS) | tape.pick(&[0, 0xb000]);
        bytes.extend([tape.pick(&TAGS), control].map(u16::to_be_bytes).as_flattened());
    }
    let mut slot = add_headers(&mut bytes, tape);
    let len = match tape.below(16) {
        0..10 => bytes.len() + usize::from(tape.u8()),
        10..14 => tape.near(&[128, 256, 1514, 3840]) as usize,
        14 => tape.near(&[FRAME_MAX as u64, GSO_MAX as u64]) as usize,
        _ => tape.u16().into(),
    };
    bytes.extend(&FILLING[tape.u8().into()..][..len.saturating_sub(bytes.len())]);
    bytes.truncate(len);
    for _ in 0..tape.below(4) {
        match tape.below(8) {
            0 => slot.flags = tape.u8(),
            1 => slot.csum_offset = tape.u8(),
            2 => slot.csum_start = tape.near(&[slot.csum_start.into(), len as u64]) as u16,
            3 => slot.gso_size = tape.u16(),
            _ => {
                let at = usize::from(tape.u8()).min(len);
                bytes[at..].iter_mut().zip(tape.array::<2>()).for_each(|(old, new)| *old = new);
            }
        }
    }
    Frame { bytes, slot }
}

/// The `struct virtio_net_hdr` for that slot, or one that differs from it in two bytes.
pub fn net_header(tape: &mut Tape, slot: Slot) -> [u8; 10] {
    let kind = match slot.flags & SLOT_GSO_MASK {
        SLOT_GSO_TCP4 => 1,
        SLOT_GSO_TCP6 => 4,
        SLOT_GSO_UDP => 5,
        _ => 0,
    };
    let ecn = if slot.flags & SLOT_GSO_ECN != 0 { 0x80 } else { 0 };
    let first = u16::from_le_bytes([(slot.flags & SLOT_CSUM != 0).into(), kind | ecn]);
    let mut words = [first, 0, slot.gso_size, slot.csum_start, slot.csum_offset.into()];
    if let Some(word) = tape.below(16).checked_sub(11) {
        words[word] = tape.u16();
    }
    Tape(words.map(u16::to_le_bytes).as_flattened()).array()
}
