//! `--keep`: a directory of profiles that are named by when they start, and that stay within a size.

use crate::{files, session::OutputFile};
use anyhow::{Context, Result, ensure};
use lineheat_model::{profile::Profile, store};
use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// Each 0 stands for a digit. No file with another name is ever deleted.
const PATTERN: &str = "0000-00-00T000000Z.lineheat";

pub struct Archive {
    directory: PathBuf,
    max_bytes: u64,
    /// By name, which is by age.
    sizes: BTreeMap<String, u64>,
}

fn is_kept(name: &str) -> bool {
    name.replace(|letter: char| letter.is_ascii_digit(), "0") == PATTERN
}

impl Archive {
    pub fn open(directory: &Path, max_bytes: u64) -> Result<Self> {
        // The profiles tell what every user runs.
        let entries = fs::DirBuilder::new()
            .recursive(true)
            .mode(files::PRIVATE_DIRECTORY)
            .create(directory)
            .and_then(|()| fs::read_dir(directory));
        let entries = entries.with_context(|| {
            format!(
                "cannot keep profiles in {}; choose a directory that you can write to",
                directory.display()
            )
        })?;
        OutputFile::at_default_path(&directory.join(PATTERN))?;
        let sizes = entries.flatten().filter_map(|entry| {
            Some((
                entry
                    .file_name()
                    .into_string()
                    .ok()
                    .filter(|name| is_kept(name))?,
                entry.metadata().ok().filter(|file| file.is_file())?.len(),
            ))
        });
        Ok(Self {
            directory: directory.to_owned(),
            max_bytes,
            sizes: sizes.collect(),
        })
    }

    pub fn add(&mut self, profile: &Profile) -> Result<()> {
        let mut bytes = Vec::new();
        store::write(&mut bytes, profile)?;
        let room = self
            .max_bytes
            .checked_sub(bytes.len() as u64)
            .context("a profile is larger than --keep-size, and was not kept; raise that")?;
        let mut taken: u64 = self.sizes.values().sum();
        while let Some(oldest) = self.sizes.first_entry().filter(|_| taken > room) {
            let path = self.directory.join(oldest.key());
            let fault = fs::remove_file(&path)
                .err()
                .filter(|error| error.kind() != ErrorKind::NotFound);
            ensure!(
                fault.is_none(),
                "cannot delete {}, so no more profiles are kept; check its permissions",
                path.display()
            );
            taken -= oldest.remove();
        }
        // Two can start in the same second, around a restart.
        let start = SystemTime::UNIX_EPOCH + profile.runs[0].start.unwrap_or_default();
        let mut names = (0..).map(|later| {
            format!(
                "{}.lineheat",
                humantime::format_rfc3339_seconds(start + Duration::from_secs(later))
            )
            .replace(':', "")
        });
        let name = names
            .find(|name| !self.sizes.contains_key(name))
            .unwrap_or_default();
        OutputFile::at_default_path(&self.directory.join(&name))?
            .write(|out| out.write_all(&bytes))?;
        self.sizes.insert(name, bytes.len() as u64);
        Ok(())
    }
}
