//! Colour, and what an output stream can show.

use anstyle::{Ansi256Color, AnsiColor, Style};
use clap::ColorChoice;
use std::{
    borrow::Cow,
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
};

/// In columns, without its colours.
pub use terminal_text::measure_text_width as width;

const HANG: &str = "  ";
const NARROWEST_PROSE: usize = 8;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PLAIN: Style = Style::new();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

#[derive(Clone, Copy)]
pub struct Screen {
    /// Whether a person reads the output, rather than a program.
    pub is_terminal: bool,
    pub has_color: bool,
    /// In columns, where there is a limit.
    pub width: Option<usize>,
    /// In rows, where longer output goes to a pager.
    pub height: Option<usize>,
}

impl Screen {
    pub fn of(stream: impl IsTerminal + AsFd, choice: ColorChoice) -> Self {
        let unwanted = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|name| name == "dumb");
        let has_color = choice == ColorChoice::Always
            || (choice == ColorChoice::Auto && stream.is_terminal() && !unwanted);
        let size = rustix::termios::tcgetwinsize(&stream).ok();
        let known = |length: Option<u16>| length.map(usize::from).filter(|&length| length > 0);
        let width = known(size.map(|size| size.ws_col));
        let height = known(size.map(|size| size.ws_row));
        Self {
            is_terminal: stream.is_terminal() || has_color,
            has_color,
            width,
            height,
        }
    }

    /// Breaks prose into rows that fit. All but the first are indented.
    pub fn wrap(self, text: &str) -> Vec<String> {
        let options = textwrap::Options::new(
            self.width
                .unwrap_or(usize::MAX)
                .max(HANG.len() + NARROWEST_PROSE),
        )
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .subsequent_indent(HANG);
        textwrap::wrap(text, options)
            .into_iter()
            .map(Cow::into_owned)
            .collect()
    }

    pub fn prose(self, out: &mut dyn Write, text: &str) -> io::Result<()> {
        self.wrap(text)
            .iter()
            .try_for_each(|row| writeln!(out, "{row}"))
    }

    /// Cuts off what does not fit of a row, and keeps its colours whole.
    pub fn clip(self, row: &str) -> Cow<'_, str> {
        match self
            .width
            .filter(|&room| row.len() > room && width(row) > room)
        {
            Some(room) => terminal_text::truncate_str(row, room, "…"),
            None => row.into(),
        }
    }

    pub fn paint(self, style: Style, text: impl Display) -> String {
        if self.has_color {
            format!("{style}{text}{style:#}")
        } else {
            text.to_string()
        }
    }
}

/// From pale yellow to red, for a share in percent. It reads on light and dark alike.
pub fn heat(percent: f64) -> Style {
    const SCALE: [(f64, u8, u8); 5] = [
        (20.0, 160, 231),
        (10.0, 202, 16),
        (5.0, 208, 16),
        (2.0, 214, 16),
        (0.5, 222, 16),
    ];
    match SCALE.into_iter().find(|&(least, ..)| percent >= least) {
        Some((_, background, text)) => Ansi256Color(text).on(Ansi256Color(background)),
        None => PLAIN,
    }
}
