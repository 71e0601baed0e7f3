//! Tells from a thread's stack what the thread does for Go's runtime.

use super::{CALLBACK_FUNCTION, EXIT_FUNCTION, MAIN_FUNCTION, is_among};
use crate::{
    elf::{
        ElfAddr,
        go::{GoFunction, GoTable},
    },
    runtimes::ThreadRole,
};
use std::ops::Range;

/// A thread in one of these functions is idle, even if its stack leads to a goroutine. The frame
/// pointer can still lead to the goroutine that last ran.
const IDLING: [&str; 10] = [
    "runtime.schedule",
    "runtime.findRunnable",
    "runtime.findrunnable",
    "runtime.stopm",
    "runtime.stoplockedm",
    "runtime.mstart1",
    "runtime.sysmon",
    "runtime.templateThread",
    // Two goroutines block their threads until there is a signal, or a sample for Go's own profiler.
    "os/signal.signal_recv",
    "runtime.(*profBuf).read",
];

/// A thread in one of these functions is between two goroutines, unless its stack leads to one.
const SWITCHING: [&str; 10] = [
    "runtime.mcall",
    "runtime.park_m",
    "runtime.goschedImpl",
    "runtime.goyield_m",
    "runtime.preemptPark",
    "runtime.exitsyscall0",
    "runtime.exitsyscallNoP",
    "runtime.goexit0",
    "runtime.execute",
    "runtime.gogo",
];

/// `runtime.goexit` calls this function once a goroutine's first function has returned.
const ENDING_FUNCTION: &[u8] = b"runtime.goexit1";

pub struct Roles {
    idling: Code,
    switching: Code,
}

impl Roles {
    pub fn new(functions: &[GoFunction]) -> Self {
        Self {
            idling: Code::of(functions, &IDLING),
            switching: Code::of(functions, &SWITCHING),
        }
    }

    pub fn of(&self, table: &GoTable, stack: &[ElfAddr]) -> ThreadRole {
        if self.idling.is_on(stack) {
            return ThreadRole::Idle;
        }
        match goroutine_role(table, stack) {
            Some(role) => role,
            None if self.switching.is_on(stack) => ThreadRole::Idle,
            None => ThreadRole::Other,
        }
    }
}

/// Returns `None` unless the stack leads to the start of a goroutine.
fn goroutine_role(table: &GoTable, stack: &[ElfAddr]) -> Option<ThreadRole> {
    let mut functions = stack
        .iter()
        .rev()
        .filter_map(|&address| table.function_at(address));
    if functions.next()?.name != EXIT_FUNCTION {
        return None;
    }
    let first = functions.next()?;
    Some(match first.name {
        MAIN_FUNCTION => ThreadRole::MainTask,
        ENDING_FUNCTION => ThreadRole::Idle,
        // The goroutine of a thread that C code started has no entry.
        CALLBACK_FUNCTION => ThreadRole::Other,
        _ => ThreadRole::Task(ElfAddr(first.addresses.start)),
    })
}

/// The addresses of a few functions.
struct Code(Vec<Range<u64>>);

impl Code {
    fn of(functions: &[GoFunction], names: &[&str]) -> Self {
        let wanted = functions
            .iter()
            .filter(|function| is_among(function.name, names));
        Self(wanted.map(|function| function.addresses.clone()).collect())
    }

    fn is_on(&self, stack: &[ElfAddr]) -> bool {
        stack
            .iter()
            .any(|address| self.0.iter().any(|range| range.contains(&address.0)))
    }
}
