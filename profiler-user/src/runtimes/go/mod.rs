//! Reads the goroutines of a program that was built with Go 1.18 or later, for x86-64 or aarch64.
//!
//! Go keeps a record (`runtime.g`) for each goroutine, and lists all records in `runtime.allgs`. A
//! goroutine that is off its thread has its registers in the record, and its stack stays in place.
//! Everything that is needed to read them comes from tables that Go's own runtime needs, so a
//! stripped program works as well as any other.

mod all_goroutines;
mod goroutine;
mod probes;
mod reasons;
mod roles;
mod stack;
#[cfg(test)]
mod tests;
pub mod threads;
pub mod types;

use super::{
    Image, Inspection, ListedTask, Recognition, Runtime, Suspension, TaskFrame, TaskHandle,
    TaskProbe, ThreadRole,
};
use crate::elf::{
    ElfAddr, ElfFile,
    go::{GoFunction, GoTable, TablePlace},
};
use anyhow::{Context, Result, ensure};
use goroutine::{Goroutine, Layout, State};
use lineheat_analysis::tasks::{GroupKind, Scheduling};
use object::Architecture;
use roles::Roles;
use std::sync::Arc;
use types::RuntimeTypes;

/// The function that every goroutine's first function seems to have been called by.
const EXIT_FUNCTION: &[u8] = b"runtime.goexit";
/// The first function of the main goroutine.
const MAIN_FUNCTION: &[u8] = b"runtime.main";
/// The function through which C code calls Go.
const CALLBACK_FUNCTION: &[u8] = b"runtime.cgocallback";
const MAIN_ID: u64 = 1;
/// The starts of the names of the runtime's functions. The runtime names some functions after the
/// packages that declare them.
const RUNTIME_PREFIXES: [&str; 7] = [
    "runtime.",
    "internal/poll.runtime_",
    "internal/sync.runtime_",
    "os/signal.signal_",
    "sync.runtime_",
    "time.Sleep",
    "unique.runtime_",
];

pub fn recognise(program: &Arc<ElfFile>) -> Recognition {
    if !program.is_go() {
        return Recognition::Absent;
    }
    match GoRuntime::read(program) {
        Ok(runtime) => Recognition::Understood(Arc::new(runtime)),
        Err(cause) => Recognition::NotUnderstood(format!(
            "{cause}; build it with Go 1.18 to 1.26, for x86-64 or aarch64, without obfuscation"
        )),
    }
}

struct GoRuntime {
    program: Arc<ElfFile>,
    table: TablePlace,
    layout: Layout,
    /// The address of `runtime.allgs`.
    all_goroutines: ElfAddr,
    /// This is empty if the program cannot be probed. Its goroutines can still be read.
    probes: Vec<TaskProbe>,
    roles: Roles,
}

impl GoRuntime {
    fn read(program: &Arc<ElfFile>) -> Result<Self> {
        ensure!(
            matches!(
                program.architecture,
                Architecture::X86_64 | Architecture::Aarch64
            ),
            "goroutines cannot be read on its architecture"
        );
        let table = GoTable::of(program).context("its table of Go functions cannot be read")?;
        let types = RuntimeTypes::of(program, &table)
            .context("it has no description of the type runtime.g")?;
        let layout = Layout::new(&types)?;
        let functions: Vec<_> = table
            .functions()
            .filter(|function| is_in_runtime(function.name))
            .collect();
        let allgadd = named(&functions, "runtime.allgadd")?;
        let all_goroutines = all_goroutines::find(program, &table, allgadd)
            .context("Go's list of goroutines cannot be found in it")?;
        let probes = if probes::are_inlined(&functions) {
            Vec::new()
        } else {
            probes::find(program, &functions, layout.probe_action())?
        };
        Ok(Self {
            program: Arc::clone(program),
            table: table.place,
            all_goroutines,
            probes,
            roles: Roles::new(&functions),
            layout,
        })
    }

