//! tokio's tasks.
//!
//! A task is one allocation, a `Cell<T, S>`, where `T` is the future and `S` the scheduler. tokio
//! polls it through `task::raw::poll<T, S>`, so each type of task has code of its own, whose address
//! is the task's entry. An async function compiles to a *coroutine*: an enum with one variant for
//! each `.await`, which holds the awaited future. A suspended task's stack is therefore a chain of
//! values, and DWARF describes their types.
//!
//! [`recognise`] reads the program once, and keeps only small tables:
//!
//! | Modules | Job |
//! |---|---|
//! | `catalog`, `types`, `names` | Index the DWARF, and read types from it |
//! | `functions`, `polls`, `probes`, `roles` | Find tokio's code, for probes and on stacks |
//! | `builder`, `coroutines`, `reasons` | Reduce the types of futures to `shape`s |
//! | `walk`, `tasks` | Read a task's awaits from a process |
//! | `roots`, `locations`, `poll_sites` | Find the future that `block_on` drives |
//! | `listing`, `tls` | Find all the tasks of a process |
//! | `first_lines` | Place a task on its function, where there are only line tables |
//!
//! All offsets come from DWARF, by the names of fields. The tests use tokio 1.32 and a current one.

mod builder;
mod catalog;
mod coroutines;
mod first_lines;
mod functions;
mod listing;
mod locations;
mod names;
mod poll_sites;
mod polls;
mod probes;
mod reasons;
mod recognition;
mod roles;
mod roots;
mod shape;
mod tasks;
#[cfg(test)]
mod tests;
mod tls;
mod types;
mod walk;

pub use recognition::{is_in, recognise};

use super::{
    Image, Inspection, ListedTask, NativeFrame, Runtime, TaskHandle, TaskProbe, ThreadRole,
};
use crate::elf::ElfAddr;
use lineheat_analysis::tasks::Scheduling;
use rustc_hash::FxHashMap;
use tasks::{FutureType, Layout};

struct Tokio {
    probes: Vec<TaskProbe>,
    roles: roles::Roles,
    shapes: shape::Shapes,
    /// The types of tasks and of root futures, by their entries.
    futures: FxHashMap<ElfAddr, FutureType>,
    roots: roots::Roots,
    lister: Option<listing::Lister>,
    limitation: Option<&'static str>,
}

impl Runtime for Tokio {
    fn probes(&self) -> &[TaskProbe] {
        &self.probes
    }

    fn role_of(&self, stack: &[ElfAddr]) -> ThreadRole {
        self.roles.of(stack)
    }

    fn entry_name(&self, entry: ElfAddr) -> String {
        let future = self.futures.get(&entry);
        match future.and_then(|future| future.start.function.as_ref()) {
            Some(function) => function.text.to_string(),
            None => "[task]".to_owned(),
        }
    }

    fn list_tasks(&self, image: &Image, thread_pointers: &[u64]) -> Option<Vec<ListedTask>> {
        let mut tasks = Vec::new();
        for owned in self.lister.as_ref()?.list(image, thread_pointers)? {
            // Without its type, nothing tells whether a task is running.
            if let Some(future) = self.futures.get(&owned.entry)
                && let Layout::Task(cell) = &future.layout
                && let Some(id) = image.memory.word(owned.address.wrapping_add(cell.id))
            {
                tasks.push(ListedTask {
                    handle: TaskHandle {
                        address: owned.address,
                        id,
                        entry: owned.entry,
                    },
                    is_main: false,
                    version: None,
                });
            }
        }
        Some(tasks)
    }

    fn inspect(&self, image: &Image, task: &TaskHandle) -> Inspection {
        match self.futures.get(&task.entry) {
            Some(future) => future.inspect(&self.shapes, image, task),
            None => Inspection::Unreadable,
        }
    }

    fn find_root(&self, image: &Image, stack: &[NativeFrame]) -> Option<TaskHandle> {
        self.roots.find(&self.shapes, image, stack)
    }

    fn scheduling(&self) -> Scheduling {
        Scheduling {
            is_cooperative: true,
            has_roots: true,
        }
    }

    fn limitation(&self) -> Option<&str> {
        self.limitation
    }
}
