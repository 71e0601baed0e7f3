//! Tells the BPF sampler which programs are Go's, so that it can copy all stacks of their threads.
//! `profiler-ebpf/src/sampler/go_threads.rs` is the other side.

use crate::{
    elf::ElfFile,
    kernel::{
        bpf::{Map, Object},
        btf::Btf,
    },
    process::{CodeId, Processes},
    runtimes::go::threads,
};
use anyhow::Result;
use lineheat_records::go_threads::{GoLayout, KeyOffsets, MAX_PROGRAMS, ProgramKey};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct GoPrograms {
    layouts: Map<ProgramKey, GoLayout>,
    key_offsets: KeyOffsets,
    key_offsets_map: Map<u32, KeyOffsets>,
    /// The keys in `layouts`. A program stays there after its processes have ended, so that its next
    /// run has whole stacks from the first sample on.
    registered: FxHashSet<ProgramKey>,
    /// The open files that have been looked at, each with its key if it is a Go program.
    examined: FxHashMap<CodeId, Option<ProgramKey>>,
}

impl GoPrograms {
    pub fn new(object: &Object, btf: &Btf) -> Result<Self> {
        let key_offsets = KeyOffsets {
            start_code: btf.bit_offset("mm_struct.start_code")? / 8,
            end_code: btf.bit_offset("mm_struct.end_code")? / 8,
            end_data: btf.bit_offset("mm_struct.end_data")? / 8,
        };
        Ok(Self {
            layouts: object.map("GO_LAYOUTS")?,
            key_offsets,
            key_offsets_map: object.map("GO_KEY_OFFSETS")?,
            registered: FxHashSet::default(),
            examined: FxHashMap::default(),
        })
    }

    /// Registers the Go programs among the files that have been opened since the last call.
    pub fn register_mapped(&mut self, processes: &Processes) {
        for code in processes.all_code() {
            if !self.examined.contains_key(&code.id)
                && let Some(elf) = code.elf()
            {
                let key = self.register(elf);
                self.examined.insert(code.id, key);
            }
        }
    }

    /// Returns the program's key if it is now registered. If it is not, its stacks are copied like
    /// any other program's, and are marked as truncated where they switch.
    pub fn register(&mut self, program: &ElfFile) -> Option<ProgramKey> {
        if !program.is_go() {
            return None;
        }
        let key = threads::program_key(program)?;
        if !self.registered.contains(&key) {
            self.layouts.insert(&key, &threads::layout(program)?).ok()?;
            self.registered.insert(key);
            self.key_offsets_map.insert(&0, &self.key_offsets).ok()?;
        }
        Some(key)
    }

    /// Forgets the files that have been closed. Their layouts are dropped once the map is half full.
    pub fn tidy(&mut self, processes: &Processes) {
        let open: FxHashSet<CodeId> = processes.all_code().map(|code| code.id).collect();
        self.examined.retain(|code, _| open.contains(code));
        if self.registered.len() < MAX_PROGRAMS as usize / 2 {
            return;
        }
        let in_use: FxHashSet<&ProgramKey> = self.examined.values().flatten().collect();
        for key in self.registered.extract_if(|key| !in_use.contains(key)) {
            // A layout that stays behind only takes up room.
            let _ = self.layouts.remove(&key);
        }
    }
}
