//! What lineheat knows about language runtimes that run many *tasks* on a few threads. A task is a
//! goroutine, or a future that tokio polls.
//!
//! Each runtime is one folder behind the [`Runtime`] trait. A runtime only reads: the program's file
//! once, and then the memory of a process. `sources::tasks` places the probes that it asks for, and
//! turns what it finds into events.
//!
//! The process runs on while its memory is read, so any value may be torn or stale. Every walk is
//! therefore bounded, and no value from the process may cause a panic.

pub mod go;
mod memory;
pub mod tokio;

pub use memory::{Image, Memory, PagedMemory};

use crate::{code::Handling, elf::ElfAddr, symbolize::dwarf::DwarfFrame, unwind::Registers};
use lineheat_analysis::tasks::{GroupKind, Scheduling};
use lineheat_model::event::TaskWait;
use std::sync::Arc;

/// One build of a program that has a runtime.
pub trait Runtime: Send + Sync {
    /// Returns the instructions at which the runtime starts, stops and wakes its tasks.
    fn probes(&self) -> &[TaskProbe];

    /// Returns what a thread is doing for the runtime. `stack` has the addresses of the thread's
    /// frames in the program's own file, innermost first.
    fn role_of(&self, stack: &[ElfAddr]) -> ThreadRole;

    /// Returns the name of the function that the tasks with this [entry](TaskHandle::entry) run.
    fn entry_name(&self, entry: ElfAddr) -> String;

    /// Lists the tasks that have not ended. Returns `None` if they cannot be found just now.
    /// `thread_pointers` has the thread pointer, or an address close to it, of some of the threads.
    fn list_tasks(&self, image: &Image, thread_pointers: &[u64]) -> Option<Vec<ListedTask>>;

    /// Reads where one task is now.
    fn inspect(&self, image: &Image, task: &TaskHandle) -> Inspection;

    /// Finds the future that a thread drives itself, as `block_on` does. `stack` has the thread's
    /// frames in the program's own file, innermost first.
    fn find_root(&self, _image: &Image, _stack: &[NativeFrame]) -> Option<TaskHandle> {
        None
    }

    /// Returns how the runtime treats its workers.
    fn scheduling(&self) -> Scheduling;

    /// Returns what the tasks with this [entry](TaskHandle::entry) are to the program.
    fn kind_of(&self, _entry: ElfAddr) -> GroupKind {
        GroupKind::Ordinary
    }

    /// Returns what cannot be seen in this build, with the remedy.
    fn limitation(&self) -> Option<&str> {
        None
    }
}

/// The result of looking for one kind of runtime in a program.
pub enum Recognition {
    /// The program does not have this runtime.
    Absent,
    /// The program has the runtime, but its tasks cannot be followed. The text gives the cause and
    /// the remedy.
    NotUnderstood(String),
    Understood(Arc<dyn Runtime>),
}

/// An instruction to probe, and what passing it means.
#[derive(Clone, Copy, Debug)]
pub struct TaskProbe {
    pub address: ElfAddr,
    /// This is never [`Handling::Unsafe`].
    pub handling: Handling,
    pub action: Action,
}

/// What the runtime does at a probed instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Go calls `runtime.casgstatus`. Its first three argument registers hold the goroutine, the old
    /// status and the new one. The offsets are those of `goid` and `startpc` in `runtime.g`.
    ChangeStatus { id_offset: u16, entry_offset: u16 },
    /// A function that polls a task has been entered. The task is the first argument, and the stack
    /// pointer has not moved. The probe's address is the task's [entry](TaskHandle::entry).
    /// `id_offset` is the offset of the task's 64-bit id from its address, or 0 if that is not known.
    StartPoll { id_offset: u16 },
    /// The poll is over, if the stack pointer is the same as at its start.
    EndPoll,
    /// A function that wakes a task has been entered. The task is the first argument.
    Wake,
    /// The future that a single-threaded runtime's `block_on` drives is being woken.
    WakeRoot,
    /// A task is being created. Its id is one less than the 64-bit counter at `next_id`.
    Spawn { next_id: ElfAddr },
}

/// What a thread is doing, as far as its stack shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThreadRole {
    /// The thread runs a task with this [entry](TaskHandle::entry).
    Task(ElfAddr),
    /// The thread runs the main goroutine.
    MainTask,
    /// The thread is looking or waiting for work, or is one of the runtime's own monitors.
    Idle,
    /// The thread does anything else, such as polling the future that it gave to `block_on`.
    Other,
}

/// Identifies a task in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskHandle {
    /// The address of the runtime's record of the task. Addresses are used again after a task ends.
    pub address: u64,
    /// The runtime's own number for the task, or 0 if that is not known.
    pub id: u64,
    /// An address that is the same for all tasks that run one function: a goroutine's first
    /// instruction, or the probe at the start of a future's poll.
    pub entry: ElfAddr,
}

/// One of the tasks of a process, at the moment of [`Runtime::list_tasks`].
#[derive(Clone, Copy, Debug)]
pub struct ListedTask {
    pub handle: TaskHandle,
    /// Whether the program ends when this task does.
    pub is_main: bool,
    /// A number that stays the same only while the task stays at one place and in one state, so that
    /// it need not be inspected again. It is `None` if the runtime has no such number.
    pub version: Option<u64>,
}

/// The state of a task.
#[derive(Clone)]
pub enum Inspection {
    /// The task is on a thread. It may be in a system call.
    Running,
    /// The task has been woken, and waits for a worker.
    Ready(Suspension),
    Waiting(Suspension),
    /// The task has ended.
    Gone,
    /// The task changed while it was read, or its memory makes no sense.
    Unreadable,
}

/// Where and why a task is off its thread.
#[derive(Clone)]
pub struct Suspension {
    /// The logical stack, innermost first. It is never empty.
    pub frames: Vec<TaskFrame>,
    /// Whether the frames stop short of the task's entry.
    pub is_truncated: bool,
    pub reason: TaskWait,
    /// When the task's timer is due, in nanoseconds of `CLOCK_MONOTONIC`. It is known only for a
    /// task that waits for nothing else.
    pub deadline: Option<u64>,
}

/// One frame of a suspended task.
#[derive(Clone)]
pub enum TaskFrame {
    /// An address inside the instruction that the frame is executing, in the process.
    Address(u64),
    /// An `.await`, which has a line but no address. The runtime keeps each such frame for as long
    /// as it lives, so the pointer identifies the frame.
    Source(Arc<DwarfFrame>),
}

/// One frame of a thread's own stack.
#[derive(Clone, Copy)]
pub struct NativeFrame {
    /// An address inside the instruction that the frame is executing.
    pub address: ElfAddr,
    pub registers: Registers,
    /// The caller's stack pointer, which is where this frame ends.
    pub frame_end: u64,
}
