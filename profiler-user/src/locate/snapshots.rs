//! Copies of the user's sources, taken when their program is first hit. People go on editing while a long recording
//! runs, and costs belong beside the text that was compiled.

use crate::files;
use lineheat_model::limits::SOURCE_BYTES;
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    fs::{self, Metadata},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

/// The memory that all snapshots may take. The files that were edited last are taken first, since they are the
/// likeliest to be edited again.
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
pub struct Snapshots(Mutex<Taken>);

#[derive(Default)]
struct Taken {
    /// By module id and path, since a command may build a program twice from different texts.
    texts: FxHashMap<(String, PathBuf), SourceText>,
    bytes: u64,
}

impl Snapshots {
    /// A file that has a snapshot for this module keeps it.
    pub fn take(&self, module_id: &str, paths: Vec<PathBuf>) {
        let mut files = Vec::from_iter(
            paths
                .into_iter()
                .filter_map(|path| Some((fs::metadata(&path).ok()?, path))),
        );
        files.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
        for (metadata, path) in files {
            let key = (module_id.to_owned(), path);
            let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if taken.bytes + metadata.len() > MAX_BYTES || taken.texts.contains_key(&key) {
                continue;
            }
            if let Ok(text) = SourceText::read(&key.1) {
                taken.bytes += text.bytes.len() as u64;
                taken.texts.insert(key, text);
            }
        }
    }

    pub fn get(&self, module_id: &str, path: &Path) -> Option<SourceText> {
        let taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        taken
            .texts
            .get(&(module_id.to_owned(), path.to_owned()))
            .cloned()
    }
}
