//! The thread that reads the profile, and reads it again whenever it is rewritten.

use crate::{
    render::{
        Report,
        hints::{self, FileHints},
    },
    session::{
        Context, history,
        resolve::{Reading, WantedSources},
        saved,
    },
};
use anyhow::Result;
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::mpsc::Sender,
    thread,
    time::{Duration, SystemTime},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The hints of one version of the profile. There are none while there is no profile.
pub type LoadedHints = Result<Vec<FileHints>>;

pub struct Watcher {
    pub context: Context,
    pub reading: Reading,
    /// The profile that the command line names. Without one, the latest recording is shown.
    pub named_profile: Option<PathBuf>,
    /// The directories in which the profile is looked for, in order.
    pub directories: Vec<PathBuf>,
}

/// The facts that change when the profile is rewritten or replaced.
#[derive(PartialEq)]
struct FileVersion {
    path: PathBuf,
    inode: u64,
    size: u64,
    modified: Option<SystemTime>,
}

impl Watcher {
    /// Sends the hints at once, and then after each change, until the server has ended.
    pub fn run(&self, server: &Sender<LoadedHints>) {
        let mut version = self.current_version();
        while server.send(self.load(version.as_ref())).is_ok() {
            version = self.wait_for_change(&version);
        }
    }

    fn find_profile(&self) -> Option<PathBuf> {
        self.directories
            .iter()
            .find_map(|directory| match &self.named_profile {
                Some(name) => {
                    let path = directory.join(name);
                    path.exists().then_some(path)
                }
                None => history::latest_around(directory),
            })
    }

    fn current_version(&self) -> Option<FileVersion> {
        let path = self.find_profile()?;
        let metadata = fs::metadata(&path).ok()?;
        Some(FileVersion {
            path,
            inode: metadata.ino(),
            size: metadata.len(),
            modified: metadata.modified().ok(),
        })
    }

    /// Returns a version other than `loaded`, once two polls in a row have seen it. By then it has been written whole.
    fn wait_for_change(&self, loaded: &Option<FileVersion>) -> Option<FileVersion> {
        let mut previous = self.current_version();
        loop {
            thread::sleep(POLL_INTERVAL);
            let current = self.current_version();
            if current == previous && current != *loaded {
                return current;
            }
            previous = current;
        }
    }

    fn load(&self, version: Option<&FileVersion>) -> LoadedHints {
        let Some(version) = version else {
            return Ok(Vec::new());
        };
        let (profile, view) = saved::open(
            &self.context,
            &version.path,
            &self.reading,
            WantedSources::Callers,
        )?;
        Ok(hints::of(&Report::new(&profile, &view)))
    }
}
