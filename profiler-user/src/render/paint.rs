//! Colours, and fitting text to the capabilities of an output stream.

use anstyle::{Ansi256Color, AnsiColor, Style};
use clap::ColorChoice;
use std::{
    borrow::Cow,
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
};

/// Measures text in terminal columns, not counting its colour codes.
pub use terminal_text::measure_text_width as width;

/// The indent of each wrapped row after the first.
const HANGING_INDENT: &str = "  ";
/// However narrow the screen, a wrapped row has room for this many columns of text.
const MIN_PROSE_WIDTH: usize = 8;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PLAIN: Style = Style::new();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// The capabilities of an output stream.
#[derive(Clone, Copy)]
pub struct Screen {
    /// Whether a person reads the output, rather than a program.
    pub is_terminal: bool,
    pub has_color: bool,
    /// The number of columns, if the stream has a limit.
    pub width: Option<usize>,
    /// The number of rows, if longer output should go to a pager.
    pub height: Option<usize>,
}

impl Screen {
    /// A stream with no colour and no limits, such as a file.
    pub const PLAIN: Self = Self {
        is_terminal: false,
        has_color: false,
        width: None,
        height: None,
    };

    pub fn of(stream: impl IsTerminal + AsFd, choice: ColorChoice) -> Self {
        let has_color = match choice {
            ColorChoice::Always => true,
            ColorChoice::Never => false,
            ColorChoice::Auto => stream.is_terminal() && !environment_forbids_color(),
        };
        let size = rustix::termios::tcgetwinsize(&stream).ok();
        // A terminal whose size was never set reports 0.
        let unless_zero = |length: u16| (length != 0).then_some(usize::from(length));
        Self {
            is_terminal: stream.is_terminal() || has_color,
            has_color,
            width: size.and_then(|size| unless_zero(size.ws_col)),
            height: size.and_then(|size| unless_zero(size.ws_row)),
        }
    }

    /// Breaks prose into rows that fit. All but the first are indented.
    pub fn wrap(self, text: &str) -> Vec<String> {
        let width = self
            .width
            .unwrap_or(usize::MAX)
            .max(HANGING_INDENT.len() + MIN_PROSE_WIDTH);
        let options = textwrap::Options::new(width)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .subsequent_indent(HANGING_INDENT);
        textwrap::wrap(text, options)
            .into_iter()
            .map(Cow::into_owned)
            .collect()
    }

    /// Writes `text`, [wrapped](Self::wrap) to the screen.
    pub fn write_wrapped(self, out: &mut dyn Write, text: &str) -> io::Result<()> {
        for row in self.wrap(text) {
            writeln!(out, "{row}")?;
        }
        Ok(())
    }

    /// [Clips](clip) a row to the screen.
    pub fn clip(self, row: &str) -> Cow<'_, str> {
        match self.width {
            Some(max_width) => clip(row, max_width),
            None => row.into(),
        }
    }

    /// Returns `text` in `style`, or unchanged if the screen has no colour.
    pub fn paint(self, style: Style, text: impl Display) -> String {
        if self.has_color {
            format!("{style}{text}{style:#}")
        } else {
            text.to_string()
        }
    }
}

fn environment_forbids_color() -> bool {
    env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Replaces the end of `text` with an ellipsis if it is wider than `max_width`. Colour codes stay intact.
pub fn clip(text: &str, max_width: usize) -> Cow<'_, str> {
    // Text is never wider than its length in bytes, which is much cheaper to check.
    if text.len() > max_width && width(text) > max_width {
        terminal_text::truncate_str(text, max_width, "…")
    } else {
        text.into()
    }
}

/// The style of a share in percent, from pale yellow to red. It sets both colours, so it suits light and dark terminals.
pub fn heat(percent: f64) -> Style {
    const WHITE: Ansi256Color = Ansi256Color(231);
    const BLACK: Ansi256Color = Ansi256Color(16);
    match percent {
        20.0.. => WHITE.on(Ansi256Color(160)),
        10.0.. => BLACK.on(Ansi256Color(202)),
        5.0.. => BLACK.on(Ansi256Color(208)),
        2.0.. => BLACK.on(Ansi256Color(214)),
        0.5.. => BLACK.on(Ansi256Color(222)),
        _ => PLAIN,
    }
}
