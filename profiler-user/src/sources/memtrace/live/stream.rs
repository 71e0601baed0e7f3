//! The one stream of events that all traced processes add to. It gives spaces, modules, regions and
//! paths their numbers.

use crate::{
    elf::RuntimeAddr,
    process::Mapping,
    sources::memtrace::{
        event::{Event, Region, Sink, Step},
        window::PARTIAL_PATH,
    },
    stacks::Recorder,
};
use lineheat_model::profile::{Id, ModuleId};
use rustc_hash::FxHashMap;

pub struct Stream {
    pub sinks: super::Sinks,
    /// The error after which the sinks get no more events.
    pub failure: Option<anyhow::Error>,
    spaces: usize,
    /// The number of modules that the sinks have been told of.
    modules: usize,
    regions: FxHashMap<Region, u32>,
    last_path: usize,
    /// The path numbers of processes that have ended. They are reused, so that the sinks' tables
    /// stay small.
    pub free_paths: Vec<usize>,
    /// The instructions so far of each thread. The key is the pid and the tid, since a thread's
    /// count goes on across exec.
    pub icounts: FxHashMap<(u32, u32), u64>,
    /// The instructions so far of all threads.
    pub instructions: u64,
}

impl Stream {
    pub fn new(sinks: super::Sinks) -> Self {
        Self {
            sinks,
            failure: None,
            spaces: 0,
            modules: 0,
            regions: FxHashMap::default(),
            last_path: PARTIAL_PATH,
            free_paths: Vec::new(),
            icounts: FxHashMap::default(),
            instructions: 0,
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.failure.is_none() && self.sinks.wants_more()
    }

    pub fn emit(&mut self, event: &Event) {
        if self.is_wanted() {
            self.failure = self.sinks.accept(event).err();
        }
    }

    pub fn flush(&mut self) {
        if self.is_wanted() {
            self.failure = self.sinks.flush().err();
        }
    }

    pub fn add_space(&mut self, pid: u32, program: &str) -> usize {
        self.emit(&Event::Space { pid, program });
        self.spaces += 1;
        self.spaces - 1
    }

    pub fn add_path(&mut self, steps: &[Step]) -> usize {
        let number = match self.free_paths.pop() {
            Some(number) => number,
            None => {
                self.last_path += 1;
                self.last_path
            }
        };
        self.emit(&Event::Path(number, steps));
        number
    }

    /// Returns the number of the region that holds `pc`, and emits the region if it is new.
    pub fn region_of(&mut self, mapping: &Mapping, pc: u64, recorder: &mut Recorder) -> u32 {
        let offset = mapping.offset_of(RuntimeAddr(pc));
        let address = mapping
            .code
            .elf()
            .and_then(|elf| elf.segments.address_of(offset));
        let region = Region::new(self.module_of(mapping, recorder), pc, offset, address);
        let next = self.regions.len() as u32;
        let number = *self.regions.entry(region).or_insert(next);
        if number == next {
            self.emit(&Event::Region(region));
        }
        number
    }

    fn module_of(&mut self, Mapping { code, .. }: &Mapping, recorder: &mut Recorder) -> ModuleId {
        let id = recorder.module(code);
        if id.index() == self.modules {
            self.modules += 1;
            recorder.await_ids();
            self.emit(&Event::Module(
                &recorder.builder.profile.modules[id],
                &recorder.binaries[id],
            ));
        }
        id
    }
}
