// SPDX-License-Identifier: MIT
//! The versions of the specification.

use std::fmt;

use serde::Serialize;

use crate::error::{Code, Result};

/// One that the plugin speaks. Each part has one digit, so their texts sort as they do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Version(&'static str);

impl Version {
    pub const V0_4: Self = Self("0.4.0");
    pub const V1_0: Self = Self("1.0.0");
    pub const V1_1: Self = Self("1.1.0");
    pub const ALL: [Self; 5] = [Self("0.3.0"), Self("0.3.1"), Self::V0_4, Self::V1_0, Self::V1_1];

    pub fn named(text: Option<&str>) -> Result<Self> {
        Self::ALL.into_iter().find(|version| Some(version.0) == text).ok_or_else(|| {
            Code::Version.because(format!(
                "cniVersion is {}; use one of {}",
                text.map_or("missing".to_owned(), |text| format!("{text:?}")),
                Self::ALL.map(|version| version.0).join(", ")
            ))
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
