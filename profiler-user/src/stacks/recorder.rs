//! Turns hits in mapped code into a recording.

use crate::{
    elf::{self, FileOffset, Mapped},
    process::Code,
    recording::{Binary, Recording},
};
use lineheat_model::profile::{
    Builder, Frame, Id, LocationId, Module, ModuleId, Profile, StackId, Table,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    sync::Arc,
    thread::{self, JoinHandle},
};

/// Hashing a larger file would hold up the reading of the rings until they overflow.
const HASHED_AT_ONCE_BYTES: usize = 4 << 20;
/// While copies of files take less memory than this, they are kept until the end.
const KEPT_COPIES_BYTES: usize = 128 << 20;

pub struct Recorder {
    pub builder: Builder,
    pub binaries: Table<ModuleId, Binary>,
    /// How many modules `new_modules` has given.
    announced: usize,
    /// The modules whose files are still being hashed.
    hashing: Vec<(ModuleId, JoinHandle<String>)>,
    /// Only a file of one of these sizes can be a copy of one that was hashed.
    hashed_sizes: FxHashSet<usize>,
    /// The modules whose files were given up, until they are hit again.
    retired: FxHashSet<ModuleId>,
}

impl Recorder {
    /// `profile` has its metrics and nothing else yet.
    pub fn new(profile: Profile) -> Self {
        let (binaries, hashing, hashed_sizes, retired) = Default::default();
        Self {
            builder: Builder::new(profile),
            binaries,
            announced: 0,
            hashing,
            hashed_sizes,
            retired,
        }
    }

    /// Copies of one build share a module.
    pub fn module(&mut self, code: &Code) -> ModuleId {
        if let Some(id) = code.module.get() {
            if self.retired.contains(&id) {
                self.renew(id, code.describe().1);
            }
            return id;
        }
        let (mut module, binary) = code.describe();
        let mut hashing = None;
        if let Some(file) = code.file_to_hash().map(Arc::clone) {
            let size = file.bytes().len();
            let hash = move || elf::content_hash(file.bytes());
            if self.hashed_sizes.insert(size) && size > HASHED_AT_ONCE_BYTES {
                hashing = thread::Builder::new()
                    .name("hash".to_owned())
                    .spawn(hash.clone())
                    .ok();
            } else if size > HASHED_AT_ONCE_BYTES {
                self.await_ids();
            }
            if hashing.is_none() {
                module.id = hash();
            }
        }
        // A fixed `--build-id` leaves one id on files that differ. The first may be closed by now, and known only here.
        let namesake = self.builder.known_module(&module.id);
        if let Some((known, file)) =
            namesake.and_then(|id| self.binaries[id].elf.as_ref().zip(binary.elf.as_ref()))
            && !known.segments.agrees_with(&file.segments)
        {
            module.id = elf::content_hash(file.bytes());
            module.has_build_id = false;
        }
        let id = self.add_module(&module, binary);
        self.hashing.extend(hashing.map(|thread| (id, thread)));
        code.module.set(Some(id));
        id
    }

    /// Gives every module its final id.
    pub fn await_ids(&mut self) {
        for (module, thread) in self.hashing.drain(..) {
            thread
                .join()
                .into_iter()
                .for_each(|id| self.builder.rename_module(module, id));
        }
    }

    pub fn add_module(&mut self, module: &Module, binary: Binary) -> ModuleId {
        let id = self.builder.module(module);
        if self.binaries.holds(id) {
            self.renew(id, binary);
        } else {
            self.binaries.push(binary);
        }
        id
    }

    /// The location of a module that [stands for](Module::stands_for) a reason.
    pub fn stand_in(&mut self, module: &str) -> LocationId {
        let module = Module::new(elf::content_hash(module.as_bytes()), false, module.into());
        let module = self.add_module(&module, Binary::default());
        self.builder
            .location_of_frames(module, vec![Frame::default()])
    }

    /// Takes another file of the same build in place of one that is lost.
    fn renew(&mut self, id: ModuleId, binary: Binary) {
        let is_intact =
            |binary: &Binary| binary.elf.as_ref().is_some_and(|elf| !elf.was_rewritten());
        if is_intact(&binary) && (self.retired.remove(&id) || !is_intact(&self.binaries[id])) {
            self.binaries[id] = binary;
        }
    }

    /// If copies of files take much memory: the modules whose copies no process uses, each with the sorted
    /// addresses that were hit. The recorder gives up those copies, so the addresses should be resolved now.
    pub fn retire(&mut self) -> Vec<(Module, Binary, Vec<u64>)> {
        if Mapped::copied_bytes() <= KEPT_COPIES_BYTES {
            return Vec::new();
        }
        let is_spent = |file: &Mapped| file.is_unused() && file.is_copy();
        let mut addresses: FxHashMap<ModuleId, Vec<u64>> = (self.binaries.entries())
            .filter(|(id, binary)| {
                !self.retired.contains(id)
                    && binary.elf.iter().flat_map(|elf| elf.mapped()).any(is_spent)
            })
            .map(|(id, _)| (id, Vec::new()))
            .collect();
        if addresses.is_empty() {
            return Vec::new();
        }
        self.await_ids();
        let profile = &self.builder.profile;
        for location in profile.locations.iter() {
            addresses
                .entry(location.module)
                .and_modify(|hit| hit.extend(location.address.map(|address| address.0)));
        }
        // A memory trace names its addresses only at the end.
        addresses.retain(|_, hit| !hit.is_empty());
        self.retired.extend(addresses.keys());
        let describe = |(id, mut hit): (ModuleId, Vec<u64>)| {
            hit.sort_unstable();
            hit.dedup();
            let binary = self.binaries[id].clone();
            self.binaries[id].elf = binary
                .elf
                .as_ref()
                .map(|elf| Arc::new(elf.without_contents()));
            (profile.modules[id].clone(), binary, hit)
        };
        addresses.into_iter().map(describe).collect()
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
        innermost_first
            .iter()
            .rev()
            .fold(None, |caller, &location| {
                Some(self.builder.stack(caller, location))
            })
    }

    pub fn location(&mut self, code: &Code, offset: FileOffset) -> LocationId {
        let module = self.module(code);
        self.builder.location(
            module,
            offset,
            code.elf().and_then(|elf| elf.segments.address_of(offset)),
        )
    }

    pub fn finish(mut self) -> Recording {
        self.await_ids();
        Recording {
            profile: self.builder.finish(),
            binaries: self.binaries,
        }
    }
}
