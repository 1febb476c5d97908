//! Showing counts, and text that came from users.

/// Whether `c` can neither drive a terminal, nor reorder or break a line.
pub fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text`, with a space for each character that is not printable.
pub fn printable(text: &str) -> String {
    text.replace(|c| !is_printable(c), " ")
}

/// The start of `text`, fit to quote in a message.
pub fn excerpt(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// A whole number with its thousands marked: `1,024`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A count and its noun: `1 worker`, `8 workers`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_overrides_become_spaces() {
        assert_eq!(super::printable("a\x1b[2J\u{9b}é\u{202e}東\n"), "a [2J é 東 ");
    }
}
