//! Finding the programs that run without the library, because their exec did not pass through it.
//!
//! Go and inline assembly make such execs, and the C library does in `wordexp`. perf's sideband records show every
//! one. Where perf events are not allowed, polling `/proc` finds those that live for some tens of milliseconds.

mod polling;
mod sideband;

use super::protocol::VARIABLE;
use bstr::{BString, ByteSlice};
use indexmap::IndexMap;
use polling::Polling;
use sideband::Records;
use std::fs;

pub struct ExecWatch {
    /// `None` if perf events are not allowed, or have lost records.
    records: Option<Records>,
    polling: Polling,
    /// By process name, how many programs have run without the library.
    counts: IndexMap<BString, u64>,
}

impl ExecWatch {
    /// `pids` is the command, which is still held before its exec.
    pub fn start(pids: &[u32], library_name: &[u8]) -> Self {
        let records = Records::open(pids, library_name).inspect_err(|error| {
            log::info!("execs are found by polling, since perf events cannot be opened: {error}")
        });
        Self {
            records: records.ok(),
            polling: Polling::new(pids, library_name),
            counts: IndexMap::new(),
        }
    }

    pub fn poll(&mut self) {
        match self.records.as_mut().map(Records::drain) {
            Some(Some(names)) => self.count(names),
            Some(None) => self.records = None,
            None => {
                let names = self.polling.look();
                self.count(names);
            }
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

/// Whether the process was started with the library's variables, so that its loader will map the library if it has not
/// yet. `None` if its environment cannot be read.
fn has_variables(pid: u32) -> Option<bool> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    Some(
        environment
            .split_str("\0")
            .any(|entry| entry.starts_with(VARIABLE.as_bytes())),
    )
}
