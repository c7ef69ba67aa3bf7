// SPDX-License-Identifier: MIT
//! Which signed bodies fit this release.

use pvio_core::GATE_CODE;
use pvio_core::abi::LAYOUT;
use pvio_dbos::{Image, PrivateKey};

#[test]
fn a_body_that_names_only_this_layout_verifies_but_does_not_fit() {
    let key = PrivateKey::generate();
    let fits = |image: Image| image.signed(&key).verify(&[key.public()]).unwrap().fits_this_release;
    assert!(fits(Image::built_in(1)));
    assert!(!fits(Image::of(GATE_CODE, LAYOUT, 1)));
}
