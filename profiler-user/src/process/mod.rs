//! The target's processes: launching them, attaching to them, and knowing what code they have where.
//!
//! [`Processes`] is driven by [`Change`]s from any source, and gets files from a [`Host`]. Only
//! `live` and `procfs` know that the processes may be running on this machine.

mod code;
mod launch;
pub mod live;
mod mappings;
mod processes;
pub mod procfs;
mod selection;
mod sideband;
mod target;

pub use code::{Code, CodeId};
pub use launch::{Command, find_program, in_path};
pub use mappings::{Mapping, Mappings};
pub use processes::Processes;
pub use sideband::Sideband;
pub use target::{Running, Target};

use crate::{
    elf::{FileOffset, RuntimeAddr},
    recording::Binary,
};
use std::ops::Range;

/// The machine that the processes run on, or ran on.
pub trait Host {
    /// What lies behind `code`, which `task` has mapped at `addresses`. After `None` it may be asked again.
    fn open(&mut self, code: &Code, task: Task, addresses: &Range<RuntimeAddr>) -> Option<Binary>;

    /// What is known of the code that the task's process generates.
    fn generated_code(&mut self, task: Task) -> Binary;

    /// For a thread whose name no change has told.
    fn thread_name(&self, tid: u32) -> String;
}

/// A thread, as lineheat's PID namespace numbers it. Both are 0 for one outside that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

pub enum Change<'a> {
    Fork { child: Task, parent: Task },
    Exec(Task, &'a [u8]),
    Rename(Task, &'a [u8]),
    Map(Task, MappingRecord<'a>),
    Exit(Task),
}

pub struct MappingRecord<'a> {
    pub addresses: Range<RuntimeAddr>,
    pub offset: FileOffset,
    pub identity: FileIdentity,
    pub path: &'a [u8],
}

/// How the kernel tells a mapped file from another at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId(Vec<u8>),
    Inode { number: u64, generation: u64 },
}
