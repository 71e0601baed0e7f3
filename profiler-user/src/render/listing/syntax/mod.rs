//! Colours source code, in the terminal's own palette so that the colours suit any theme.
//!
//! A listing shows fragments of a file, so a parser would have too little to go on. This module
//! only splits lines into tokens, by the tables in [`languages`], in time linear in their length.

mod languages;
mod scanner;

use crate::render::paint;
use anstyle::{AnsiColor, Style};
use languages::Language;
use lineheat_model::profile::path;
use scanner::{Scanner, TokenKind};

/// Colours the consecutive lines of one file.
pub struct Highlighter {
    language: &'static Language,
    scanner: Scanner,
}

impl Highlighter {
    /// Returns `None` if the file's extension is not that of a known language.
    pub fn for_file(file: &[u8]) -> Option<Self> {
        let extension = match path::as_path(file).extension() {
            Some(extension) => extension.to_str()?,
            // The headers of C++'s standard library have no extension.
            None => "hpp",
        };
        let language = Language::for_extension(extension)?;
        Some(Self {
            language,
            scanner: Scanner::new(language),
        })
    }

    /// Forgets any open comment or string, before a jump ahead in the file.
    pub fn restart(&mut self) {
        self.scanner = Scanner::new(self.language);
    }

    /// Returns the next line with colour. `line` has no line ending.
    pub fn paint(&mut self, line: &str) -> String {
        let mut painted = String::new();
        for token in self.scanner.scan_line(line) {
            let style = style_of(token.kind);
            painted += &format!("{style}{}{style:#}", token.text);
        }
        painted
    }
}

fn style_of(kind: TokenKind) -> Style {
    match kind {
        TokenKind::Plain => paint::PLAIN,
        TokenKind::Comment => paint::DIM,
        TokenKind::String => paint::GREEN,
        TokenKind::Constant => paint::CYAN,
        TokenKind::Keyword => AnsiColor::Magenta.on_default(),
        TokenKind::Type => AnsiColor::Blue.on_default(),
        TokenKind::DefinedName => paint::BOLD,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Writes each coloured token as `kind«text»`, with a letter for its kind.
    fn marked(file: &str, source: &str) -> String {
        let mut scanner = Highlighter::for_file(file.as_bytes()).unwrap().scanner;
        let mut lines = Vec::new();
        for line in source.lines() {
            let mut marked = String::new();
            for token in scanner.scan_line(line) {
                let letter = match token.kind {
                    TokenKind::Plain => {
                        marked += token.text;
                        continue;
                    }
                    TokenKind::Comment => 'c',
                    TokenKind::String => 's',
                    TokenKind::Constant => 'n',
                    TokenKind::Keyword => 'k',
                    TokenKind::Type => 't',
                    TokenKind::DefinedName => 'd',
                };
                marked += &format!("{letter}«{}»", token.text);
            }
            lines.push(marked);
        }
        lines.join("\n")
    }

    /// Checks that the source, which is `expected` without its marks, is marked as expected.
    #[track_caller]
    fn check(file: &str, expected: &str) {
        let mut source = String::new();
        for character in expected.chars() {
            match character {
                // The letter before the mark is no part of the source.
                '«' => {
                    source.pop();
                }
                '»' => {}
                _ => source.push(character),
            }
        }
        assert_eq!(marked(file, &source), expected);
    }

    #[test]
    fn c() {
        check("a.c", "k«#include» s«<stdio.h>»\n k«# define» N n«1.5e-3f»");
        check(
            "a.c",
            "t«int» d«main»(t«void») { k«return» f(x1); } c«// é»",
        );
        check("a.c", r#" puts(s«"a \" /* b"», s«'"'», s«'\''», n«NULL»);"#);
        check("a.c", " a c«/* one /*»\nc«two */» b");
        check("a.c", " s«\"open»\n x s«\"continued\\»\ns«here\"» y");
    }

    #[test]
    fn cpp() {
        check("vector", "t«class» d«Pool» { t«int» n = n«1'000»; };");
        check("a.cc", " s«R\"x(a )\"»\ns«\\)x\"» + R");
    }

    #[test]
    fn rust() {
        check(
            "a.rs",
            "t«fn» d«f»<'a>(x: &'a t«str») { s«'é'»; s«'\\u{e9}'» }",
        );
        check("a.rs", "k«for» i k«in» n«0»..n«10_u8» { n«1».max(r#type) }");
        check(
            "a.rs",
            "c«/* a /* b */ c */» s«r#\"a \" \\\"#» s«\"x»\ns«y\"»",
        );
    }

    #[test]
    fn go() {
        check(
            "a.go",
            "t«func» (p *Pool) d«Get»() t«error» { k«return» n«nil» }",
        );
        check("a.go", " x := s«`a\\»\ns«b\\`» + y");
    }

    #[test]
    fn python() {
        check(
            "a.py",
            "t«def» d«f»(a=n«None»): c«# it's»\nmain(s«'#'» // n«2»)",
        );
        check("a.py", "s«\"\"\"one \"»\ns«two\"\"\"» k«if» x");
    }

    #[test]
    fn fortran() {
        check(
            "a.F90",
            "t«SUBROUTINE» d«relax»(a) c«! note»\nk«call» f(s«'\\'», n«1d0»)",
        );
        check("a.f", "c«C     call f»\n      k«call» f");
    }

    #[test]
    fn an_unknown_language_has_no_colour() {
        assert!(Highlighter::for_file(b"a.txt").is_none());
    }

    #[test]
    fn a_restart_forgets_an_open_comment() {
        let mut highlighter = Highlighter::for_file(b"a.c").unwrap();
        highlighter.paint("/* open");
        highlighter.restart();
        assert_eq!(highlighter.paint("int x;"), "\x1b[34mint\x1b[0m x;");
    }

    /// A pattern for lines that are dense with delimiters and multi-byte characters.
    const AWKWARD_LINE: &str = r##"([-'"`\\/*#(){}<>!+. rRe1é€]|#include|fn ){0,20}"##;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn scanning_loses_no_text(
            lines in prop::collection::vec(AWKWARD_LINE, 1..5),
        ) {
            for language in languages::ALL {
                let mut scanner = Scanner::new(language);
                for line in &lines {
                    let tokens = scanner.scan_line(line);
                    let text: String = tokens.iter().map(|token| token.text).collect();
                    prop_assert_eq!(&text, line);
                }
            }
        }
    }
}
