// SPDX-License-Identifier: MIT
//! Anything more needs the card, which only the lab has.

use super::*;

#[test]
fn a_missing_module_or_device_is_waited_for_and_a_card_of_another_sort_is_refused() {
    let verdict = |errno: Errno| cannot_take("0000:00:01.0", errno.into());
    assert!(
        [Errno::ENOENT, Errno::ENODEV]
            .map(verdict)
            .iter()
            .all(|it| matches!(it, OpenError::Missing(_)))
    );
    assert!(matches!(verdict(Errno::EBUSY), OpenError::Busy(_)));
    assert!(matches!(verdict(Errno::EOPNOTSUPP), OpenError::Impossible(_)));
}
