//! Turns hits in mapped code into a recording.

use crate::{
    collect::OnHit,
    elf::FileOffset,
    process::Code,
    profile::{Builder, LocationId, ModuleId, Profile, Table},
    recording::{Binary, Recording},
};
use rustc_hash::FxHashMap;

pub struct Recorder {
    pub builder: Builder,
    binaries: Table<ModuleId, Binary>,
    modules: FxHashMap<String, ModuleId>,
    on_hit: OnHit,
}

impl Recorder {
    /// `profile` has its metrics and nothing else yet.
    pub fn new(profile: Profile, on_hit: OnHit) -> Self {
        Self { builder: Builder::new(profile), binaries: Table::default(), modules: FxHashMap::default(), on_hit }
    }

    /// Copies of one build share a module.
    pub fn module(&mut self, code: &Code) -> ModuleId {
        if let Some(id) = code.module.get() {
            return id;
        }
        let (module, binary) = code.describe();
        let id = *self.modules.entry(module.id.clone()).or_insert_with(|| {
            if binary.elf.is_some() {
                (self.on_hit)(&module, &binary);
            }
            self.binaries.push(binary);
            self.builder.profile.modules.push(module)
        });
        code.module.set(Some(id));
        id
    }

    pub fn location(&mut self, code: &Code, offset: FileOffset) -> LocationId {
        let module = self.module(code);
        self.builder.location(module, offset, code.elf().and_then(|elf| elf.segments.address_of(offset)))
    }

    pub fn finish(self) -> Recording {
        Recording { profile: self.builder.profile, binaries: self.binaries }
    }
}
