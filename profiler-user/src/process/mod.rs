//! The target's processes: launching them, attaching to them, and knowing what code they have where.
//!
//! [`Processes`] is driven by [`Change`]s from any source, and gets files from a [`Host`]. Only
//! `live` and `procfs` know that the processes may be running on this machine.

mod code;
mod held;
pub mod input;
pub mod launch;
pub mod live;
mod mappings;
mod processes;
pub mod procfs;
mod quota;
mod selection;
mod sideband;
mod survivors;
mod target;
pub mod title;
mod usage;

pub use crate::kernel::changes::{Change, FileIdentity, MappingRecord, Task};
#[cfg(test)]
pub use code::CodeCache;
pub use code::{Code, CodeId};
pub use held::FileHolder;
pub use launch::{Command, find_program, in_path};
pub use mappings::{Mapping, Mappings};
pub use processes::Processes;
pub use sideband::Sideband;
pub use survivors::Survivor;
pub use target::{Running, SurvivorSummary, Target};
pub use usage::UsageMeter;

use crate::{
    elf::{Member, RuntimeAddr},
    recording::Binary,
};
use std::ops::Range;

/// The machine that the processes run on, or ran on.
pub trait Host {
    /// Opens the file behind `code`, which `task` has mapped at `addresses`. After returning
    /// `None`, it may be asked again for another task.
    fn open(&mut self, code: &Code, task: Task, addresses: &Range<RuntimeAddr>) -> Option<Binary>;

    /// Opens a binary inside the file `container`, such as a library in an uncompressed archive.
    fn open_member(
        &mut self,
        container: &Code,
        task: Task,
        record: &MappingRecord,
    ) -> Option<(Member, Binary)>;

    /// Returns what is needed to find names for the code that the task's process generates.
    fn generated_code(&mut self, task: Task) -> Binary;

    /// Returns the short id of the container that the process is in.
    fn container(&self, _pid: u32) -> Option<String> {
        None
    }

    /// Returns the name of a thread that no change has named.
    fn thread_name(&self, tid: u32) -> String;
}
