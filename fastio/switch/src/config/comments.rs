// SPDX-License-Identifier: MIT
//! Taking the comments and blank lines out of a TOML file. The parser keeps about 50 bytes for each
//! comment and each line end, so a file of nothing else would need many times its size.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// A file without its comments and blank lines.
pub struct Stripped {
    pub text: String,
    /// Where each line of `text` starts, and the number that it has in the file.
    lines: Vec<(usize, usize)>,
}

impl Stripped {
    pub fn new(file: &str) -> Self {
        let (mut text, mut lines, mut line) = (String::new(), Vec::new(), 1);
        for token in Source::new(file).lex() {
            let part = &file[token.span().start()..token.span().end()];
            // As old Macs wrote them, a line may end with a carriage return alone.
            let is_line_end = token.kind() == TokenKind::Newline;
            let is_first = text.is_empty() || text.ends_with('\n');
            match token.kind() {
                TokenKind::Comment | TokenKind::Eof => {}
                TokenKind::Newline | TokenKind::Whitespace if is_first => {}
                _ => {
                    lines.extend(is_first.then_some((text.len(), line)));
                    text += if is_line_end { "\n" } else { part };
                }
            }
            line += if is_line_end { 1 } else { part.matches('\n').count() };
        }
        Self { text, lines }
    }

    /// The file's line for that position in `text`.
    pub fn line(&self, at: usize) -> usize {
        let before = &self.lines[..self.lines.partition_point(|&(start, _)| start <= at)];
        let (start, line) = before.last().copied().unwrap_or((0, 1));
        // Only a string can go on over several lines.
        let rest = self.text.as_bytes().get(start..at.min(self.text.len().saturating_sub(1)));
        line + rest.unwrap_or_default().iter().filter(|&&byte| byte == b'\n').count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_stay_whole_and_each_key_keeps_its_line() {
        let file = "# one\r\n\r\n  a = '#' # two\r#\rb = '''\n# kept\n\n''' \n\nc = [ # three\n 1]";
        let stripped = Stripped::new(file);
        assert_eq!(stripped.text, "a = '#' \nb = '''\n# kept\n\n''' \nc = [ \n1]");
        let line_of = |part| stripped.line(stripped.text.find(part).unwrap());
        assert_eq!(["a", "b", "kept", "c", "1"].map(line_of), [3, 5, 6, 10, 11]);
    }
}
