//! Getting debuginfo ready while the target still runs, on CPUs that it leaves idle.
//!
//! This does not use the scheduler's idle class: a thread starved there can
//! hold a lock of the address space, and so stall the collector until samples are lost.

use crate::{
    recording::Binary,
    stacks::RetiredModule,
    symbolize::{Symbolizer, dwarf},
};
use lineheat_analysis::query::own_code;
use lineheat_model::profile::Module;
use rustix::{
    process::{getpriority_process, setpriority_process},
    thread::gettid,
};
use std::{
    collections::VecDeque,
    fs,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// Threads that wait on downloads use no CPU, so this is not the CPU count.
const MAX_THREADS: usize = 8;

/// When it is dropped, work that is under way goes on at full speed.
pub struct Preparer(Arc<Shared>);

struct Shared {
    symbolizer: Arc<Symbolizer>,
    queue: Mutex<Queue>,
    is_recording: Mutex<bool>,
    ended: Condvar,
    /// One module at a time is worked on, though several download at once.
    turn: Mutex<()>,
    cpus: usize,
    /// Whether it takes one short step after each look, even if no CPU is idle. That is about 2% of one CPU.
    creeps: bool,
    /// As it was before a collector may have raised its own thread's priority.
    niceness: i32,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
}

enum Job {
    Prepare(Module, Binary),
    ResolveRetired(Module),
}

impl Preparer {
    pub fn new(symbolizer: Arc<Symbolizer>, creeps: bool) -> Self {
        let cpus = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count() as usize);
        Self(Arc::new(Shared {
            symbolizer,
            queue: Mutex::default(),
            is_recording: Mutex::new(true),
            ended: Condvar::new(),
            turn: Mutex::new(()),
            cpus,
            creeps,
            niceness: getpriority_process(Some(gettid())).unwrap_or(0),
        }))
    }

    /// In the background, finds, fetches and decompresses the module's debuginfo, and reads the user's sources.
    pub fn prepare(&self, module: Module, binary: Binary) {
        self.add(Job::Prepare(module, binary));
    }

    /// Resolves the module's addresses in the background, and then releases its file.
    pub fn retire(&self, retired: RetiredModule) {
        let module = retired.module;
        self.0
            .symbolizer
            .retire(&module, retired.binary, retired.addresses);
        self.add(Job::ResolveRetired(module));
    }

    fn add(&self, job: Job) {
        let shared = Arc::clone(&self.0);
        let mut queue = self.0.queue();
        // Memory grows until a file is retired, so that must not wait for the threads that are there.
        let is_urgent = matches!(job, Job::ResolveRetired(_));
        if is_urgent {
            queue.jobs.push_front(job)
        } else {
            queue.jobs.push_back(job)
        }
        if queue.threads < MAX_THREADS + usize::from(is_urgent) {
            let started = thread::Builder::new()
                .name("prepare".to_owned())
                .spawn(move || shared.work());
            queue.threads += usize::from(started.is_ok());
        }
    }
}

impl Drop for Preparer {
    fn drop(&mut self) {
        // Whatever was not begun is done when the recording is resolved.
        self.0.queue().jobs.clear();
        if let Ok(mut is_recording) = self.0.is_recording.lock() {
            *is_recording = false;
        }
        self.0.ended.notify_all();
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let _ = setpriority_process(Some(gettid()), self.niceness);
        let next = || {
            let mut queue = self.queue();
            let job = queue.jobs.pop_front();
            queue.threads -= usize::from(job.is_none());
            job
        };
        while let Some(job) = next() {
            match job {
                Job::Prepare(module, binary) => {
                    self.decompress(&module, &binary);
                    if own_code::may_have_own_sources(&module) {
                        let is_recording = || {
                            self.is_recording
                                .lock()
                                .is_ok_and(|is_recording| *is_recording)
                        };
                        self.symbolizer
                            .snapshot_sources(&module, &binary, is_recording);
                    }
                }
                Job::ResolveRetired(module) => self.symbolizer.resolve_retired(&module),
            }
        }
    }

    fn decompress(&self, module: &Module, binary: &Binary) {
        let files = self.symbolizer.debug_files(module, binary);
        let compressed = files
            .dwarf
            .as_deref()
            .into_iter()
            .chain(&files.supplement)
            .filter(|file| file.is_compressed());
        for file in compressed {
            let _turn = self.turn.lock();
            for section in dwarf::SECTIONS
                .into_iter()
                .filter(|_| !file.was_rewritten())
            {
                let _ = file.section_data_paced(section.name(), &|| self.wait_for_idle_cpu());
                file.release_pages();
            }
        }
    }

    fn wait_for_idle_cpu(&self) {
        let mut guard = self.is_recording.lock().ok();
        while let Some(is_recording) =
            guard.filter(|is_recording| **is_recording && runnable_threads() > Some(self.cpus))
        {
            guard = self
                .ended
                .wait_timeout(is_recording, BETWEEN_LOOKS)
                .ok()
                .map(|(guard, _)| guard)
                .filter(|_| !self.creeps);
        }
    }
}

/// On the whole machine, this one among them.
fn runnable_threads() -> Option<usize> {
    fs::read_to_string("/proc/loadavg")
        .ok()?
        .split([' ', '/'])
        .nth(3)?
        .parse()
        .ok()
}
