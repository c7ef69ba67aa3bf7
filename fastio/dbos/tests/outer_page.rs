// SPDX-License-Identifier: MIT
//! The vmfunc gate's outer page, which a guest may enter at any byte: see `body/gate/vmfunc.S`.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use pvio_core::GATE_CODE;
use pvio_core::abi::{IMAGE_INNER, IMAGE_OUTER, LIST_BELOW, STUB_IN, STUB_OUT, STUB_UNLOCKED};

/// Decoded so that the list of views is at address 0.
fn decode(page: &[u8], offset: u64) -> Instruction {
    let code = &page[offset as usize..];
    Decoder::with_ip(64, code, LIST_BELOW + offset, DecoderOptions::NONE).decode()
}

fn at(offset: u64) -> Instruction {
    decode(&GATE_CODE[IMAGE_OUTER..IMAGE_INNER], offset)
}

fn touches_memory(it: &Instruction) -> bool {
    it.mnemonic() != Mnemonic::Lea && it.op_kinds().any(|kind| kind == OpKind::Memory)
}

#[test]
fn from_no_byte_does_it_jump_or_touch_memory_but_where_it_means_to() {
    let mut page = GATE_CODE[IMAGE_OUTER..IMAGE_INNER].to_vec();
    assert_is_safe(&page, 0x1e);
    // As KVM does for five levels of EPT.
    page[STUB_UNLOCKED as usize] += 8;
    assert_is_safe(&page, 0x26);
}

fn assert_is_safe(page: &[u8], unlocked: u64) {
    use Mnemonic::*;
    let harmless = [INVALID, Int3, Nop, Clc, Mov, Lea, Add, And, Xor, Cmp, Sar, Fdivr, Vmfunc];
    let mut others = Vec::new();
    for it in (0..4096).map(|offset| decode(page, offset)) {
        if touches_memory(&it) {
            assert!(it.is_ip_rel_memory_operand() && !it.has_segment_prefix(), "{it:?}");
            others.push((it.mnemonic(), it.memory_displacement64(), it.try_immediate(1).ok()));
        } else if !harmless.contains(&it.mnemonic()) {
            others.push((it.mnemonic(), it.near_branch64() - it.next_ip(), None));
        }
        // Those after RIP are the segment, vector and control registers, and the like.
        assert!(it.op0_register() < Register::RIP || it.mnemonic() == Fdivr, "{it:?}");
    }
    let (unlock, lock, limit) = ((Mov, 16, Some(unlocked)), (Mov, 16, Some(0xcc)), (Cmp, 32, None));
    assert_eq!(others, [unlock, limit, limit, (Jb, 1, None), lock]);
}

#[test]
fn unlocking_leads_through_the_check_of_cr3_and_locking_leads_to_the_stub() {
    use Mnemonic::*;
    let from = |mut offset: u64| {
        let mut path = Vec::new();
        while path.last() != Some(&Vmfunc) {
            path.extend(Some(at(offset).mnemonic()).filter(|&it| it != Clc));
            offset += at(offset).len() as u64;
        }
        (path, offset)
    };
    let (way_in, inside) = from(STUB_IN);
    assert_eq!(way_in, [Mov, Mov, Cmp, Jb, Int3, Xor, Lea, Vmfunc]);
    assert_eq!(GATE_CODE[IMAGE_INNER + inside as usize], 0xe9);
    let lock = (inside..).find(|&offset| at(offset).mnemonic() != Int3).unwrap();
    assert_eq!(from(lock), (vec![Mov, Mov, Vmfunc], STUB_OUT));
}
