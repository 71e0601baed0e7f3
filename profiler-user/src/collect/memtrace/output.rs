//! A file or pipe that is written as a trace goes, so that a kill leaves what came before.

use crate::status::Failure;
use anyhow::{Context, Result, anyhow, ensure};
use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    path::Path,
};

pub struct Output {
    name: String,
    /// Gone once the reader has left, as `head` does, which is no error.
    file: Option<File>,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        ensure!(path != Path::new("-"), Failure::usage("standard output has the status lines; name a file or a FIFO"));
        let name = path.display().to_string();
        let file = File::create(path).map_err(|error| unwritable(&name, &error))?;
        Ok(Self { name, file: Some(file) })
    }

    pub fn stdout() -> Result<Self> {
        let file = io::stdout().as_fd().try_clone_to_owned().context("cannot write to standard output")?;
        Ok(Self { name: "standard output".to_owned(), file: Some(file.into()) })
    }

    pub fn is_read(&self) -> bool {
        self.file.is_some()
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(Err(error)) = self.file.as_mut().map(|file| file.write_all(bytes)) else {
            return Ok(());
        };
        self.file = None;
        if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(unwritable(&self.name, &error)) }
    }
}

fn unwritable(name: &str, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "free some space, or take less of the trace with --limit"
        }
        _ => "choose a file in a directory that you can write to",
    };
    anyhow!("cannot write {name}: {error}; {remedy}")
}