    /// Returns `None` only if the file has been overwritten.
    fn table(&self) -> Option<GoTable<'_>> {
        GoTable::at(&self.program, self.table)
    }

    fn listed(&self, image: &Image, address: u64) -> Option<ListedTask> {
        let goroutine = self.layout.read(image.memory, address)?;
        // A new goroutine gets its id just after its status.
        if goroutine.state == State::Dead || goroutine.id == 0 {
            return None;
        }
        Some(ListedTask {
            handle: TaskHandle {
                address,
                id: goroutine.id,
                entry: image.in_file(goroutine.entry),
            },
            is_main: goroutine.id == MAIN_ID,
            version: Some(goroutine.version()),
        })
    }

    /// Reads the stack of a goroutine that is off its thread. Returns `None` if the stack makes no
    /// sense, or if the goroutine moved meanwhile.
    fn inspect_suspended(
        &self,
        image: &Image,
        address: u64,
        goroutine: &Goroutine,
    ) -> Option<Inspection> {
        let stack = stack::unwind(&self.table()?, self.program.architecture, image, goroutine)?;
        image.memory.refresh();
        if self.layout.read(image.memory, address)? != *goroutine {
            return None;
        }
        let suspension = Suspension {
            frames: stack
                .addresses
                .into_iter()
                .map(TaskFrame::Address)
                .collect(),
            is_truncated: stack.is_truncated,
            reason: reasons::reason_for(&stack.functions),
            deadline: None,
        };
        // The collector gives the waiting status to a goroutine that it preempts to scan its stack.
        if goroutine.state == State::Waiting && reasons::is_parked(&stack.functions) {
            Some(Inspection::Waiting(suspension))
        } else {
            Some(Inspection::Ready(suspension))
        }
    }
}

impl Runtime for GoRuntime {
    fn probes(&self) -> &[TaskProbe] {
        &self.probes
    }

    fn role_of(&self, stack: &[ElfAddr]) -> ThreadRole {
        match self.table() {
            Some(table) => self.roles.of(&table, stack),
            None => ThreadRole::Other,
        }
    }

    fn entry_name(&self, entry: ElfAddr) -> String {
        let name = match self.table().and_then(|table| table.function_at(entry)) {
            Some(function) if function.name == MAIN_FUNCTION => b"main.main",
            Some(function) => function.wrapped().unwrap_or(function).name,
            // The goroutine of a thread that C code started has a null pointer as its entry.
            None => CALLBACK_FUNCTION,
        };
        String::from_utf8_lossy(name).into_owned()
    }

    fn kind_of(&self, entry: ElfAddr) -> GroupKind {
        let function = self.table().and_then(|table| table.function_at(entry));
        if function.is_some_and(|function| function.name == MAIN_FUNCTION) {
            return GroupKind::Main;
        }
        let name = self.entry_name(entry);
        if name.starts_with("runtime.") && name.as_bytes() != CALLBACK_FUNCTION {
            GroupKind::Internal
        } else {
            GroupKind::Ordinary
        }
    }

    fn list_tasks(&self, image: &Image, _thread_pointers: &[u64]) -> Option<Vec<ListedTask>> {
        image.memory.refresh();
        let addresses = all_goroutines::read(image.memory, image.loaded(self.all_goroutines))?;
        let tasks = addresses
            .into_iter()
            .filter_map(|address| self.listed(image, address));
        Some(tasks.collect())
    }

    fn inspect(&self, image: &Image, task: &TaskHandle) -> Inspection {
        // Stacks share pages, so a page that was kept could be older than the goroutine's record.
        image.memory.refresh();
        let Some(goroutine) = self.layout.read(image.memory, task.address) else {
            return Inspection::Unreadable;
        };
        if task.id != 0 && task.id != goroutine.id {
            return Inspection::Gone;
        }
        match goroutine.state {
            State::Dead => Inspection::Gone,
            State::Running => Inspection::Running,
            State::Ready | State::Waiting => self
                .inspect_suspended(image, task.address, &goroutine)
                .unwrap_or(Inspection::Unreadable),
        }
    }

    fn scheduling(&self) -> Scheduling {
        Scheduling {
            is_cooperative: false,
            has_roots: false,
        }
    }

    fn limitation(&self) -> Option<&str> {
        self.probes.is_empty().then_some(
            "the lines that wake its goroutines are not known, because profile-guided \
             optimisation has inlined Go's scheduler; build it with -pgo=off",
        )
    }
}

fn is_in_runtime(function: &[u8]) -> bool {
    RUNTIME_PREFIXES
        .iter()
        .any(|prefix| function.starts_with(prefix.as_bytes()))
}

fn named<'f, 'a>(functions: &'f [GoFunction<'a>], name: &str) -> Result<&'f GoFunction<'a>> {
    functions
        .iter()
        .find(|function| function.name == name.as_bytes())
        .with_context(|| format!("it has no function {name}"))
}

fn is_among(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|other| other.as_bytes() == name)
}

/// Returns a function's code, or nothing if the file does not have all of it.
fn code_of<'a>(program: &'a ElfFile, function: &GoFunction) -> &'a [u8] {
    let addresses = &function.addresses;
    let length = addresses.end.saturating_sub(addresses.start) as usize;
    let bytes = program.bytes_at(ElfAddr(addresses.start));
    bytes
        .and_then(|bytes| bytes.get(..length))
        .unwrap_or_default()
}
