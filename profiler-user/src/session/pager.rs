//! Prints text for a person to read. Rows are clipped to the terminal's width, and text that is taller
//! than the terminal goes to `$PAGER`.

use super::Context;
use crate::{console, process::Command, render::Format};
use anyhow::Result;
use std::{
    env,
    io::{self, Write},
    process::{self, Child, Stdio},
};

/// The default options of `less`, which are the same as git uses. They let colours pass, and leave
/// the text on the screen afterwards.
const LESS: &str = "FRX";

struct Pager<'a> {
    context: &'a Context,
    terminal: &'a mut dyn Write,
    /// The row that is being written.
    row: Vec<u8>,
    /// The finished rows, for as long as it is not known whether they will fit on the screen.
    held: Option<Vec<String>>,
    /// The pager's process, once the rows have turned out not to fit.
    child: Option<Child>,
}

/// Prints what `write` writes, and returns when the pager has ended.
pub fn print(
    context: &Context,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    console::print(|terminal| {
        if context.screen.width.is_none() {
            return write(terminal);
        }
        let mut pager = Pager {
            context,
            terminal,
            row: Vec::new(),
            held: Some(Vec::new()),
            child: None,
        };
        let written = write(&mut pager).and_then(|()| pager.release());
        if let Some(mut child) = pager.child {
            child.wait()?;
        }
        written
    })
}

/// Prints through the pager if the format is text. The other formats are for programs to read.
pub fn print_as(
    context: &Context,
    format: Format,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    if format == Format::Text {
        print(context, write)
    } else {
        console::print(write)
    }
}

impl Pager<'_> {
    fn end_row(&mut self) -> io::Result<()> {
        let screen = self.context.screen;
        let bytes = std::mem::take(&mut self.row);
        let row = screen.clip(&String::from_utf8_lossy(&bytes)).into_owned();
        let Some(held) = &mut self.held else {
            return self.pass(&row);
        };
        held.push(row);
        if screen.height.is_some_and(|height| held.len() < height) {
            return Ok(());
        }
        self.child = screen.height.and_then(|_| start());
        if self.child.is_some() {
            // Ctrl-C and the like are now meant for the pager.
            self.context.signals.ignore_keys();
        }
        self.release()
    }

    /// Passes on the rows that were held back.
    fn release(&mut self) -> io::Result<()> {
        for row in self.held.take().unwrap_or_default() {
            self.pass(&row)?;
        }
        Ok(())
    }

    /// Writes a row to the pager, or to the terminal if there is none.
    fn pass(&mut self, row: &str) -> io::Result<()> {
        match self.child.as_mut().and_then(|child| child.stdin.as_mut()) {
            Some(pipe) => pipe.write_all(format!("{row}\n").as_bytes()),
            None => writeln!(self.terminal, "{row}"),
        }
    }
}

impl Write for Pager<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(newline) = memchr::memchr(b'\n', bytes) else {
            self.row.extend(bytes);
            return Ok(bytes.len());
        };
        self.row.extend(&bytes[..newline]);
        self.end_row()?;
        Ok(newline + 1)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts `$PAGER`, or `less` if that is not set. An empty `$PAGER` turns paging off.
fn start() -> Option<Child> {
    let named = env::var("PAGER").ok();
    let spawn = |line: &str| -> Result<Child> {
        let Command {
            program, arguments, ..
        } = Command::parse(line)?;
        let less = env::var_os("LESS").unwrap_or(LESS.into());
        Ok(process::Command::new(program)
            .args(&arguments[1..])
            .env("LESS", less)
            .stdin(Stdio::piped())
            .spawn()?)
    };
    match named.as_deref().map(str::trim) {
        Some("") => None,
        Some(line) => spawn(line)
            .inspect_err(|error| log::warn!("PAGER is not used: {error}"))
            .ok(),
        None => spawn("less").ok(),
    }
}
