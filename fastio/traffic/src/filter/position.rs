// SPDX-License-Identifier: MIT
//! Finding the word at which a filter goes wrong. libpcap does not say, so we have it compile the
//! filter's beginnings, and search for the shortest that has the mistake.

/// Whatever a sound beginning lacks, one of these supplies it, apart from brackets and a comparison.
const ENDINGS: [&str; 6] = ["", "1", "ip", "dst 1", "[0]", "255.255.255.255"];

/// A name, a number, an address, a bracket or an operator.
pub struct Word<'a> {
    pub text: &'a str,
    /// In bytes.
    start: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Space,
    Bracket,
    Operator,
    Name,
}

fn class_of(character: char) -> Class {
    match character {
        ' ' | '\t' | '\r' | '\n' => Class::Space,
        '(' | ')' | '[' | ']' => Class::Bracket,
        '!' | '&' | '|' | '=' | '<' | '>' | '+' | '*' | '%' | '^' => Class::Operator,
        _ => Class::Name,
    }
}

pub fn words(expression: &str) -> Vec<Word<'_>> {
    let (mut words, mut start) = (Vec::new(), 0);
    while let Some(class) = expression[start..].chars().next().map(class_of) {
        let rest = &expression[start..];
        let len = match class {
            Class::Bracket => 1,
            _ => rest.find(|next| class_of(next) != class).unwrap_or(rest.len()),
        };
        words.extend((class != Class::Space).then(|| Word { text: &rest[..len], start }));
        start += len;
    }
    words
}

/// What closes the brackets that are open at the end, the innermost first.
fn closing_brackets(beginning: &str) -> String {
    let mut open = Vec::new();
    for character in beginning.chars() {
        match character {
            '(' => open.push(')'),
            '[' => open.push(']'),
            ')' | ']' => _ = open.pop(),
            _ => {}
        }
    }
    open.into_iter().rev().collect()
}

/// Ways to make a whole filter of a beginning. Arithmetic needs a comparison, inside any bracket.
fn completions(beginning: &str) -> impl Iterator<Item = String> {
    let brackets = closing_brackets(beginning);
    let compared = (0..=brackets.len()).map(|inner| {
        let (inner, outer) = brackets.split_at(inner);
        format!("{inner} = 1 {outer}")
    });
    let tails = Vec::from_iter(std::iter::once(brackets.clone()).chain(compared));
    tails
        .into_iter()
        .flat_map(move |tail| ENDINGS.map(|ending| format!("{beginning} {ending} {tail}")))
}

fn is_syntax_error(why: &str) -> bool {
    why.contains("syntax error")
}

/// Says where an expression is wrong that libpcap has refused with `why`. `error_of` compiles a
/// text, and returns libpcap's message if it is refused.
pub fn explain(expression: &str, why: &str, error_of: impl Fn(&str) -> Option<String>) -> String {
    let is_sound_up_to = |word: &Word<'_>| {
        let beginning = &expression[..word.start + word.text.len()];
        if is_syntax_error(why) {
            completions(beginning)
                .any(|text| !error_of(&text).is_some_and(|why| is_syntax_error(&why)))
        } else {
            // libpcap refuses a bad value as soon as it has read it.
            error_of(&format!("{beginning}{}", closing_brackets(beginning))).as_deref() != Some(why)
        }
    };
    let place = |word: &Word<'_>| {
        format!("column {}, {:?}", expression[..word.start].chars().count() + 1, word.text)
    };
    let words = words(expression);
    let why = if is_syntax_error(why) { "syntax error" } else { why };
    match (words.get(words.partition_point(is_sound_up_to)), words.last()) {
        (Some(word), _) => format!("the filter is wrong at {}: {why}", place(word)),
        (None, Some(last)) => format!("the filter ends too soon, after {}", place(last)),
        (None, None) => format!("the filter cannot be compiled: {why}"),
    }
}
