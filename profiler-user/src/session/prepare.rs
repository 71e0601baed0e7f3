//! Getting debuginfo ready while the target still runs, on CPUs that it leaves idle.
//!
//! This does not use the scheduler's idle class: a thread starved there can
//! hold a lock of the address space, and so stall the collector until samples are lost.

use crate::{
    profile::Module,
    recording::Binary,
    symbolize::{Symbolizer, dwarf},
};
use rustix::{
    process::{getpriority_process, setpriority_process},
    thread::gettid,
};
use std::{
    fs,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// When it is dropped, work that is under way goes on at full speed.
pub struct Preparer(Arc<Shared>);

struct Shared {
    symbolizer: Arc<Symbolizer>,
    is_recording: Mutex<bool>,
    ended: Condvar,
    /// One module at a time is worked on, though all download at once.
    turn: Mutex<()>,
    cpus: usize,
    /// As it was before a collector may have raised its own thread's priority.
    niceness: i32,
}

impl Preparer {
    pub fn new(symbolizer: Arc<Symbolizer>) -> Self {
        let cpus = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count() as usize);
        Self(Arc::new(Shared {
            symbolizer,
            is_recording: Mutex::new(true),
            ended: Condvar::new(),
            turn: Mutex::new(()),
            cpus,
            niceness: getpriority_process(Some(gettid())).unwrap_or(0),
        }))
    }

    /// Finds, fetches and decompresses the module's debuginfo in the background.
    pub fn prepare(&self, module: Module, binary: Binary) {
        let shared = Arc::clone(&self.0);
        let _ = thread::Builder::new().name("prepare".to_owned()).spawn(move || {
            let _ = setpriority_process(Some(gettid()), shared.niceness);
            let files = shared.symbolizer.debug_files(&module, &binary);
            let _turn = shared.turn.lock();
            for file in files.dwarf.as_deref().into_iter().chain(&files.supplement) {
                for section in dwarf::SECTIONS.into_iter().filter(|_| !file.was_rewritten()) {
                    let _ = file.section_data_paced(section.name(), &|| shared.wait_for_idle_cpu());
                    file.release_pages();
                }
            }
        });
    }
}

impl Drop for Preparer {
    fn drop(&mut self) {
        if let Ok(mut is_recording) = self.0.is_recording.lock() {
            *is_recording = false;
        }
        self.0.ended.notify_all();
    }
}

impl Shared {
    fn wait_for_idle_cpu(&self) {
        let mut guard = self.is_recording.lock().ok();
        while let Some(is_recording) =
            guard.filter(|is_recording| **is_recording && runnable_threads() > Some(self.cpus))
        {
            guard = self.ended.wait_timeout(is_recording, BETWEEN_LOOKS).ok().map(|(guard, _)| guard);
        }
    }
}

/// On the whole machine, this one among them.
fn runnable_threads() -> Option<usize> {
    fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(3)?.parse().ok()
}
