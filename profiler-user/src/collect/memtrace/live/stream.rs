//! The one stream of events that all processes add to, and its numbering.

use crate::{
    collect::{
        OnHit,
        memtrace::{
            event::{Event, Region, Sink, Step},
            window::CUT_PATH,
        },
    },
    elf::RuntimeAddr,
    process::Mapping,
    profile::{Id, ModuleId},
};
use rustc_hash::FxHashMap;

pub struct Stream<'a> {
    sink: &'a mut dyn Sink,
    /// Why the sink can take no more.
    pub failure: Option<anyhow::Error>,
    on_hit: OnHit,
    spaces: usize,
    modules: FxHashMap<String, ModuleId>,
    regions: FxHashMap<Region, u32>,
    last_path: usize,
    /// Those of processes that have ended, so that tables of paths stay small.
    pub free_paths: Vec<usize>,
    /// By pid and tid, since a thread's count goes on across exec.
    pub icounts: FxHashMap<(u32, u32), u64>,
    pub instructions: u64,
}

impl<'a> Stream<'a> {
    pub fn new(sink: &'a mut dyn Sink, on_hit: OnHit) -> Self {
        Self {
            sink,
            failure: None,
            on_hit,
            spaces: 0,
            modules: FxHashMap::default(),
            regions: FxHashMap::default(),
            last_path: CUT_PATH,
            free_paths: Vec::new(),
            icounts: FxHashMap::default(),
            instructions: 0,
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.failure.is_none() && self.sink.wants_more()
    }

    pub fn emit(&mut self, event: &Event) {
        if self.is_wanted() {
            self.failure = self.sink.accept(event).err();
        }
    }

    pub fn flush(&mut self) {
        if self.is_wanted() {
            self.failure = self.sink.flush().err();
        }
    }

    pub fn add_space(&mut self, pid: u32, program: &str) -> usize {
        self.emit(&Event::Space { pid, program });
        self.spaces += 1;
        self.spaces - 1
    }

    pub fn add_path(&mut self, steps: &[Step]) -> usize {
        let number = self.free_paths.pop().unwrap_or_else(|| {
            self.last_path += 1;
            self.last_path
        });
        self.emit(&Event::Path(number, steps));
        number
    }

    pub fn region_of(&mut self, mapping: &Mapping, pc: u64) -> u32 {
        let offset = mapping.offset_of(RuntimeAddr(pc));
        let address = mapping.code.elf().and_then(|elf| elf.segments.address_of(offset));
        let region = Region::new(self.module_of(mapping), pc, offset, address);
        let next = self.regions.len() as u32;
        let number = *self.regions.entry(region).or_insert(next);
        if number == next {
            self.emit(&Event::Region(region));
        }
        number
    }

    /// Copies of one build share a module.
    fn module_of(&mut self, Mapping { code, .. }: &Mapping) -> ModuleId {
        if let Some(id) = code.module.get() {
            return id;
        }
        let (module, binary) = code.describe();
        let next = ModuleId::new(self.modules.len());
        let id = *self.modules.entry(module.id.clone()).or_insert(next);
        if id == next {
            self.emit(&Event::Module(&module, &binary));
            if binary.elf.is_some() {
                (self.on_hit)(&module, &binary);
            }
        }
        code.module.set(Some(id));
        id
    }
}
