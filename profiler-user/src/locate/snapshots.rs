//! Keeps copies of the user's sources from the moment when their program is first sampled.
//!
//! People go on editing during a long recording, and costs belong beside the text that was
//! compiled.

use super::lock;
use crate::files;
use lineheat_model::limits::SOURCE_BYTES;
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    fs::{self, Metadata},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

/// The memory that all snapshots together may take.
const MAX_BYTES: u64 = 64 << 20;

/// A source file as it was at one moment.
#[derive(Clone)]
pub struct SourceText {
    pub bytes: Vec<u8>,
    pub metadata: Metadata,
}

impl SourceText {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = files::open_regular(path)?;
        let bytes = files::read_limited(&file, SOURCE_BYTES)?;
        Ok(Self {
            bytes,
            metadata: file.metadata()?,
        })
    }
}

#[derive(Default)]
pub struct Snapshots(Mutex<SnapshotTable>);

#[derive(Default)]
struct SnapshotTable {
    texts: FxHashMap<SnapshotKey, SourceText>,
    total_bytes: u64,
}

/// The module is part of the key, since a command may build a program twice from different texts.
#[derive(PartialEq, Eq, Hash)]
struct SnapshotKey {
    module_id: String,
    path: PathBuf,
}

impl SnapshotKey {
    fn new(module_id: &str, path: &Path) -> Self {
        Self {
            module_id: module_id.to_owned(),
            path: path.to_owned(),
        }
    }
}

impl Snapshots {
    /// Reads each of the files that has no snapshot for this module yet, as far as memory allows.
    pub fn take(&self, module_id: &str, paths: Vec<PathBuf>) {
        let mut files = Vec::new();
        for path in paths {
            if let Ok(metadata) = fs::metadata(&path) {
                files.push((path, metadata));
            }
        }
        // The files that were edited last are the likeliest to be edited again, so they go first.
        files.sort_by_key(|(_, metadata)| Reverse(metadata.modified().ok()));
        for (path, metadata) in files {
            let key = SnapshotKey::new(module_id, &path);
            let mut table = lock(&self.0);
            if table.total_bytes + metadata.len() > MAX_BYTES || table.texts.contains_key(&key) {
                continue;
            }
            if let Ok(text) = SourceText::read(&path) {
                table.total_bytes += text.bytes.len() as u64;
                table.texts.insert(key, text);
            }
        }
    }

    pub fn get(&self, module_id: &str, path: &Path) -> Option<SourceText> {
        let key = SnapshotKey::new(module_id, path);
        lock(&self.0).texts.get(&key).cloned()
    }
}
