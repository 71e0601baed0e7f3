//! The outputs that the user's flags ask for.

use super::{history, overwriting::Named, reading::Reading};
use crate::render::listing;
use std::path::PathBuf;

/// The outputs of a command that records or annotates.
pub struct Outputs {
    /// Whether annotated sources go to standard output.
    pub print: bool,
    /// Whether annotated sources go to `profile-BUILDID` directories.
    pub has_directories: bool,
    /// The number of lines shown around each hit line, or `None` for whole files.
    pub context: Option<u32>,
    pub filter: listing::Filter,
    /// The directory that gets the `profile-BUILDID` directories, in place of the working directory.
    pub directory: Option<PathBuf>,
    pub json: Option<PathBuf>,
    pub save: Option<PathBuf>,
    /// Whether `save` is the default file, whose earlier contents stay in its [`history`].
    pub keeps_history: bool,
    /// Whether the profile is saved without source text.
    pub no_sources: bool,
    /// Whether the margin shows inclusive costs.
    pub total: bool,
    pub summary: bool,
    pub reading: Reading,
}

impl Outputs {
    /// Applies the defaults of the commands that end with a screen: the profile is saved, and
    /// directories are written only with `-o`.
    pub fn saved_by_default(mut self) -> Self {
        self.has_directories &= self.directory.is_some();
        self.keeps_history = self.save.is_none();
        self.save.get_or_insert(history::LATEST.into());
        self
    }

    /// Returns the files that would be overwritten, each with its flag.
    pub fn files(&self) -> [Named<'_>; 2] {
        // The default file moves down the history and is not overwritten, so it may even be an input.
        let save = self.save.as_deref().filter(|_| !self.keeps_history);
        [("--json", self.json.as_deref()), ("--save", save)]
    }
}
