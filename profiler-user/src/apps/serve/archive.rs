//! The directory of `serve --keep`. Each profile in it is named by its start time, and the oldest are deleted to keep
//! the directory within its size limit.

use crate::{files, session::OutputFile};
use anyhow::{Context, Result, bail};
use lineheat_model::{profile::Profile, store};
use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// The name of a kept profile, with 0 in place of each digit. No file with another name is ever deleted.
const NAME_PATTERN: &str = "0000-00-00T000000Z.lineheat";

pub struct Archive {
    directory: PathBuf,
    max_bytes: u64,
    /// The size of each kept profile by its name. Names sort by time, so the first is the oldest.
    sizes: BTreeMap<String, u64>,
}

fn is_profile_name(name: &str) -> bool {
    name.replace(|letter: char| letter.is_ascii_digit(), "0") == NAME_PATTERN
}

impl Archive {
    /// Creates the directory if need be, and takes over the profiles that are in it.
    pub fn open(directory: &Path, max_bytes: u64) -> Result<Self> {
        // The directory is private, because the profiles tell what every user runs.
        let entries = fs::DirBuilder::new()
            .recursive(true)
            .mode(files::PRIVATE_DIRECTORY)
            .create(directory)
            .and_then(|()| fs::read_dir(directory))
            .with_context(|| {
                format!(
                    "cannot keep profiles in {}; choose a directory that you can write to",
                    directory.display()
                )
            })?;
        // This writes nothing, but fails now if a profile could not be written later.
        OutputFile::at_default_path(&directory.join(NAME_PATTERN))?;
        let mut sizes = BTreeMap::new();
        for entry in entries.flatten() {
            if let Ok(name) = entry.file_name().into_string()
                && is_profile_name(&name)
                && let Ok(metadata) = entry.metadata()
                && metadata.is_file()
            {
                sizes.insert(name, metadata.len());
            }
        }
        Ok(Self {
            directory: directory.to_owned(),
            max_bytes,
            sizes,
        })
    }

    /// Saves a profile, after deleting as many old ones as it needs room for.
    pub fn add(&mut self, profile: &Profile) -> Result<()> {
        let mut bytes = Vec::new();
        store::write(&mut bytes, profile)?;
        let size = bytes.len() as u64;
        let room_for_others = self
            .max_bytes
            .checked_sub(size)
            .context("a profile is larger than --keep-size, and was not kept; raise that")?;
        self.shrink_to(room_for_others)?;
        let name =
            self.unused_name(SystemTime::UNIX_EPOCH + profile.runs[0].start.unwrap_or_default());
        OutputFile::at_default_path(&self.directory.join(&name))?
            .write(|out| out.write_all(&bytes))?;
        self.sizes.insert(name, size);
        Ok(())
    }

    fn shrink_to(&mut self, max_bytes: u64) -> Result<()> {
        let mut total: u64 = self.sizes.values().sum();
        while total > max_bytes
            && let Some(oldest) = self.sizes.first_entry()
        {
            let path = self.directory.join(oldest.key());
            if let Err(error) = fs::remove_file(&path)
                && error.kind() != ErrorKind::NotFound
            {
                bail!(
                    "cannot delete {}, so no more profiles are kept; check its permissions",
                    path.display()
                );
            }
            total -= oldest.remove();
        }
        Ok(())
    }

    /// Around a restart, two profiles can start in the same second. The later one is then named for the next free second.
    fn unused_name(&self, mut start: SystemTime) -> String {
        loop {
            let name =
                format!("{}.lineheat", humantime::format_rfc3339_seconds(start)).replace(':', "");
            if !self.sizes.contains_key(&name) {
                return name;
            }
            start += Duration::from_secs(1);
        }
    }
}
