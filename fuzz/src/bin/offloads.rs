// SPDX-License-Identifier: MIT
//! A device's frames and their virtio headers, through the body's checks and segmentation.
//!
//! An input is the ports' settings, and then frames, each with a header and places to cut it.
#![no_main]

use pvio_core::abi::{CHAIN_MAX, OFFLOAD_ALL, SLOT_MORE};
use pvio_core::{Bookmark, Piece, Slot};
use pvio_fuzz::{Frame, Network, Tape, any_receiver, frame, net_header};
use pvio_switch::fuzzing::{header_from, slot_from};

const SENDER: usize = 0;
/// What the body may read after a piece.
const SLACK: [u8; 63] = [0xee; _];

fn send(network: &mut Network, tape: &mut Tape) {
    let Frame { bytes, slot } = frame(tape, SENDER);
    let header = net_header(tape, slot);
    // Each piece has an allocation of its own, so that the sanitizer sees a read beyond it.
    let (mut rest, mut parts) = (Tape(&bytes), Vec::new());
    for _ in 0..tape.pick(&[0, 1, 2, 5, CHAIN_MAX - 1]) {
        let part = rest.bytes(1 + usize::from(tape.u8()));
        parts.extend((!part.is_empty()).then(|| [part, &SLACK].concat()));
    }
    parts.extend((parts.is_empty() || !rest.is_over()).then(|| [rest.0, &SLACK].concat()));

    let piece = |(i, part): (usize, &Vec<u8>)| {
        let slot = if i == 0 { slot_from(header) } else { Slot::default() };
        let flags = slot.flags | if i + 1 < parts.len() { SLOT_MORE } else { 0 };
        let len = (part.len() - SLACK.len()) as u32;
        Piece { at: part.as_ptr(), slot: Slot { len, flags, ..slot } }
    };
    let pieces: Vec<_> = parts.iter().enumerate().map(piece).collect();
    let (mut left, mut bookmark) = (&pieces[..], Bookmark::default());
    while !left.is_empty() {
        // SAFETY: each piece has its slack.
        let taken = network.lead(SENDER, |leading, mapped| unsafe {
            leading.send(mapped, mapped.id(), left, &mut bookmark)
        });
        left = &left[taken..];
    }
    network.reference.send(SENDER, Frame::from_virtio(header, bytes));
}

/// What a device does with a frame that it is to receive.
fn pass_on(frame: &Frame) {
    let header = header_from(frame.slot);
    assert_eq!(slot_from(header), frame.slot, "the header says something else");
    let header_len = usize::from(u16::from_le_bytes([header[2], header[3]]));
    assert!(header_len <= frame.bytes.len(), "Linux would refuse the header's length");
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let tape = &mut Tape(input);
    let mut tenants: Vec<_> = (0..4).map(|_| any_receiver(tape)).collect();
    (tenants[1].offloads, tenants[2].offloads) = (0, OFFLOAD_ALL);
    tenants[3].is_linux = tape.flag();
    Network::with(tape.flag(), tenants, |network| {
        network.ports[3].mapped.set_bypass(true);
        while !tape.is_over() && !network.reference.is_tired() {
            send(network, tape);
            (1..4)
                .flat_map(|port| network.check_receiver(port, SENDER))
                .for_each(|it| pass_on(&it));
        }
        network.check_sender(SENDER);
    });
});
