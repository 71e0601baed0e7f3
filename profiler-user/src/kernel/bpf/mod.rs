//! lineheat's BPF objects, with their programs and maps.
//!
//! An [`Object`] only holds descriptors, which it asks the privileged helper for. The helper's side
//! is in `loader`, `program` and `syscall`.

mod heartbeat;
mod loader;
mod map;
mod program;
mod ring;
mod syscall;
mod uprobe_multi;

pub use heartbeat::Heartbeat;
pub use loader::ObjectName;
pub(super) use loader::{create_maps, flush_logs};
pub use map::{Map, PerCpuCounter};
pub(super) use program::load_program;
pub use ring::Ring;
pub(super) use syscall::{link_to_event, link_to_tracepoint};
pub(super) use uprobe_multi::MultiLink;
pub use uprobe_multi::MultiSupport;

use crate::kernel::privileged::Request;
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, PoisonError},
};

/// A loaded object. Nothing is pinned, so the kernel removes all of it when
/// lineheat ends, however it ends.
pub struct Object {
    name: ObjectName,
    maps: Vec<(String, OwnedFd)>,
    /// The loaded programs, cached so that the kernel verifies each only once.
    programs: Mutex<FxHashMap<ProgramKey, Arc<OwnedFd>>>,
    links: Vec<OwnedFd>,
}

/// A program must be loaded once for each attach type that it is used with.
#[derive(PartialEq, Eq, Hash)]
struct ProgramKey {
    name: String,
    attach_type: u32,
}

impl Drop for Object {
    fn drop(&mut self) {
        // The links are closed newest first. Detaching the older of two programs on a tracepoint
        // makes the kernel wait about 60 ms for an RCU grace period.
        self.links.reverse();
    }
}

impl Object {
    /// Creates the object's maps. `sizes` overrides the number of entries of some maps.
    pub fn load(name: ObjectName, sizes: &[(&str, u32)]) -> io::Result<Self> {
        let sizes = sizes
            .iter()
            .map(|&(map, size)| (map.to_owned(), size))
            .collect();
        let request = Request::CreateMaps {
            object: name,
            sizes,
        };
        let (names, maps) = request.call::<Vec<String>>(&[])?;
        Ok(Self {
            name,
            maps: names.into_iter().zip(maps).collect(),
            programs: Mutex::default(),
            links: Vec::new(),
        })
    }

    /// Returns the named program, loaded against this object's maps. `attach_type` is 0, except for
    /// a `uprobe_multi` link.
    pub fn program(&self, name: &str, attach_type: u32) -> io::Result<Arc<OwnedFd>> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let key = ProgramKey {
            name: name.to_owned(),
            attach_type,
        };
        if let Some(program) = programs.get(&key) {
            return Ok(Arc::clone(program));
        }
        let program = Arc::new(self.load_program(name, attach_type, 0)?);
        programs.insert(key, Arc::clone(&program));
        Ok(program)
    }

    fn load_program(&self, name: &str, attach_type: u32, target_type: u32) -> io::Result<OwnedFd> {
        let request = Request::LoadProgram {
            object: self.name,
            program: name.to_owned(),
            attach_type,
            target_type,
            maps: self.maps.iter().map(|(name, _)| name.clone()).collect(),
        };
        let maps: Vec<BorrowedFd> = self.maps.iter().map(|(_, map)| map.as_fd()).collect();
        request.open(&maps)
    }

    /// Like [`Self::attach_to_tracepoint`], for a program that gets typed arguments. `tracepoint`
    /// is an id in the kernel's BTF.
    pub fn attach_to_typed_tracepoint(&mut self, program: &str, tracepoint: u32) -> io::Result<()> {
        const TRACE_RAW_TP: u32 = 23;
        let program = self.load_program(program, TRACE_RAW_TP, tracepoint)?;
        let request = Request::AttachToTracepoint { name: None };
        self.links.push(request.open(&[program.as_fd()])?);
        Ok(())
    }

    /// Runs the program at a raw tracepoint for as long as this object lives.
    pub fn attach_to_tracepoint(&mut self, program: &str, tracepoint: &str) -> io::Result<()> {
        let program = self.program(program, 0)?;
        let request = Request::AttachToTracepoint {
            name: Some(tracepoint.to_owned()),
        };
        self.links.push(request.open(&[program.as_fd()])?);
        Ok(())
    }

    /// Runs the program at each overflow of `event` for as long as the returned link is open.
    pub fn attach_to_event(
        &self,
        program: &str,
        event: BorrowedFd,
        cookie: u64,
    ) -> io::Result<OwnedFd> {
        let program = self.program(program, 0)?;
        Request::AttachToEvent { cookie }.open(&[program.as_fd(), event])
    }

    pub fn map_descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let found = self.maps.iter().find(|(known, _)| known == name);
        found
            .map(|(_, map)| map.as_fd())
            .with_context(|| format!("no BPF map is named {name}"))
    }

    pub fn map<K, V>(&self, name: &str) -> Result<Map<K, V>> {
        Map::of(self.map_descriptor(name)?)
            .with_context(|| format!("cannot use the BPF map {name}"))
    }

    pub fn counter(&self, name: &str) -> Result<PerCpuCounter> {
        PerCpuCounter::of(self.map_descriptor(name)?)
            .with_context(|| format!("cannot use the BPF map {name}"))
    }

    /// Shows what the programs have logged, under `-vv`.
    pub fn flush_log(&self) {
        if log::log_enabled!(log::Level::Debug) {
            let _ = Request::FlushBpfLog.call::<()>(&[]);
        }
    }
}
