//! A file or pipe that is written as a trace goes, so that a kill leaves what came before.

use crate::{
    console::Blocking,
    files::{Replacement, marks},
    status::Failure,
};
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

/// Files that are being written, and have yet to take the places of earlier ones.
#[derive(Default)]
pub struct Drafts(Vec<(String, Replacement)>);

impl Drafts {
    pub fn create(&mut self, path: &Path) -> Result<Output> {
        ensure!(
            path != Path::new("-"),
            Failure::usage("standard output has other uses here; name a file or a FIFO")
        );
        let name = path.display().to_string();
        let draft = Replacement::of_named_path(path).map_err(|error| unwritable(&name, &error))?;
        let file = draft
            .file()
            .try_clone()
            .map_err(|error| unwritable(&name, &error))?;
        marks::mark_as_recorded_here(&file);
        self.0.push((name.clone(), draft));
        Ok(Output {
            name,
            file: Some(file),
        })
    }

    /// Writing may go on afterwards.
    pub fn put_in_place(&mut self) -> Result<()> {
        self.0
            .drain(..)
            .try_for_each(|(name, draft)| draft.commit().map_err(|error| unwritable(&name, &error)))
    }
}

impl Output {
    pub fn stdout() -> Result<Self> {
        let file = io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .context("cannot write to standard output")?;
        Ok(Self {
            name: "standard output".to_owned(),
            file: Some(file.into()),
        })
    }

    pub fn is_read(&self) -> bool {
        self.file.is_some()
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(Err(error)) = self
            .file
            .as_ref()
            .map(|file| Blocking(file).write_all(bytes))
        else {
            return Ok(());
        };
        self.file = None;
        if error.kind() == io::ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(unwritable(&self.name, &error))
        }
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
