//! Writing to standard output and standard error: text that is safe for a terminal, messages, and progress bars.

use bstr::ByteSlice;
use indexmap::IndexSet;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use log::{Level, LevelFilter};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};
use std::{
    fmt::Write as _,
    io::{self, BufWriter, IsTerminal, Write},
    os::fd::AsFd,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

/// Spells out control characters, direction overrides and bytes that are not
/// UTF-8, so that a terminal shows them and does not obey them. Tabs stay.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for chunk in ByteSlice::utf8_chunks(text.as_ref()) {
        for character in chunk.valid().chars() {
            let _ = match character {
                '\t' => shown.write_char(character),
                '\0'..='\x1f' | '\x7f' => write!(shown, "\\x{:02x}", character as u32),
                '\u{80}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    write!(shown, "{}", character.escape_unicode())
                }
                _ => shown.write_char(character),
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// A writer that waits for room even if its file is non-blocking. The target shares lineheat's standard streams, and may
/// have set that flag on them.
pub struct Blocking<F>(pub F);

impl<F: AsFd> Write for Blocking<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, Blocking(io::stdout().lock()));
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write to standard output: {error}")
        }
        _ => Ok(()),
    }
}

/// All progress bars. They are hidden while a target runs, since the terminal is then the target's.
static BARS: LazyLock<MultiProgress> =
    LazyLock::new(|| MultiProgress::with_draw_target(ProgressDrawTarget::hidden()));

pub fn show_progress() {
    if io::stderr().is_terminal() {
        BARS.set_draw_target(ProgressDrawTarget::stderr());
    }
}

pub fn hide_progress() {
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

/// Adds a progress bar, which clears itself when it is dropped. `template` is in indicatif's syntax.
pub fn progress_bar(template: &str, label: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    BARS.add(
        ProgressBar::no_length()
            .with_style(style.progress_chars("=> "))
            .with_message(printable(label)),
    )
}

/// Distinct messages in the order in which they came, each with its kind.
type Messages = IndexSet<(&'static str, String)>;

/// The messages that are being held back. It is `None` while messages are written at once.
static HELD: Mutex<Option<Messages>> = Mutex::new(None);

fn held_messages() -> MutexGuard<'static, Option<Messages>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A guard that holds notes and warnings back, so that they can be shown under the result. When it is dropped, it writes
/// the messages that nobody took.
pub struct Held(());

impl Held {
    /// Starts holding messages back, except under `-v`.
    pub fn start() -> Self {
        let is_verbose = log::log_enabled!(Level::Info);
        *held_messages() = if is_verbose {
            None
        } else {
            Some(Messages::new())
        };
        Self(())
    }

    /// Returns each held message once, with its kind. Later messages are written at once.
    pub fn take(&self) -> Vec<(&'static str, String)> {
        Vec::from_iter(held_messages().take().unwrap_or_default())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        for (kind, text) in self.take() {
            message(kind, &text);
        }
    }
}

pub const NOTE: &str = "note: ";
pub const WARNING: &str = "warning: ";

/// Writes one line to standard error. `kind` is [`NOTE`], [`WARNING`] or empty, and a message with an empty kind is never
/// held back.
pub fn message(kind: &'static str, text: &str) {
    if !kind.is_empty()
        && let Some(held) = held_messages().as_mut()
    {
        held.insert((kind, text.to_owned()));
        return;
    }
    write_error(&format!("lineheat: {kind}{}\n", printable(text)));
}

/// Writes to standard error, above any progress bars. `text` must be safe for a terminal already.
pub fn write_error(text: &str) {
    let _ = BARS.suspend(|| Blocking(io::stderr().lock()).write_all(text.as_bytes()));
}

pub fn note(text: &str) {
    message(NOTE, text);
}

/// Writes a note at once, even while messages are [held](Held).
pub fn urgent_note(text: &str) {
    message("", &format!("{NOTE}{text}"));
}

/// Writes lineheat's own log records as messages, and drops those of its dependencies.
struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("lineheat")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let kind = if record.level() <= Level::Warn {
                WARNING
            } else {
                ""
            };
            message(kind, &record.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// `verbosity` is the number of times that `-v` was given.
pub fn start_logging(verbosity: u8) {
    let _ = log::set_logger(&Logger);
    log::set_max_level(match verbosity {
        0 => LevelFilter::Warn,
        1 => LevelFilter::Info,
        _ => LevelFilter::Debug,
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_that_steers_a_terminal_is_left() {
        let text = b"\x1b[2J\tcaf\xe9 caf\xc3\xa9\xc2\x9b\xe2\x80\xae\n";
        assert_eq!(
            super::printable(text),
            "\\x1b[2J\tcaf\\xe9 café\\u{9b}\\u{202e}\\x0a"
        );
    }
}
