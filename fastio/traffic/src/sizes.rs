// SPDX-License-Identifier: MIT
//! The sizes of test frames: one, or several with weights.
#![forbid(unsafe_code)]

use std::str::FromStr;

use pvio::FRAME_MAX;

use crate::SIZE_MIN;

/// Frame sizes in bytes, each with a weight. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizes(Vec<(usize, u16)>);

/// Parses one size, in bytes.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse().ok().filter(|size| (SIZE_MIN..=FRAME_MAX).contains(size));
    size.ok_or(format!("a test frame has {SIZE_MIN} to {FRAME_MAX} bytes"))
}

impl Sizes {
    /// The simple Internet mix: 60, 590 and 1514 bytes at 7:4:1.
    pub fn imix() -> Self {
        Self(vec![(60, 7), (590, 4), (1514, 1)])
    }

    /// The size, if there is only one.
    pub fn single(&self) -> Option<usize> {
        Some(self.0[0].0).filter(|&first| self.0.iter().all(|&(size, _)| size == first))
    }

    /// The largest size.
    pub fn largest(&self) -> usize {
        self.0.iter().fold(0, |largest, &(size, _)| largest.max(size))
    }

    /// The mean size, rounded up.
    pub fn mean(&self) -> usize {
        let bytes: usize = self.0.iter().map(|&(size, weight)| size * usize::from(weight)).sum();
        bytes.div_ceil(self.total_weight())
    }

    fn total_weight(&self) -> usize {
        self.0.iter().map(|&(_, weight)| usize::from(weight)).sum()
    }

    /// `count` sizes, as nearly in proportion to their weights as can be.
    pub(crate) fn in_proportion(&self, count: usize) -> Vec<usize> {
        let (mut sizes, mut so_far, total) = (Vec::new(), 0, self.total_weight());
        for &(size, weight) in &self.0 {
            so_far += usize::from(weight);
            sizes.resize(count * so_far / total, size);
        }
        sizes
    }
}

impl From<usize> for Sizes {
    /// `size` is from [`SIZE_MIN`] to [`FRAME_MAX`].
    fn from(size: usize) -> Self {
        assert!((SIZE_MIN..=FRAME_MAX).contains(&size));
        Self(vec![(size, 1)])
    }
}

impl FromStr for Sizes {
    type Err = String;

    /// Takes `60`, `imix`, `60,1514` and `60:7,590:4,1514:1`.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("imix") {
            return Ok(Self::imix());
        }
        let weighted = |part: &str| {
            let (size, weight) = part.split_once(':').unwrap_or((part, "1"));
            let size = parse_size(size)
                .map_err(|why| format!("{why}; for a mix, write imix or 60:7,590:4,1514:1"))?;
            let weight = weight.trim().parse().ok().filter(|&weight| weight > 0);
            Ok((size, weight.ok_or("a weight is a whole number from 1 to 65535")?))
        };
        text.split(',').map(weighted).collect::<Result<_, String>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mix_is_a_name_or_a_list_whose_weights_default_to_one() {
        for text in ["imix", " IMIX", "60:7, 590:4, 1514"] {
            assert_eq!(text.parse(), Ok(Sizes::imix()), "{text}");
        }
        assert_eq!((Sizes::imix().mean(), Sizes::imix().single()), (358, None));
        assert_eq!("60:2,60".parse::<Sizes>().unwrap().single(), Some(60));
        for text in ["", "60,", "31", "60,65537", "60:0", "60:-1", "60:1.5", "60:1:2", "mix"] {
            assert!(text.parse::<Sizes>().is_err(), "{text}");
        }
    }
}
