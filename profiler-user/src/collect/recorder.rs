//! Turns hits in mapped code into a recording.

use crate::{
    elf::FileOffset,
    process::Code,
    profile::{Builder, Id, LocationId, Module, ModuleId, Profile, StackId, Table},
    recording::{Binary, Recording},
};

pub struct Recorder {
    pub builder: Builder,
    pub binaries: Table<ModuleId, Binary>,
    /// How many modules `new_modules` has given.
    announced: usize,
}

impl Recorder {
    /// `profile` has its metrics and nothing else yet.
    pub fn new(profile: Profile) -> Self {
        Self { builder: Builder::new(profile), binaries: Table::default(), announced: 0 }
    }

    /// Copies of one build share a module.
    pub fn module(&mut self, code: &Code) -> ModuleId {
        if let Some(id) = code.module.get() {
            return id;
        }
        let (module, binary) = code.describe();
        let id = self.add_module(&module, binary);
        code.module.set(Some(id));
        id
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

    pub fn finish(self) -> Recording {
        Recording { profile: self.builder.finish(), binaries: self.binaries }
    }
}
