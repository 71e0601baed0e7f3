//! Output for reading: no row is wider than the terminal, and what is taller goes to `$PAGER`.

use super::Context;
use crate::{console, process::Command, render::Format};
use anyhow::Result;
use std::{
    env,
    io::{self, Write},
    process::{self, Child, Stdio},
};

/// Colours pass, and what was read stays on the screen. git asks the same of `less`.
const LESS: &str = "FRX";

struct Pager<'a> {
    context: &'a Context,
    terminal: &'a mut dyn Write,
    /// The row that is being written.
    row: Vec<u8>,
    /// Whole rows, while it is not known whether they will fit.
    held: Option<Vec<String>>,
    child: Option<Child>,
}

/// Returns when the pager has ended.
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
        pager
            .child
            .map(|mut child| child.wait())
            .transpose()
            .and(written)
    })
}

/// Only text is for reading.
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
        let row = screen
            .clip(&String::from_utf8_lossy(&std::mem::take(&mut self.row)))
            .into_owned();
        let Some(held) = &mut self.held else {
            return self.pass(&row);
        };
        held.push(row);
        if screen.height.is_some_and(|height| held.len() < height) {
            return Ok(());
        }
        self.child = screen.height.and_then(|_| start());
        self.child
            .iter()
            .for_each(|_| self.context.signals.ignore_keys());
        self.release()
    }

    fn release(&mut self) -> io::Result<()> {
        self.held
            .take()
            .into_iter()
            .flatten()
            .try_for_each(|row| self.pass(&row))
    }

    fn pass(&mut self, row: &str) -> io::Result<()> {
        match self.child.as_mut().and_then(|child| child.stdin.as_mut()) {
            Some(pipe) => pipe.write_all(format!("{row}\n").as_bytes()),
            None => writeln!(self.terminal, "{row}"),
        }
    }
}

impl Write for Pager<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = memchr::memchr(b'\n', bytes);
        self.row.extend(&bytes[..end.unwrap_or(bytes.len())]);
        end.map_or(Ok(bytes.len()), |end| self.end_row().map(|()| end + 1))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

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
