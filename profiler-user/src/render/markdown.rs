//! Escaping text for Markdown. The text must be safe for a terminal already.

/// The characters that GitHub's Markdown can take for markup.
const SPECIAL: &str = r"\`*_[]<>|&~#@!$";

/// Escapes lineheat's own words and figures.
pub fn prose(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if SPECIAL.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Puts a user's text in a code span, where not even a link or a mention is made of it.
pub fn code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    // The fence must be longer than any run of backticks in the text, and be kept apart from them by a space.
    let backtick_runs = text.split(|character| character != '`');
    let longest_run = backtick_runs.map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let space = if longest_run == 0 { "" } else { " " };
    format!("{fence}{space}{text}{space}{fence}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_is_escaped() {
        assert_eq!(super::prose("~1 <b>"), r"\~1 \<b\>");
        assert_eq!(super::code("a `` b`"), "``` a `` b` ```");
    }
}
