//! lineheat's BPF objects, and their programs and maps.
//!
//! An [`Object`] only holds descriptors. `loader`, `program` and `syscall` make them, with privilege.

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
    /// By name and attach type, so that each is verified once.
    programs: Mutex<FxHashMap<(String, u32), Arc<OwnedFd>>>,
    links: Vec<OwnedFd>,
}

impl Drop for Object {
    fn drop(&mut self) {
        // To detach the earlier of a tracepoint's two programs, the kernel waits some 60 ms for a grace period.
        self.links.reverse();
    }
}

impl Object {
    /// Creates the object's maps, those in `sizes` with that many entries.
    pub fn load(name: ObjectName, sizes: &[(&str, u32)]) -> io::Result<Self> {
        let sizes = sizes
            .iter()
            .map(|&(map, size)| (map.to_owned(), size))
            .collect();
        let (names, maps) = Request::CreateMaps {
            object: name,
            sizes,
        }
        .call::<Vec<String>>(&[])?;
        Ok(Self {
            name,
            maps: names.into_iter().zip(maps).collect(),
            programs: Mutex::default(),
            links: Vec::new(),
        })
    }

    /// The named program, bound to this object's maps. `attach_type` is 0 but for `uprobe_multi`.
    pub fn program(&self, name: &str, attach_type: u32) -> io::Result<Arc<OwnedFd>> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (name.to_owned(), attach_type);
        if let Some(program) = programs.get(&key) {
            return Ok(Arc::clone(program));
        }
        let program = self.load_program(name, attach_type, 0)?;
        Ok(Arc::clone(programs.entry(key).or_insert(Arc::new(program))))
    }

    fn load_program(&self, name: &str, attach_type: u32, target_type: u32) -> io::Result<OwnedFd> {
        let (maps, given): (Vec<String>, Vec<BorrowedFd>) = self
            .maps
            .iter()
            .map(|(name, map)| (name.clone(), map.as_fd()))
            .unzip();
        Request::LoadProgram {
            object: self.name,
            program: name.to_owned(),
            attach_type,
            target_type,
            maps,
        }
        .open(&given)
    }

    /// As `attach_to_tracepoint`, for a program that gets typed arguments. `tracepoint` is an id in the kernel's BTF.
    pub fn attach_to_typed_tracepoint(&mut self, program: &str, tracepoint: u32) -> io::Result<()> {
        const TRACE_RAW_TP: u32 = 23;
        let program = self.load_program(program, TRACE_RAW_TP, tracepoint)?;
        self.links
            .push(Request::AttachToTracepoint { name: None }.open(&[program.as_fd()])?);
        Ok(())
    }

    /// Runs the program at a raw tracepoint for as long as this object lives.
    pub fn attach_to_tracepoint(&mut self, program: &str, tracepoint: &str) -> io::Result<()> {
        let program = self.program(program, 0)?;
        self.links.push(
            Request::AttachToTracepoint {
                name: Some(tracepoint.to_owned()),
            }
            .open(&[program.as_fd()])?,
        );
        Ok(())
    }

    /// Runs the program at each overflow of `event` for as long as the returned link is open.
    pub fn attach_to_event(
        &self,
        program: &str,
        event: BorrowedFd,
        cookie: u64,
    ) -> io::Result<OwnedFd> {
        Request::AttachToEvent { cookie }.open(&[self.program(program, 0)?.as_fd(), event])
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
