// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Both builds of the opcode search, against Intel's manual written out.

use proptest::prelude::*;
use pvio_core::{Build, Opcode};

fn is_match(opcode: Opcode, bytes: &[u8]) -> bool {
    let (second, mode, register) = (bytes[1], bytes[2] >> 6, bytes[2] >> 3 & 7);
    bytes[0] == 0x0f
        && match opcode {
            Opcode::MovToCr3 => second == 0x22 && register == 3,
            Opcode::MovToCr4 => second == 0x22 && register == 4,
            Opcode::Lgdt => second == 0x01 && register == 2 && mode != 3,
            Opcode::Vmfunc => bytes[1..] == [0x01, 0xd4],
        }
}

fn pieces() -> impl Strategy<Value = Vec<u8>> {
    let escaped = |second: u8| any::<u8>().prop_map(move |third| vec![0x0f, second, third]);
    let filler = (any::<u8>(), 0..70usize).prop_map(|(byte, count)| vec![byte; count]);
    let fixed = prop::sample::select(vec![vec![0x0f], vec![0x0f, 0x22], vec![0x0f, 0x01, 0xd4]]);
    prop::collection::vec(prop_oneof![escaped(0x22), escaped(0x01), filler, fixed], 0..60)
        .prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(crate::seed::seeded(500))]

    #[test]
    fn every_match_is_found_at_every_offset(bytes in pieces()) {
        for opcode in Opcode::ALL {
            let windows = bytes.windows(3).enumerate();
            let wanted: Vec<_> = windows.filter(|it| is_match(opcode, it.1)).map(|it| it.0).collect();
            for build in [Build::Plain, Build::Best] {
                prop_assert_eq!(&opcode.find_in(&bytes, build).collect::<Vec<_>>(), &wanted);
            }
        }
    }
}
