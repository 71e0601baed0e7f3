//! Colour, and what standard output can show.

use anstyle::{Ansi256Color, AnsiColor, Style};
use clap::ColorChoice;
use std::{env, fmt::Display, io::IsTerminal};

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
}

impl Screen {
    pub fn of_stdout(choice: ColorChoice) -> Self {
        let stdout = std::io::stdout();
        let unwanted = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|name| name == "dumb");
        let has_color =
            choice == ColorChoice::Always || (choice == ColorChoice::Auto && stdout.is_terminal() && !unwanted);
        let width =
            rustix::termios::tcgetwinsize(&stdout).ok().map(|size| size.ws_col.into()).filter(|&width| width > 0);
        Self { is_terminal: stdout.is_terminal() || has_color, has_color, width }
    }

    pub fn paint(self, style: Style, text: impl Display) -> String {
        if self.has_color { format!("{style}{text}{style:#}") } else { text.to_string() }
    }
}

/// From pale yellow to red, for a share in percent. It reads on light and dark alike.
pub fn heat(percent: f64) -> Style {
    const SCALE: [(f64, u8, u8); 5] =
        [(20.0, 160, 231), (10.0, 202, 16), (5.0, 208, 16), (2.0, 214, 16), (0.5, 222, 16)];
    match SCALE.into_iter().find(|&(least, ..)| percent >= least) {
        Some((_, background, text)) => Ansi256Color(text).on(Ansi256Color(background)),
        None => PLAIN,
    }
}
