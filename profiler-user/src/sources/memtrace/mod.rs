//! Memory traces: every instruction and every access of a command, run through simulated caches.
//!
//! A source makes a stream of [`Event`]s. It is either a [`live`] command under Valgrind, or a
//! stored [`file`](mod@file). A [`Sink`] takes the events: the [`Simulator`], a file's writer, or
//! [`Csv`]. So a replay sees exactly what the live run saw. A [`Window`] in front of the sinks
//! applies `--skip` and `--limit`.
//!
//! # Terms
//!
//! - A *step* is one instruction fetch, or one read or write by that instruction.
//! - A *path* is a sequence of steps that ran without a branch between them. It is described once.
//! - A *run* is one execution of a path, with the addresses that it accessed.
//! - A *space* is an address space: a process, from its fork or exec to its next exec or its end.
//! - A *transfer* is a cache line that the last level read from memory or wrote to it.
//! - The *icount* of an instruction is its number in its thread, from 1.
//!
//! Memory grows with the code that runs, with the number of threads and, for physical addresses,
//! with the pages touched. It does not grow with the length of the run.

pub mod cache;
mod costs;
mod csv;
mod event;
pub mod file;
pub mod live;
mod memory;
mod output;
mod pages;
#[cfg(test)]
mod properties;
mod simulator;
mod window;

pub use costs::METRICS;
pub use csv::Csv;
pub use event::{Both, Content, Event, Header, Sink};
pub use output::{Drafts, Output};
pub use simulator::Simulator;
pub use window::Window;

/// Reads `data` as a trace file, and as the unpacked contents of one.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    file::exercise(data);
}
