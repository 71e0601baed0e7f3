//! The profile that is being recorded, together with the open files behind its modules.

use crate::{
    elf::{self, FileOffset, MappedFile},
    process::Code,
    recording::{Binary, Recording},
};
use lineheat_analysis::derive::Sinks;
use lineheat_model::{
    event::Event,
    profile::{Builder, Frame, Id, LocationId, Module, ModuleId, Profile, StackId, Table},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::VecDeque,
    sync::Arc,
    thread::{self, JoinHandle},
};

/// A larger file is hashed on another thread, so that the rings do not overflow in the meantime.
const MAX_BYTES_HASHED_IN_PLACE: usize = 4 << 20;
/// Copies of files that no process uses any more are kept until they take more memory than this.
const MAX_KEPT_COPY_BYTES: usize = 128 << 20;

pub struct Recorder {
    pub builder: Builder,
    /// Derives the profile's values from the events.
    pub sinks: Sinks,
    /// The events that a source has to pass on to the sinks itself. It is `None` while they go there directly.
    diverted: Option<VecDeque<Event>>,
    /// When counting started, in nanoseconds on the source's clock. It is 0 until then.
    pub start: u64,
    pub binaries: Table<ModuleId, Binary>,
    /// How many modules `new_modules` has returned.
    announced_modules: usize,
    /// The modules without a build-id whose files are still being hashed, to give them an id.
    hashing: Vec<(ModuleId, JoinHandle<String>)>,
    /// The sizes of the files that were hashed. A file of any other size is no copy of those.
    hashed_sizes: FxHashSet<usize>,
    /// The modules whose files were released to save memory, and that have not been hit since.
    retired: FxHashSet<ModuleId>,
}

/// A module whose file is being released, so its addresses have to be resolved now.
pub struct RetiredModule {
    pub module: Module,
    pub binary: Binary,
    /// The ELF addresses that were hit, in order.
    pub addresses: Vec<u64>,
}

impl Recorder {
    /// Returns a recorder that fills `profile`, which has its metrics and nothing else yet.
    pub fn new(profile: Profile) -> Self {
        let sinks = Sinks::for_profile(&profile);
        Self {
            sinks,
            ..Self::without_sinks(profile)
        }
    }

    /// Returns a recorder for a source that has sums and no events, and adds them to the builder.
    pub fn without_sinks(profile: Profile) -> Self {
        Self {
            builder: Builder::new(profile),
            sinks: Sinks::default(),
            diverted: None,
            start: 0,
            binaries: Table::default(),
            announced_modules: 0,
            hashing: Vec::new(),
            hashed_sizes: FxHashSet::default(),
            retired: FxHashSet::default(),
        }
    }

    /// Hands an event to every sink, unless events are diverted.
    pub fn emit(&mut self, event: &Event) {
        match &mut self.diverted {
            Some(diverted) => diverted.push_back(*event),
            None => self.sinks.accept(event, &mut self.builder),
        }
    }

    /// Keeps all further events for [`next_diverted`](Self::next_diverted), so that they can be changed on their way to the
    /// sinks.
    pub fn divert_events(&mut self) {
        self.diverted.get_or_insert_default();
    }

    pub fn next_diverted(&mut self) -> Option<Event> {
        self.diverted.as_mut()?.pop_front()
    }

    /// Converts a moment on the source's clock to nanoseconds since the start of the run.
    pub fn since_start(&self, time: u64) -> u64 {
        time.saturating_sub(self.start)
    }

    /// Returns the module of some code, and adds it at the first call. Copies of one build share a
    /// module.
    pub fn module(&mut self, code: &Code) -> ModuleId {
        if let Some(id) = code.module.get() {
            if self.retired.contains(&id) {
                let (_, binary) = code.describe();
                self.replace_lost_file(id, binary);
            }
            return id;
        }
        let (mut module, binary) = code.describe();
        let hasher = self.identify_by_contents(code, &mut module);
        if let Some(file) = &binary.elf
            && let Some(known) = self.builder.known_module(&module.id)
            && let Some(known_file) = &self.binaries[known].elf
            && !known_file.segments.agrees_with(&file.segments)
        {
            // A linker that is given a fixed `--build-id` puts one id on files that differ. The first
            // of them may be closed by now, and so be known only here.
            module.id = elf::content_hash(file.bytes());
            module.has_build_id = false;
        }
        let id = self.add_module(&module, binary);
        self.hashing.extend(hasher.map(|thread| (id, thread)));
        code.module.set(Some(id));
        id
    }

