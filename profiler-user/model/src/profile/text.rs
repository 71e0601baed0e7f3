//! Splitting source text into the lines that its compiler counted.

/// Returns each line with its line ending, so that the lines add up to the text.
pub fn lines<'a>(path: &[u8], text: &'a [u8]) -> Vec<&'a [u8]> {
    // To gcc and clang a lone carriage return ends a line; to rustc and Go it does not.
    let lone_return_ends = !(path.ends_with(b".rs") || path.ends_with(b".go"));
    let mut lines = Vec::new();
    let mut start = 0;
    for at in memchr::memchr2_iter(b'\n', b'\r', text) {
        if text[at] == b'\n' || (lone_return_ends && text.get(at + 1) != Some(&b'\n')) {
            lines.push(&text[start..=at]);
            start = at + 1;
        }
    }
    if start < text.len() {
        lines.push(&text[start..]);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endings_depend_on_the_language() {
        let text = b"a\r\nb\rc\x0c\nd";
        assert_eq!(
            lines(b"x.c", text),
            [&b"a\r\n"[..], b"b\r", b"c\x0c\n", b"d"]
        );
        assert_eq!(lines(b"x.rs", text), [&b"a\r\n"[..], b"b\rc\x0c\n", b"d"]);
    }
}
