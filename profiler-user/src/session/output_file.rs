//! An output that is checked before the work starts, and put in place when it is whole.

use super::{history, overwriting};
use crate::files::{self, Replacement, marks};
use anyhow::{Result, anyhow};
use lineheat_model::{profile::Profile, store};
use std::{
    fs::Metadata,
    io::{self, Write},
    path::{Path, PathBuf},
};

pub struct OutputFile {
    path: PathBuf,
    kind: Kind,
}

enum Kind {
    /// The user named the path.
    Named,
    /// The user named a pipe or a device, which stays open from the check until the write.
    Stream(Replacement),
    /// lineheat chose the path.
    Default,
    /// The path is that of the latest recording in a [`history`].
    Latest { expendable: Option<Box<Metadata>> },
}

impl OutputFile {
    /// For a path that the user named.
    pub fn create(path: &Path) -> Result<Self> {
        let draft = Replacement::of_named_path(path).map_err(|error| unwritable(path, error))?;
        if draft.is_stream() {
            return Ok(Self {
                path: path.to_owned(),
                kind: Kind::Stream(draft),
            });
        }
        draft.rehearse().map_err(|error| unwritable(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            kind: Kind::Named,
        })
    }

    /// For a path that lineheat chose, where a symbolic link must not be followed.
    pub fn at_default_path(path: &Path) -> Result<Self> {
        Replacement::of_default_path(path)
            .and_then(Replacement::rehearse)
            .map_err(|error| unwritable(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            kind: Kind::Default,
        })
    }

    /// For the latest recording of a history. See [`history::make_way`] for `expendable`.
    pub fn in_history(path: &Path, expendable: Option<Metadata>) -> Result<Self> {
        Ok(Self {
            kind: Kind::Latest {
                expendable: expendable.map(Box::new),
            },
            ..Self::at_default_path(path)?
        })
    }

    /// Takes another name if it would replace a source or binary of `profile`. It is too late by now to refuse.
    pub fn sparing(self, profile: &Profile) -> Result<Self> {
        if !overwriting::is_part_of(&self.path, profile) || matches!(self.kind, Kind::Latest { .. })
        {
            return Ok(self);
        }
        let beside = files::available_name(&self.path.with_added_extension("lineheat"), |_| false);
        log::warn!(
            "{} is part of the profiled program, so the output goes to {}",
            self.path.display(),
            beside.display()
        );
        Self::at_default_path(&beside)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.replace(|draft| draft.fill(write))
    }

    /// Writes a saved profile.
    pub fn save(self, profile: &Profile) -> Result<()> {
        self.replace(|draft| {
            if !profile.is_from_elsewhere {
                marks::mark_as_recorded_here(draft.file());
            }
            draft.fill(|out| store::write(out, profile))
        })
    }

    /// The draft is made only now, because the target may have deleted and recreated the directory.
    fn replace(self, fill: impl FnOnce(&Replacement) -> io::Result<()>) -> Result<()> {
        let Self { path, kind } = self;
        let filled = |draft: Replacement| fill(&draft).map(|()| draft);
        let replaced = match kind {
            Kind::Stream(stream) => filled(stream).map(drop),
            Kind::Named => Replacement::of_named_path(&path)
                .and_then(filled)
                .and_then(Replacement::commit),
            Kind::Default => Replacement::of_default_path(&path)
                .and_then(filled)
                .and_then(Replacement::commit),
            Kind::Latest { expendable } => Replacement::of_default_path(&path)
                .and_then(filled)
                .and_then(|draft| {
                    let _lock = history::lock(&path);
                    draft.commit_after(|| history::make_way(&path, expendable.as_deref()))
                }),
        };
        replaced.map_err(|error| unwritable(&path, error))
    }
}

pub(super) fn unwritable(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "free some space, or write elsewhere"
        }
        io::ErrorKind::NotFound => "create its directory, or write elsewhere",
        _ => "choose a place that you can write to",
    };
    anyhow!("cannot write {}: {error}; {remedy}", path.display())
}