    /// Gives a module that has no build-id the hash of its file as its id. If that would take long,
    /// it returns the thread that does the hashing instead.
    fn identify_by_contents(
        &mut self,
        code: &Code,
        module: &mut Module,
    ) -> Option<JoinHandle<String>> {
        let file = Arc::clone(code.file_to_hash()?);
        let size = file.bytes().len();
        let hash = move || elf::content_hash(file.bytes());
        let is_new_size = self.hashed_sizes.insert(size);
        if size > MAX_BYTES_HASHED_IN_PLACE {
            let builder = thread::Builder::new().name("hash".to_owned());
            if is_new_size && let Ok(thread) = builder.spawn(hash.clone()) {
                return Some(thread);
            }
            // The file may be a copy of one that is being hashed, and only that hash can tell.
            self.await_ids();
        }
        module.id = hash();
        None
    }

    /// Waits for the hashing threads, so that every module has its final id.
    pub fn await_ids(&mut self) {
        for (module, thread) in self.hashing.drain(..) {
            if let Ok(id) = thread.join() {
                self.builder.rename_module(module, id);
            }
        }
    }

    pub fn add_module(&mut self, module: &Module, binary: Binary) -> ModuleId {
        let id = self.builder.module(module);
        if self.binaries.holds(id) {
            self.replace_lost_file(id, binary);
        } else {
            self.binaries.push(binary);
        }
        id
    }

    /// Returns the only location of a module that has no file, such as `[kernel]` or `[unknown]`.
    pub fn placeholder_location(&mut self, name: &str) -> LocationId {
        let module = Module::new(elf::content_hash(name.as_bytes()), false, name.into());
        let module = self.add_module(&module, Binary::default());
        self.builder
            .location_of_frames(module, vec![Frame::default()])
    }

    /// Takes another file of the same build, if the module's own was released or overwritten.
    fn replace_lost_file(&mut self, id: ModuleId, binary: Binary) {
        let is_intact =
            |binary: &Binary| binary.elf.as_ref().is_some_and(|elf| !elf.was_rewritten());
        if is_intact(&binary) && (self.retired.remove(&id) || !is_intact(&self.binaries[id])) {
            self.binaries[id] = binary;
        }
    }

    /// Releases the in-memory copies of files that no process uses, if copies take much memory.
    pub fn retire_unused_copies(&mut self) -> Vec<RetiredModule> {
        if MappedFile::copied_bytes() <= MAX_KEPT_COPY_BYTES {
            return Vec::new();
        }
        let is_unused_copy = |file: &MappedFile| file.is_unused() && file.is_copy();
        let mut addresses_by_module: FxHashMap<ModuleId, Vec<u64>> = FxHashMap::default();
        for (id, binary) in self.binaries.entries() {
            let mut files = binary.elf.iter().flat_map(|elf| elf.mapped());
            if !self.retired.contains(&id) && files.any(is_unused_copy) {
                addresses_by_module.insert(id, Vec::new());
            }
        }
        if addresses_by_module.is_empty() {
            return Vec::new();
        }
        self.await_ids();
        for location in self.builder.profile.locations.iter() {
            if let Some(addresses) = addresses_by_module.get_mut(&location.module) {
                addresses.extend(location.address.map(|address| address.0));
            }
        }
        let mut retired = Vec::new();
        for (id, mut addresses) in addresses_by_module {
            // A memory trace adds its locations only at the end, so its files have to stay.
            if addresses.is_empty() {
                continue;
            }
            addresses.sort_unstable();
            addresses.dedup();
            let binary = self.binaries[id].clone();
            let headers_only = binary.elf.as_ref().map(|elf| elf.without_contents());
            self.binaries[id].elf = headers_only.map(Arc::new);
            self.retired.insert(id);
            retired.push(RetiredModule {
                module: self.builder.profile.modules[id].clone(),
                binary,
                addresses,
            });
        }
        retired
    }

    /// Returns the modules that have a file, and were first hit since the last call.
    pub fn new_modules(&mut self) -> impl Iterator<Item = (&Module, &Binary)> {
        let new = self.announced_modules..self.binaries.len();
        self.announced_modules = new.end;
        new.map(ModuleId::new)
            .map(|id| (&self.builder.profile.modules[id], &self.binaries[id]))
            .filter(|(_, binary)| binary.elf.is_some())
    }

    /// Returns the stack of these locations, or `None` if there are none.
    pub fn stack(&mut self, innermost_first: &[LocationId]) -> Option<StackId> {
        let mut stack = None;
        for &location in innermost_first.iter().rev() {
            stack = Some(self.builder.stack(stack, location));
        }
        stack
    }

    pub fn location(&mut self, code: &Code, offset: FileOffset) -> LocationId {
        let module = self.module(code);
        let address = code.elf().and_then(|elf| elf.segments.address_of(offset));
        self.builder.location(module, offset, address)
    }

    /// Completes the profile. Its run must have its elapsed time and its ending by now.
    pub fn finish(mut self) -> Recording {
        self.await_ids();
        self.sinks.finish(&mut self.builder);
        Recording {
            profile: self.builder.finish(),
            binaries: self.binaries,
        }
    }
}
