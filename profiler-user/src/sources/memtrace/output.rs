//! The files and pipes that a trace is written to. They are written as the trace goes, so that a
//! kill leaves the part before it.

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
    /// The file, until a write fails. A reader that leaves early, as `head` does, causes no error.
    file: Option<File>,
}

/// Output files under temporary names, each with its final name. They have not replaced the earlier
/// files yet.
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

    /// Gives the files their final names. Writing may go on afterwards.
    pub fn put_in_place(&mut self) -> Result<()> {
        for (name, draft) in self.0.drain(..) {
            draft.commit().map_err(|error| unwritable(&name, &error))?;
        }
        Ok(())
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

    pub fn has_reader(&self) -> bool {
        self.file.is_some()
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        let Err(error) = Blocking(file).write_all(bytes) else {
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
