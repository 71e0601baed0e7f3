//! Splits lines of source code into comments, strings, numbers and words.

use super::languages::{Delimiters, Language, RawStrings};

/// The longest escape in a character literal, after its backslash, is Rust's `u{10FFFF}`.
const MAX_ESCAPE_LENGTH: usize = 9;
/// C++ allows no longer delimiter in a raw string.
const MAX_RAW_DELIMITER_LENGTH: usize = 16;
/// A function's name is not looked for further into a line, which keeps generated code fast.
const MAX_HEADING_PREFIX_LENGTH: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    Plain,
    Comment,
    String,
    /// A number, or a named value such as `true`.
    Constant,
    Keyword,
    /// A built-in type, or a word that declares something.
    Type,
    /// The name of a function or type, in its definition.
    DefinedName,
}

pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
}

/// Scans the consecutive lines of one file.
pub struct Scanner {
    language: &'static Language,
    /// The comment or string that the previous line left open.
    open: Option<OpenSpan>,
}

/// A comment or string whose end has not been seen yet.
struct OpenSpan {
    delimiters: Delimiters,
    /// The text that ends the span. A raw string chooses its own.
    close: String,
    /// The number of nested comments that are open inside this one.
    nested: usize,
}

/// The position of the scanner in a line.
struct Cursor<'a> {
    before: &'a str,
    rest: &'a str,
}

impl Scanner {
    pub fn new(language: &'static Language) -> Self {
        Self {
            language,
            open: None,
        }
    }

    /// Returns tokens that together make up `line`. Neighbours of one kind are joined.
    pub fn scan_line<'a>(&mut self, line: &'a str) -> Vec<Token<'a>> {
        if line.starts_with(self.language.first_column_comments) {
            return vec![token(TokenKind::Comment, line, line.len())];
        }
        let mut tokens: Vec<Token> = Vec::new();
        let mut position = 0;
        while position < line.len() {
            let (before, rest) = line.split_at(position);
            let mut next = self.next_token(&Cursor { before, rest });
            let end = position + next.text.len();
            if let Some(previous) = tokens.pop_if(|previous| previous.kind == next.kind) {
                next.text = &line[position - previous.text.len()..end];
            }
            tokens.push(next);
            position = end;
        }
        // A string that is left open by mistake must not colour the rest of the file.
        if let Some(open) = &self.open
            && !open.continues_after(line)
        {
            self.open = None;
        }
        tokens
    }

    /// Returns the token at the cursor, which is never empty.
    fn next_token<'a>(&mut self, cursor: &Cursor<'a>) -> Token<'a> {
        let language = self.language;
        let rest = cursor.rest;
        if let Some(open) = self.open.take() {
            return self.scan_span(open, rest, 0);
        }
        if let Some((open, opening_length)) = opening_span(language, rest) {
            return self.scan_span(open, rest, opening_length);
        }
        if let Some(marker) = language.line_comment
            && rest.starts_with(marker)
        {
            return token(TokenKind::Comment, rest, rest.len());
        }
        if language.has_preprocessor
            && let Some(token) = preprocessor_token(cursor)
        {
            return token;
        }
        if language.has_character_literals
            && let Some(length) = character_literal_length(rest)
        {
            return token(TokenKind::String, rest, length);
        }
        if rest.starts_with(|first: char| first.is_ascii_digit()) {
            return token(TokenKind::Constant, rest, number_length(language, rest));
        }
        match word_length(rest) {
            0 => token(TokenKind::Plain, rest, rest.ceil_char_boundary(1)),
            length => token(word_kind(language, cursor, length), rest, length),
        }
    }

    /// Takes the part of a span that lies in `text`, and looks for its end from `start` on.
    fn scan_span<'a>(&mut self, mut span: OpenSpan, text: &'a str, start: usize) -> Token<'a> {
        let kind = span.delimiters.kind;
        match span.find_end(text.as_bytes(), start) {
            Some(end) => token(kind, text, end),
            None => {
                self.open = Some(span);
                token(kind, text, text.len())
            }
        }
    }
}

impl OpenSpan {
    fn new(delimiters: Delimiters, close: String) -> Self {
        Self {
            delimiters,
            close,
            nested: 0,
        }
    }

    /// Returns the position just after the closing delimiter, if `text` has one.
    fn find_end(&mut self, text: &[u8], mut position: usize) -> Option<usize> {
        let open = self.delimiters.open.as_bytes();
        while position < text.len() {
            let rest = &text[position..];
            if self.delimiters.has_escapes && rest.starts_with(b"\\") {
                position += 2;
            } else if rest.starts_with(self.close.as_bytes()) {
                position += self.close.len();
                if self.nested == 0 {
                    return Some(position);
                }
                self.nested -= 1;
            } else if self.delimiters.nests && rest.starts_with(open) {
                position += open.len();
                self.nested += 1;
            } else {
                position += 1;
            }
        }
        None
    }

    fn continues_after(&self, line: &str) -> bool {
        self.delimiters.is_multiline || (self.delimiters.has_escapes && line.ends_with('\\'))
    }
}

fn token(kind: TokenKind, text: &str, length: usize) -> Token<'_> {
    Token {
        kind,
        text: &text[..length],
    }
}

/// Returns the comment or string that starts `text`, with the length of its opening delimiter.
fn opening_span(language: &Language, text: &str) -> Option<(OpenSpan, usize)> {
    for &delimiters in language.spans {
        if text.starts_with(delimiters.open) {
            let span = OpenSpan::new(delimiters, delimiters.close.to_owned());
            return Some((span, delimiters.open.len()));
        }
    }
    match language.raw_strings? {
        RawStrings::Rust => opening_rust_raw_string(text),
        RawStrings::Cpp => opening_cpp_raw_string(text),
    }
}

