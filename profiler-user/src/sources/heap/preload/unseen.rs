//! Collects the programs and libraries whose allocations are missing from the run, and words the
//! warnings about them.

use super::protocol::Obstacle;
use bstr::{BString, ByteSlice};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

const NAMES_SHOWN: usize = 3;
/// The kernel names a process after the start of its program's file name.
const PROCESS_NAME_BYTES: usize = 15;
const USE_UPROBES: &str = "as root, --collector uprobe sees an allocator that has its symbols";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The library has reported an obstacle.
    Obstacle(Obstacle),
    /// A file has an allocator that the library does not hook. The text follows the file's name in
    /// the warning.
    Allocator(&'static str),
    /// The program was started by an exec that did not pass through the library.
    RawExec,
}

#[derive(Default)]
pub struct Unseen {
    names: IndexMap<Reason, IndexSet<String>>,
    /// The number of execs that the library has announced it will stay out of, by process name.
    announced: FxHashMap<BString, u64>,
}

/// Returns the words that follow the name of a program or a library in a message.
pub fn explain(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Static => "is linked statically",
        Obstacle::Foreign => "is not a 64-bit program for this CPU",
        Obstacle::Privileged => "gains privileges",
        Obstacle::Sanitized => "runs with a sanitizer",
        Obstacle::Isolated => "runs as another user or in a sandbox",
        Obstacle::NoRoom => {
            "has no room for lineheat's library in its address space or its arguments"
        }
        Obstacle::Profiled => "is profiled by another lineheat",
        Obstacle::Namespace => "is loaded by dlmopen",
        Obstacle::DeepBound => "is loaded with RTLD_DEEPBIND where the C library cannot be patched",
    }
}

impl Unseen {
    pub fn add(&mut self, reason: Reason, path: &[u8]) {
        self.names
            .entry(reason)
            .or_default()
            .insert(path.to_str_lossy().into_owned());
    }

    /// Notes that the program is about to run without the library, and needs no further
    /// explanation.
    pub fn expect_exec(&mut self, path: &[u8]) {
        let file_name = path.rsplit_str("/").next().unwrap_or_default();
        let process_name = &file_name[..file_name.len().min(PROCESS_NAME_BYTES)];
        *self.announced.entry(process_name.into()).or_default() += 1;
    }

    /// Adds the processes that ran without the library more often than the library announced.
    pub fn add_unexpected(&mut self, counts_by_name: IndexMap<BString, u64>) {
        for (name, count) in counts_by_name {
            if count > self.announced.get(&name).copied().unwrap_or(0) {
                self.add(Reason::RawExec, &name);
            }
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.names
            .iter()
            .map(|(&reason, names)| warning(reason, &subject(names)))
    }
}

/// Returns the grammatical subject of a warning about these files.
fn subject(names: &IndexSet<String>) -> String {
    let shown = Vec::from_iter(names.iter().take(NAMES_SHOWN).map(String::as_str)).join(", ");
    match names.len().checked_sub(NAMES_SHOWN) {
        Some(more @ 1..) => format!("each of {shown} and {more} more"),
        _ if names.len() > 1 => format!("each of {shown}"),
        _ => shown,
    }
}

fn warning(reason: Reason, subject: &str) -> String {
    match reason {
        Reason::Obstacle(obstacle @ (Obstacle::Foreign | Obstacle::Profiled)) => {
            format!("{subject} {}, so it is not counted", explain(obstacle))
        }
        Reason::Obstacle(obstacle @ (Obstacle::Namespace | Obstacle::DeepBound)) => {
            format!(
                "{subject} {}, so its allocations and frees are not counted; {USE_UPROBES}",
                explain(obstacle)
            )
        }
        Reason::Obstacle(obstacle) => {
            format!(
                "{subject} {}, so neither it nor its children are counted; {USE_UPROBES}",
                explain(obstacle)
            )
        }
        Reason::Allocator(what) => {
            format!("{subject} {what}, which is counted only where it calls malloc; {USE_UPROBES}")
        }
        Reason::RawExec => format!(
            "{subject} was started by a raw system call or by a program that is not counted, \
             so it is not counted; {USE_UPROBES}"
        ),
    }
}
