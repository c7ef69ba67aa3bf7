// SPDX-License-Identifier: MIT
//! Options on a command line: `key=value`, joined by commas. A description is free text, so it may
//! have commas of its own, and may stand in double quotes. As in CSV, a quote inside those is doubled.

use crate::{PortOption, plain_key};

/// The key of the one option whose value is free text.
pub(crate) const DESCRIPTION: &str = "description";

/// A description as [`split_options`] reads it back.
pub(crate) fn quoted(text: &str) -> String {
    if text.contains(',') || text.starts_with('"') {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.to_owned()
    }
}

/// Splits at the first comma, which it leaves out.
fn next_part(text: &str) -> (&str, &str) {
    text.split_once(',').unwrap_or((text, ""))
}

/// Reads what follows an opening quote. Returns the text, and what follows the closing quote.
fn unquote(mut rest: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    loop {
        let (part, after) = rest.split_once('"')?;
        text += part;
        let Some(after) = after.strip_prefix('"') else { return Some((text, after)) };
        text.push('"');
        rest = after;
    }
}

/// Whether the part after a description's comma goes on with the description. What may be a mistyped
/// option is refused, because a `vlan` that became text would put the port among strangers.
fn is_more_text(part: &str) -> Result<bool, String> {
    let part = part.trim();
    let is_in_key = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let (word, after) = part.split_at(part.find(|c| !is_in_key(c)).unwrap_or(part.len()));
    match (PortOption::named(word).is_some(), after.trim_start().starts_with('=')) {
        (true, true) => Ok(false),
        (false, false) => Ok(true),
        _ => Err(format!(
            "{part:?} after the description is no option; correct it, or if it is text, put the whole description in double quotes that the shell keeps: 'description=\"one, two\"'"
        )),
    }
}

/// Reads the description at the start of `text`. Returns it, and the options after it.
fn take_description(text: &str) -> Result<(String, &str), String> {
    if let Some(inside) = text.trim_start().strip_prefix('"') {
        let (description, after) =
            unquote(inside).ok_or("the description's opening quote has no closing one; add it")?;
        // Otherwise only its first words are in quotes, which are then part of the text.
        if let (end, rest) = next_part(after)
            && end.trim().is_empty()
        {
            return Ok((description, rest));
        }
    }
    let (first, mut rest) = next_part(text);
    let mut description = first.to_owned();
    while !rest.trim().is_empty() && is_more_text(next_part(rest).0)? {
        let (part, after) = next_part(rest);
        description.extend([",", part]);
        rest = after;
    }
    Ok((description, rest))
}

/// Splits options at their commas, and leaves out empty parts. A description stays in one part, and
/// loses the quotes around it. A part with no `=` is left to the caller, since a list may go on there.
pub fn split_options(mut text: &str) -> Result<Vec<String>, String> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let (part, rest) = next_part(text);
        text = match part.split_once('=') {
            Some((key, _)) if plain_key(key) == DESCRIPTION => {
                let (description, rest) = take_description(&text[key.len() + 1..])?;
                parts.push(format!("{key}={description}"));
                rest
            }
            _ => {
                parts.extend((!part.trim().is_empty()).then(|| part.to_owned()));
                rest
            }
        };
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_keeps_its_commas_up_to_the_next_option() {
        for text in ["web, rack 4", "a=b + c", "\"Bob\" and \"Al\", 19\"", "x, see a=b", "1,,2"] {
            let parts = split_options(&format!("trunk=1,2,description={text}, VLAN = 5,")).unwrap();
            assert_eq!(parts, ["trunk=1", "2", &format!("description={text}"), " VLAN = 5"]);
        }
    }

    #[test]
    fn any_description_is_read_back_as_it_was_written() {
        for text in ["a,vlan=7", "\"", "\"a\"", "a\",\"b", ",", "a\\", "'a'", "机房, é"] {
            let parts = split_options(&format!("description={},vlan=5", quoted(text))).unwrap();
            assert_eq!(parts, [&format!("description={text}"), "vlan=5"]);
        }
    }

    #[test]
    fn a_mistyped_option_does_not_become_part_of_a_description() {
        for text in ["web,vlna=10", "web,isolated", "web, vlan 10", "\"web,vlan=10"] {
            let why = split_options(&format!("description={text}")).unwrap_err();
            assert!(why.contains("quote"), "{text}: {why}");
        }
    }
}
