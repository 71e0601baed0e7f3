//! An output file that is checked before the work starts, and put in place only once it is complete.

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
    /// Checks that a path that the user named can be written.
    pub fn create(path: &Path) -> Result<Self> {
        let draft = Replacement::of_named_path(path).map_err(|error| unwritable(path, error))?;
        if draft.is_stream() {
            return Ok(Self {
                path: path.to_owned(),
                kind: Kind::Stream(draft),
            });
        }
        draft
            .check_writable()
            .map_err(|error| unwritable(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            kind: Kind::Named,
        })
    }

    /// Checks a path that lineheat chose. A symbolic link at such a path is not followed.
    pub fn at_default_path(path: &Path) -> Result<Self> {
        Replacement::of_default_path(path)
            .and_then(Replacement::check_writable)
            .map_err(|error| unwritable(path, error))?;
        Ok(Self {
            path: path.to_owned(),
            kind: Kind::Default,
        })
    }

    /// Checks the path of the latest recording of a history. See [`history::make_way`] for
    /// `expendable`.
    pub fn in_history(path: &Path, expendable: Option<Metadata>) -> Result<Self> {
        Ok(Self {
            kind: Kind::Latest {
                expendable: expendable.map(Box::new),
            },
            ..Self::at_default_path(path)?
        })
    }

    /// Changes to another name if this one is that of a source or a binary in `profile`. Refusing
    /// would lose the recording, which is finished by now.
    pub fn avoiding_files_of(self, profile: &Profile) -> Result<Self> {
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

    /// Writes a temporary file, and renames it into place. That file is made only now, because the
    /// target may have deleted and recreated the directory.
    fn replace(self, fill: impl FnOnce(&Replacement) -> io::Result<()>) -> Result<()> {
        let path = self.path;
        let write = || {
            let draft = match &self.kind {
                Kind::Stream(stream) => return fill(stream),
                Kind::Named => Replacement::of_named_path(&path)?,
                Kind::Default | Kind::Latest { .. } => Replacement::of_default_path(&path)?,
            };
            fill(&draft)?;
            let Kind::Latest { expendable } = &self.kind else {
                return draft.commit();
            };
            let _lock = history::lock(&path);
            draft.commit_after(|| history::make_way(&path, expendable.as_deref()))
        };
        write().map_err(|error| unwritable(&path, error))
    }
}

/// Adds the likely remedy to an error from writing a file.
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
