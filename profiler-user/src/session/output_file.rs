//! A file that the user named, opened early and put in place late.

use super::overwriting;
use crate::{files::Replacement, profile::Profile};
use anyhow::{Result, anyhow};
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

pub struct OutputFile {
    path: PathBuf,
    draft: Replacement,
    /// Where the file that it replaces is kept.
    aside: Option<PathBuf>,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self> {
        let draft = Replacement::of_named_path(path).map_err(|error| unwritable(path, error))?;
        Ok(Self { path: path.to_owned(), draft, aside: None })
    }

    pub fn keeping_last_as(self, aside: &Path) -> Self {
        Self { aside: Some(aside.to_owned()), ..self }
    }

    /// Moves aside if it would replace a source or binary of `profile`. It is too late by now to refuse.
    pub fn sparing(self, profile: &Profile) -> Result<Self> {
        if !overwriting::is_part_of(&self.path, profile) {
            return Ok(self);
        }
        let (path, beside) = (self.path.display(), self.path.with_added_extension("lineheat"));
        log::warn!("{path} is part of the profiled program, so the output goes to {}", beside.display());
        Self::create(&beside)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn fill(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.draft.fill(write).map_err(|error| unwritable(&self.path, error))
    }

    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.fill(write)?;
        let make_way = || {
            let _ = self.aside.as_ref().map(|aside| std::fs::rename(&self.path, aside));
            Ok(())
        };
        self.draft.commit_after(make_way).map_err(|error| unwritable(&self.path, error))
    }
}

pub(super) fn unwritable(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or write elsewhere",
        io::ErrorKind::NotFound => "create its directory, or write elsewhere",
        _ => "choose a place that you can write to",
    };
    anyhow!("cannot write {}: {error}; {remedy}", path.display())
}
