//! Tells from perf's records of execs and mappings which programs ran without the library.

use super::has_variables;
use crate::{
    kernel::perf::{
        self, EventScope,
        records::{self, Record},
    },
    process::{Change, Sideband},
};
use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;
use std::io;

/// The files that a process has mapped since its exec. The value is dropped when the process maps
/// the preloaded library.
#[derive(Default)]
struct Startup {
    name: BString,
    /// The kernel maps the vDSO last, after the program and its loader.
    has_vdso: bool,
    has_glibc_loader: bool,
    /// The loader maps preloaded libraries before the C library.
    has_glibc: bool,
}

impl Startup {
    /// Whether the program got as far as its own code. A program that ended in the kernel or in the
    /// loader allocated nothing.
    fn has_run(&self) -> bool {
        self.has_glibc || (self.has_vdso && !self.has_glibc_loader)
    }
}

pub struct SidebandWatch {
    sideband: Sideband,
    library_name: BString,
    startups: FxHashMap<u32, Startup>,
}

impl SidebandWatch {
    pub fn open(pids: &[u32], library_name: &[u8]) -> io::Result<Self> {
        let mut sideband = Sideband::new(&perf::online_cpus())?;
        sideband.watch(&EventScope::Threads(pids.to_vec()))?;
        Ok(Self {
            sideband,
            library_name: library_name.into(),
            startups: FxHashMap::default(),
        })
    }

    /// Returns the names of the programs that have ended without the library since the last call.
    /// Returns `None` if records were lost, because the library's mapping may have been among them.
    pub fn drain(&mut self) -> Option<Vec<BString>> {
        let mut names = Vec::new();
        perf::drain_in_order(self.sideband.stream.rings.iter_mut(), |record| {
            if let Some(Record::Change(change)) = records::parse(record) {
                let ended = apply(change, &mut self.startups, &self.library_name);
                names.extend(ended.filter(Startup::has_run).map(|startup| startup.name));
            }
        });
        let was_half_full = self
            .sideband
            .stream
            .rings
            .iter()
            .any(|ring| ring.was_half_full);
        if was_half_full && self.sideband.has_new_losses() {
            return None;
        }
        Some(names)
    }

    /// Returns the names of the programs that are still running without the library.
    pub fn finish(self) -> Vec<BString> {
        let running = self
            .startups
            .into_iter()
            .filter(|(_, startup)| startup.has_run());
        running
            .filter(|&(pid, _)| has_variables(pid) != Some(true))
            .map(|(_, startup)| startup.name)
            .collect()
    }
}

/// Returns the program that the change ends, if that never mapped the library.
fn apply(
    change: Change,
    startups: &mut FxHashMap<u32, Startup>,
    library_name: &[u8],
) -> Option<Startup> {
    match change {
        Change::Exec(task, name) => startups.insert(
            task.pid,
            Startup {
                name: name.into(),
                ..Startup::default()
            },
        ),
        Change::Exit(task) if task.tid == task.pid => startups.remove(&task.pid),
        Change::Map(task, record) => {
            let startup = startups.get_mut(&task.pid)?;
            let file_name = record.path.rsplit_str("/").next().unwrap_or_default();
            startup.has_vdso |= file_name == b"[vdso]";
            startup.has_glibc_loader |= is_glibc_loader(file_name);
            startup.has_glibc |=
                file_name.starts_with(b"libc.so.") || file_name.starts_with(b"libc-2.");
            if file_name.starts_with(library_name) {
                startups.remove(&task.pid);
            }
            None
        }
        _ => None,
    }
}

fn is_glibc_loader(file_name: &[u8]) -> bool {
    ["ld-linux", "ld-2.", "ld.so"]
        .iter()
        .any(|start| file_name.starts_with_str(start))
}