/// Recognises `r#"`, with any number of hashes.
fn opening_rust_raw_string(text: &str) -> Option<(OpenSpan, usize)> {
    let after_prefix = text.strip_prefix(['b', 'c']).unwrap_or(text);
    let after_r = after_prefix.strip_prefix('r')?;
    let after_hashes = after_r.trim_start_matches('#');
    let contents = after_hashes.strip_prefix('"')?;
    let hashes = &after_r[..after_r.len() - after_hashes.len()];
    let span = OpenSpan::new(Delimiters::raw_string("", ""), format!("\"{hashes}"));
    Some((span, text.len() - contents.len()))
}

/// Recognises `R"delimiter(`.
fn opening_cpp_raw_string(text: &str) -> Option<(OpenSpan, usize)> {
    let prefixes = ["R\"", "LR\"", "uR\"", "UR\"", "u8R\""];
    let after_quote = prefixes
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix))?;
    let mut candidates = after_quote.bytes().take(MAX_RAW_DELIMITER_LENGTH + 1);
    let delimiter = &after_quote[..candidates.position(|byte| byte == b'(')?];
    let span = OpenSpan::new(Delimiters::raw_string("", ""), format!("){delimiter}\""));
    Some((span, text.len() - after_quote.len() + delimiter.len() + 1))
}

/// Recognises a directive such as `#define`, and the `<header>` of an `#include`.
fn preprocessor_token<'a>(cursor: &Cursor<'a>) -> Option<Token<'a>> {
    let rest = cursor.rest;
    if let Some(after_hash) = rest.strip_prefix('#')
        && cursor.before.trim_end().is_empty()
    {
        let directive = after_hash.trim_start();
        let length = rest.len() - directive.len() + word_length(directive);
        return Some(token(TokenKind::Keyword, rest, length));
    }
    if rest.starts_with('<') && cursor.before.trim_end().ends_with("#include") {
        let length = rest.find('>').map_or(rest.len(), |end| end + 1);
        return Some(token(TokenKind::String, rest, length));
    }
    None
}

/// Measures `'x'` or `'\n'`. An apostrophe with no such end, as in a Rust lifetime, gives `None`.
fn character_literal_length(text: &str) -> Option<usize> {
    let contents = text.strip_prefix('\'')?;
    let contents_length = match contents.strip_prefix('\\') {
        Some(escape) => {
            // The first escaped character may itself be an apostrophe.
            let mut later = escape.bytes().skip(1).take(MAX_ESCAPE_LENGTH);
            2 + later.position(|byte| byte == b'\'')?
        }
        None => contents.chars().next()?.len_utf8(),
    };
    let is_closed = contents[contents_length..].starts_with('\'');
    is_closed.then_some(contents_length + 2)
}

/// Measures the number that starts `text`, with its fraction, exponent and suffix.
fn number_length(language: &Language, text: &str) -> usize {
    let bytes = text.as_bytes();
    let is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    let mut length = 1;
    while let Some(&byte) = bytes.get(length) {
        let is_before_digit = bytes.get(length + 1).is_some_and(u8::is_ascii_digit);
        let is_part = match byte {
            // A dot with no digit after it starts a range or a method call.
            b'.' => is_before_digit,
            b'+' | b'-' => !is_hexadecimal && b"eE".contains(&bytes[length - 1]),
            // C and C++ separate digits with apostrophes.
            b'\'' => language.has_character_literals && is_before_digit,
            _ => byte.is_ascii_alphanumeric() || byte == b'_',
        };
        if !is_part {
            break;
        }
        length += 1;
    }
    length
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn word_length(text: &str) -> usize {
    text.len() - text.trim_start_matches(is_word_character).len()
}

/// Classifies the word of `length` bytes at the cursor.
fn word_kind(language: &Language, cursor: &Cursor, length: usize) -> TokenKind {
    let (word, after) = cursor.rest.split_at(length);
    // A raw identifier of Rust's, such as `r#type`, is never a keyword.
    if cursor.before.ends_with("r#") {
        TokenKind::Plain
    } else if language.lists(language.keywords, word) {
        TokenKind::Keyword
    } else if language.lists(language.types, word) || language.lists(language.definers, word) {
        TokenKind::Type
    } else if language.lists(language.constants, word) {
        TokenKind::Constant
    } else if follows_definer(language, cursor) || is_function_heading(language, cursor, after) {
        TokenKind::DefinedName
    } else {
        TokenKind::Plain
    }
}

/// Whether the previous word is one such as `fn` or `class`.
fn follows_definer(language: &Language, cursor: &Cursor) -> bool {
    let before = cursor.before.trim_end();
    let previous_word = &before[before.trim_end_matches(is_word_character).len()..];
    !previous_word.is_empty() && language.lists(language.definers, previous_word)
}

/// Whether the word is the name in a heading such as `int main(void) {`.
fn is_function_heading(language: &Language, cursor: &Cursor, after_word: &str) -> bool {
    let is_indented = cursor.before.starts_with(char::is_whitespace);
    language.has_unindented_headings
        && after_word.starts_with('(')
        && !is_indented
        && cursor.before.len() <= MAX_HEADING_PREFIX_LENGTH
        && !cursor.before.contains(['{', '='])
}
