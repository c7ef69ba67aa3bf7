// SPDX-License-Identifier: MIT
//! Parses numbers with an optional SI suffix, such as `20k` or `1.5M`.

/// Parses a finite number above 0. It may contain underscores, and end in k, M or G, in either
/// case, for a power of 1,000. The error says what to write instead.
pub fn amount(text: &str) -> Result<f64, String> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let scaled = [('k', 1e3), ('m', 1e6), ('g', 1e9)]
        .into_iter()
        .find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
    let (digits, scale) = scaled.unwrap_or((&text, 1.0));
    let number = digits.trim().parse::<f64>().ok().map(|number| number * scale);
    number
        .filter(|number| *number > 0.0 && number.is_finite())
        .ok_or("write a number above 0, such as 500, 20k or 1.5M".to_owned())
}

/// Parses an [`amount`] that must be a whole number.
pub fn count(text: &str) -> Result<u64, String> {
    let number = amount(text)?;
    let whole = (number - number.round()).abs() < 1e-3 && number > 0.5;
    whole.then_some(number.round() as u64).ok_or("write a whole number".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_may_have_units() {
        assert_eq!(
            ["1.5M", "1500k", "1_500_000", "1.5e6"].map(count),
            [const { Ok(1_500_000) }; 4]
        );
        assert!(
            ["0", "-1", "1.5", "inf", "nan", "1,000", ""].iter().all(|text| count(text).is_err())
        );
    }
}
