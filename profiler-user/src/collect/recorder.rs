//! Turns hits in mapped code into a recording.

use crate::{
    elf::{self, FileOffset},
    process::Code,
    profile::{Builder, Id, LocationId, Module, ModuleId, Profile, StackId, Table},
    recording::{Binary, Recording},
};
use rustc_hash::FxHashSet;
use std::{
    sync::Arc,
    thread::{self, JoinHandle},
};

/// Hashing a larger file would hold up the reading of the rings until they overflow.
const HASHED_AT_ONCE_BYTES: usize = 4 << 20;

pub struct Recorder {
    pub builder: Builder,
    pub binaries: Table<ModuleId, Binary>,
    /// How many modules `new_modules` has given.
    announced: usize,
    /// The modules whose files are still being hashed.
    hashing: Vec<(ModuleId, JoinHandle<String>)>,
    /// Only a file of one of these sizes can be a copy of one that was hashed.
    hashed_sizes: FxHashSet<usize>,
}

impl Recorder {
    /// `profile` has its metrics and nothing else yet.
    pub fn new(profile: Profile) -> Self {
        let (binaries, hashing, hashed_sizes) = Default::default();
        Self { builder: Builder::new(profile), binaries, announced: 0, hashing, hashed_sizes }
    }

    /// Copies of one build share a module.
    pub fn module(&mut self, code: &Code) -> ModuleId {
        if let Some(id) = code.module.get() {
            return id;
        }
        let ((mut module, binary), mut hashing) = (code.describe(), None);
        if let Some(file) = code.file_to_hash().map(Arc::clone) {
            let size = file.bytes().len();
            let hash = move || elf::content_hash(file.bytes());
            if self.hashed_sizes.insert(size) && size > HASHED_AT_ONCE_BYTES {
                hashing = thread::Builder::new().name("hash".to_owned()).spawn(hash.clone()).ok();
            } else if size > HASHED_AT_ONCE_BYTES {
                self.await_ids();
            }
            if hashing.is_none() {
                module.id = hash();
            }
        }
        let id = self.add_module(&module, binary);
        self.hashing.extend(hashing.map(|thread| (id, thread)));
        code.module.set(Some(id));
        id
    }

    /// Gives every module its final id.
    pub fn await_ids(&mut self) {
        for (module, thread) in self.hashing.drain(..) {
            thread.join().into_iter().for_each(|id| self.builder.rename_module(module, id));
        }
    }

    pub fn add_module(&mut self, module: &Module, binary: Binary) -> ModuleId {
        let id = self.builder.module(module);
        if !self.binaries.holds(id) {
            self.binaries.push(binary);
        }
        id
    }

    /// The modules with a file that were first hit since the last call.
    pub fn new_modules(&mut self) -> impl Iterator<Item = (&Module, &Binary)> {
        let new = std::mem::replace(&mut self.announced, self.binaries.len())..self.binaries.len();
        new.map(ModuleId::new)
            .map(|id| (&self.builder.profile.modules[id], &self.binaries[id]))
            .filter(|(_, binary)| binary.elf.is_some())
    }

    /// `None` for no locations.
    pub fn stack(&mut self, innermost_first: &[LocationId]) -> Option<StackId> {
        innermost_first.iter().rev().fold(None, |caller, &location| Some(self.builder.stack(caller, location)))
    }

    pub fn location(&mut self, code: &Code, offset: FileOffset) -> LocationId {
        let module = self.module(code);
        self.builder.location(module, offset, code.elf().and_then(|elf| elf.segments.address_of(offset)))
    }

    pub fn finish(mut self) -> Recording {
        self.await_ids();
        Recording { profile: self.builder.finish(), binaries: self.binaries }
    }
}
