//! The control files in the cache root, which elfutils reads too. Each holds a number of seconds.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::read_number;

pub(super) struct Control {
    name: &'static str,
    default_seconds: u64,
}

/// How long a recorded miss or stall stays valid.
pub(super) const MISS_PERIOD: Control = Control {
    name: "cache_miss_s",
    default_seconds: 600,
};
/// The time between sweeps. The file's modification time is the time of the last sweep.
pub(super) const SWEEP_INTERVAL: Control = Control {
    name: "cache_clean_interval_s",
    default_seconds: 86_400,
};
/// How long an unused file stays in the cache.
pub(super) const MAX_UNUSED_AGE: Control = Control {
    name: "max_unused_age_s",
    default_seconds: 604_800,
};

impl Control {
    pub(super) fn path(&self, root: &Path) -> PathBuf {
        root.join(self.name)
    }

    pub(super) fn read(&self, root: &Path) -> Duration {
        Duration::from_secs(read_number(&self.path(root)).unwrap_or(self.default_seconds))
    }

    /// Creates the file with its default value, so that the user can see what there is to set.
    pub(super) fn create_if_absent(&self, root: &Path) {
        if let Ok(mut file) = File::create_new(self.path(root)) {
            let _ = write!(file, "{}", self.default_seconds);
        }
    }
}
