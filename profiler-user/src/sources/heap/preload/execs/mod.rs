//! Finds the programs that run without the library, because their exec did not pass through its
//! hooks.
//!
//! Go and inline assembly make such execs, and so does the C library in `wordexp`. perf's sideband
//! records show every one. Where perf events are not allowed, as in Docker by default, polling
//! `/proc` finds the programs that live for some tens of milliseconds.

mod polling;
mod sideband;

use super::protocol::VARIABLE;
use bstr::{BString, ByteSlice};
use indexmap::IndexMap;
use polling::Polling;
use sideband::SidebandWatch;
use std::fs;

pub struct ExecWatch {
    /// The sideband records, or `None` if perf events are not allowed or have lost records.
    records: Option<SidebandWatch>,
    polling: Polling,
    /// The number of programs that have run without the library, by process name.
    counts: IndexMap<BString, u64>,
}

impl ExecWatch {
    /// Starts to watch the command `pids`, which is still held before its exec.
    pub fn start(pids: &[u32], library_name: &[u8]) -> Self {
        let records = SidebandWatch::open(pids, library_name).inspect_err(|error| {
            log::info!("execs are found by polling, since perf events cannot be opened: {error}")
        });
        Self {
            records: records.ok(),
            polling: Polling::new(pids, library_name),
            counts: IndexMap::new(),
        }
    }

    pub fn poll(&mut self) {
        let Some(records) = &mut self.records else {
            let names = self.polling.scan();
            self.count(names);
            return;
        };
        match records.drain() {
            Some(names) => self.count(names),
            None => self.records = None,
        }
    }

    pub fn finish(mut self) -> IndexMap<BString, u64> {
        self.poll();
        if let Some(records) = self.records.take() {
            self.count(records.finish());
        }
        self.counts
    }

    fn count(&mut self, names: Vec<BString>) {
        for name in names {
            *self.counts.entry(name).or_default() += 1;
        }
    }
}

/// Whether the process was started with the library's variables, so that its loader maps the
/// library. Returns `None` if the environment cannot be read.
fn has_variables(pid: u32) -> Option<bool> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    Some(
        environment
            .split_str("\0")
            .any(|entry| entry.starts_with(VARIABLE.as_bytes())),
    )
}
