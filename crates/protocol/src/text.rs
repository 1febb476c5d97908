//! Showing text that came from users.

/// `text`, with a space for each character that could drive a terminal, or reorder or break a line.
pub fn printable(text: &str) -> String {
    let is_layout = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || is_layout(c), " ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_overrides_become_spaces() {
        assert_eq!(super::printable("a\x1b[2J\u{9b}é\u{202e}東\n"), "a [2J é 東 ");
    }
}
