//! Making text from servers and files safe for a one-line message.

use std::fmt::{Arguments, Display};
use std::io::Write;

/// This limit keeps a server from filling the terminal.
const MAX_CHARS: usize = 300;

/// Escapes control characters and cuts off excessive length.
pub(crate) fn printable(text: impl Display) -> String {
    let mut line = String::new();
    for (index, character) in text.to_string().chars().enumerate() {
        if index == MAX_CHARS {
            line.push_str("...");
            break;
        } else if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Returns the innermost cause of an error. The outer layers repeat the URL, including its
/// credentials.
pub(crate) fn root_cause<'a>(
    mut error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

/// Prints a line to stderr. Unlike `eprintln!`, this does not panic if stderr is closed.
pub(crate) fn log(message: Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "debuginfod: {message}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_on_one_short_line() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
        assert_eq!(printable("x".repeat(9000)).len(), MAX_CHARS + 3);
    }
}
