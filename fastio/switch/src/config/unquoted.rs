// SPDX-License-Identifier: MIT
//! Finding a string without quotes in a file that is not TOML. The parser takes such a string for a
//! broken number, date or boolean, and its message does not lead to the fix.

use toml::de::DeValue;
use toml_parser::Source;
use toml_parser::lexer::TokenKind::{
    Atom, Comma, Dot, Eof, Equals, LeftCurlyBracket, LeftSquareBracket, Newline, RightCurlyBracket,
    RightSquareBracket, Whitespace,
};

/// A longer string is not repeated in the message.
const SHOWN_MAX: usize = 80;

/// Whether a value without quotes is a string, and not a number, or values that lack a separator.
fn is_string(value: &str, is_in_list: bool) -> bool {
    let is_toml = |text: &str| DeValue::parse(text).is_ok();
    let mut words = value.split_whitespace();
    let lacks_separator = match is_in_list {
        true => words.all(is_toml),
        false => value.contains('=') && words.next().is_some_and(is_toml),
    };
    !is_toml(value) && !lacks_separator
}

fn advice(value: &str) -> String {
    // Word processors put these in place of quotes.
    let meant = value.trim_matches(['“', '”', '„', '‘', '’', '"']);
    let meant = meant.replace('\\', "\\\\").replace('"', "\\\"");
    match value.len() {
        // Text that was copied from a web page has these, and TOML takes them for part of the value.
        _ if value.starts_with(char::is_whitespace) || value.ends_with(char::is_whitespace) => {
            "there is a no-break space or the like beside this value; use a plain space".to_owned()
        }
        ..=SHOWN_MAX => format!("the string {value} needs quotes; write \"{meant}\""),
        _ => "this string needs quotes; put it between two \"".to_owned(),
    }
}

/// Returns where the first string without quotes starts, and what to do about it. `text` has no
/// comments. Nothing after `error_at`, the position of the parser's error, can be trusted.
pub fn find(text: &str, error_at: usize) -> Option<(usize, String)> {
    let mut tokens = Source::new(text).lex().peekable();
    // The opening brackets of the lists and inline tables that we are in.
    let (mut open, mut expects_value) = (Vec::new(), false);
    while let Some(token) = tokens.next().filter(|token| token.span().start() <= error_at) {
        let is_in_list = open.last() == Some(&LeftSquareBracket);
        expects_value = match token.kind() {
            Whitespace => expects_value,
            Equals => true,
            Newline => is_in_list && expects_value,
            Comma => is_in_list,
            // No key takes a list of lists, so this is a [[port]] after a list that was not closed.
            LeftSquareBracket if is_in_list => return None,
            bracket @ (LeftSquareBracket | LeftCurlyBracket) if expects_value => {
                open.push(bracket);
                bracket == LeftSquareBracket
            }
            RightSquareBracket | RightCurlyBracket => {
                open.pop();
                false
            }
            Atom | Dot if expects_value => {
                let is_end = |kind| match kind {
                    Comma | RightSquareBracket | RightCurlyBracket => !open.is_empty(),
                    kind => matches!(kind, Newline | Eof),
                };
                let rest = std::iter::from_fn(|| tokens.next_if(|next| !is_end(next.kind())));
                let (start, end) =
                    (token.span().start(), rest.last().unwrap_or(token).span().end());
                let value = text[start..end].trim_end_matches([' ', '\t']);
                if is_string(value, is_in_list) {
                    return Some((start, advice(value)));
                }
                false
            }
            _ => false,
        };
    }
    None
}
