//! The on-disk cache, in the layout of elfutils: `ROOT/BUILD_ID/NAME`.
//!
//! Entries appear atomically and never change, so processes need no lock to share it.

mod control;
pub(crate) mod names;
mod owner;
mod staged;
mod sweep;

use std::fs::{self, DirBuilder, File, FileTimes};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::query::Query;
use crate::verify;
use control::{MAX_UNUSED_AGE, MISS_PERIOD, SWEEP_INTERVAL};
use names::Names;
use owner::AsOwner;
pub(crate) use staged::Staged;

/// Files of this size or more are synced before they are published. A crash could leave holes in a
/// large file, which the checks on a cache hit would not see. Small files are many, and syncing
/// each would dominate their cost.
const SYNC_FROM_BYTES: u64 = 1 << 20;

/// The place of one artifact in the cache, whether or not it is there.
pub(crate) struct Entry {
    root: PathBuf,
    dir: PathBuf,
    names: Names,
}

impl Entry {
    pub(crate) fn new(root: &Path, query: &Query<'_>) -> Self {
        Self {
            root: root.to_owned(),
            dir: root.join(query.hex_id()),
            names: Names::of(query),
        }
    }

    /// Finds a valid copy and marks it as used. This creates no file.
    pub(crate) fn find(&self, query: &Query<'_>) -> Option<PathBuf> {
        let _owner = AsOwner::of(&self.root);
        // An empty file under a usual name is how elfutils records a miss. It is ignored, because
        // it does not say which servers were asked, and may stand for a mere failure.
        for name in self.names.all() {
            let path = self.dir.join(name);
            if use_if_valid(&path, query, false).is_some() {
                return Some(path);
            }
        }
        let path = self.dir.join(self.names.empty());
        use_if_valid(&path, query, true)?;
        Some(path)
    }

    /// Whether the servers with this fingerprint all said 404 within the miss period.
    pub(crate) fn is_recent_miss(&self, fingerprint: u64) -> bool {
        self.has_recent_note(self.names.miss(), fingerprint)
    }

    /// Whether a caller gave up waiting for the servers with this fingerprint within the miss
    /// period.
    pub(crate) fn is_recent_stall(&self, fingerprint: u64) -> bool {
        self.has_recent_note(self.names.stall(), fingerprint)
    }

    fn has_recent_note(&self, name: String, fingerprint: u64) -> bool {
        let _owner = AsOwner::of(&self.root);
        let path = self.dir.join(name);
        let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
        read_number(&path) == Some(fingerprint)
            && age().is_some_and(|age| age < MISS_PERIOD.read(&self.root))
    }

    pub(crate) fn record_miss(&self, fingerprint: u64) -> io::Result<()> {
        self.note(self.names.miss(), fingerprint)
    }

    pub(crate) fn record_stall(&self, fingerprint: u64) -> io::Result<()> {
        self.note(self.names.stall(), fingerprint)
    }

    /// Writes a small file that holds the fingerprint, and whose modification time dates the miss
    /// or stall.
    fn note(&self, name: String, fingerprint: u64) -> io::Result<()> {
        let mut staged = self.stage()?;
        let _owner = AsOwner::of(&self.root);
        write!(staged.file, "{fingerprint}")?;
        create_private_dir(&self.dir)?;
        staged.publish(&self.dir, &Names::only(name)).map(drop)
    }

    /// Creates a file to download into. The file is in the root, so that a failed download leaves
    /// no directory for its build ID.
    pub(crate) fn stage(&self) -> io::Result<Staged> {
        let _owner = AsOwner::of(&self.root);
        create_private_dir(&self.root)?;
        Staged::create(&self.root)
    }

    /// Makes a checked download visible. May block on the disk.
    pub(crate) fn publish(
        &self,
        staged: Staged,
        modified: Option<SystemTime>,
    ) -> io::Result<PathBuf> {
        let _owner = AsOwner::of(&self.root);
        let length = staged.file.metadata()?.len();
        if length >= SYNC_FROM_BYTES {
            staged.file.sync_data()?;
        }
        if let Some(modified) = modified {
            let _ = staged.file.set_modified(modified);
        }
        create_private_dir(&self.dir)?;
        let path = if length == 0 {
            staged.publish(&self.dir, &Names::only(self.names.empty()))?
        } else {
            staged.publish(&self.dir, &self.names)?
        };
        for note in [self.names.miss(), self.names.stall()] {
            let _ = fs::remove_file(self.dir.join(note));
        }
        Ok(path)
    }
}

/// Checks a cached file and marks it as used. Returns `None` if the file is missing or fails a
/// check.
fn use_if_valid(path: &Path, query: &Query<'_>, expect_empty: bool) -> Option<()> {
    let file = open_regular(path).ok()?;
    let is_empty = file.metadata().ok()?.len() == 0;
    if is_empty != expect_empty {
        return None;
    }
    verify::check(&file, query).ok()?;
    // Sweeps go by access time, which many mounts do not update.
    let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
    Some(())
}

/// Creates the root and its control files, and sweeps if that is due. May block on the disk.
pub(crate) fn maintain(root: &Path) -> io::Result<()> {
    let _owner = AsOwner::of(root);
    create_private_dir(root)?;
    for control in [MISS_PERIOD, SWEEP_INTERVAL, MAX_UNUSED_AGE] {
        control.create_if_absent(root);
    }
    sweep::sweep_if_due(root)
}

/// Opens for reading, and refuses a FIFO or device instead of blocking on it.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    Ok(file)
}

fn read_number(path: &Path) -> Option<u64> {
    let text = io::read_to_string(open_regular(path).ok()?.take(64)).ok()?;
    text.trim().parse().ok()
}

fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}
