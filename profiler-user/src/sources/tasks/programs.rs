//! Finds out which runtime a program has, once for each file.

use crate::{
    elf::ElfFile,
    locate::Finder,
    process::Code,
    recording::Binary,
    runtimes::{Recognition, Runtime, go, tokio},
    sources::times,
};
use lineheat_model::profile::Module;
use rustc_hash::FxHashMap;
use std::{
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
    time::SystemTime,
};

/// The programs that no process runs any more are forgotten once this many files are known, since they keep their files open.
const MAX_KNOWN_FILES: usize = 256;

/// A program whose runtime is understood.
pub struct Program {
    pub file: Arc<ElfFile>,
    pub runtime: Arc<dyn Runtime>,
}

#[derive(Clone)]
pub enum Answer {
    /// Another thread is still reading the program's debuginfo.
    Pending,
    NoRuntime,
    /// The text gives the cause and the remedy.
    NotUnderstood(String),
    Runtime(Arc<Program>),
}

/// Probes belong to an inode, so a copy of a program counts as another one. The time tells a file from a later one that
/// got the same inode.
#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    device_and_inode: (u64, u64),
    modified: Option<SystemTime>,
}

enum Reading {
    Going(JoinHandle<Answer>),
    Done(Answer),
}

pub struct Programs {
    finder: Arc<Finder>,
    known: FxHashMap<FileKey, Reading>,
}

impl Programs {
    pub fn new(finder: &Arc<Finder>) -> Self {
        Self {
            finder: Arc::clone(finder),
            known: FxHashMap::default(),
        }
    }

    /// Reads the program at `path` before any process runs it. Returns `None` unless its runtime is understood.
    pub fn read_file(&mut self, path: &Path) -> Option<Arc<Program>> {
        let (module, binary) = times::open(path, "").ok()?;
        match self.answer(module, binary, true) {
            Answer::Runtime(program) => Some(program),
            _ => None,
        }
    }

    /// Says which runtime the program in `code` has. The answer is never pending if `may_wait`.
    pub fn judge(&mut self, code: &Code, may_wait: bool) -> Answer {
        let (module, binary) = code.describe();
        self.answer(module, binary, may_wait)
    }

    fn answer(&mut self, module: Module, binary: Binary, may_wait: bool) -> Answer {
        let Some(file) = binary.elf.clone() else {
            return Answer::NoRuntime;
        };
        let Some(mapped) = file.mapped() else {
            return Answer::NoRuntime;
        };
        let key = FileKey {
            device_and_inode: mapped.device_and_inode(),
            modified: file.modified(),
        };
        let reading = match self.known.remove(&key) {
            Some(reading) => reading,
            None => self.start_reading(file, module, binary),
        };
        let answer = match reading {
            Reading::Going(thread) if !may_wait && !thread.is_finished() => {
                self.known.insert(key, Reading::Going(thread));
                return Answer::Pending;
            }
            Reading::Going(thread) => thread.join().unwrap_or(Answer::NoRuntime),
            Reading::Done(answer) => answer,
        };
        if self.known.len() >= MAX_KNOWN_FILES {
            self.known.retain(|_, reading| match reading {
                Reading::Going(_) => true,
                Reading::Done(Answer::Runtime(program)) => Arc::strong_count(program) > 1,
                Reading::Done(_) => false,
            });
        }
        self.known.insert(key, Reading::Done(answer.clone()));
        answer
    }

    /// Go's tables are read in milliseconds. tokio needs the debuginfo, which takes too long for the loop that reads the rings.
    fn start_reading(&self, file: Arc<ElfFile>, module: Module, binary: Binary) -> Reading {
        let answer = answer_of(go::recognise(&file), &file);
        if !matches!(answer, Answer::NoRuntime) || !tokio::is_in(&file) {
            return Reading::Done(answer);
        }
        let finder = Arc::clone(&self.finder);
        let read = move || {
            let files = finder.debug_files(&module, &binary);
            answer_of(tokio::recognise(&files), &file)
        };
        match thread::Builder::new()
            .name("runtime".to_owned())
            .spawn(read)
        {
            Ok(thread) => Reading::Going(thread),
            Err(error) => Reading::Done(Answer::NotUnderstood(format!(
                "no thread could be started to read its debuginfo: {error}"
            ))),
        }
    }
}

fn answer_of(recognition: Recognition, file: &Arc<ElfFile>) -> Answer {
    match recognition {
        Recognition::Absent => Answer::NoRuntime,
        Recognition::NotUnderstood(why) => Answer::NotUnderstood(why),
        Recognition::Understood(runtime) => Answer::Runtime(Arc::new(Program {
            file: Arc::clone(file),
            runtime,
        })),
    }
}
