//! Fetching and decompressing debuginfo while the target still runs, so that the answer comes sooner.
//!
//! The work waits for a CPU that the target leaves idle. It does not use the scheduler's idle class
//! for that, because a thread that is starved there can hold a lock of the address space. That would
//! stall the collector until samples are lost.

use crate::{
    kernel,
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
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

/// How often a waiting thread checks whether a CPU has become idle.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// This is not the number of CPUs, since a thread that waits for a download uses none.
const MAX_THREADS: usize = 8;

/// A queue of background work. Once it is dropped, the work that has begun goes on at full speed.
pub struct Preparer(Arc<Shared>);

struct Shared {
    symbolizer: Arc<Symbolizer>,
    queue: Mutex<Queue>,
    is_recording: Mutex<bool>,
    /// Wakes the waiting threads when the recording ends.
    ended: Condvar,
    /// Only the thread that holds this lock decompresses, though several may download at once.
    turn: Mutex<()>,
    cpus: usize,
    /// Whether the work takes one short step after each poll, even if no CPU is idle. That uses about
    /// 2% of one CPU.
    creeps: bool,
    /// The niceness for the threads. They must not inherit the raised priority of a collector.
    niceness: i32,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// The number of threads that are taking jobs.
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
        // A retired file holds memory until its job is done, so that job goes first, and gets a thread
        // of its own if all the others are busy.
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
        // The jobs that have not begun are done anyway when the recording is resolved.
        self.0.queue().jobs.clear();
        *self.0.is_recording() = false;
        self.0.ended.notify_all();
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_recording(&self) -> MutexGuard<'_, bool> {
        self.is_recording
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a job. If there is none, the calling thread is counted as ended, under the same lock.
    fn next_job(&self) -> Option<Job> {
        let mut queue = self.queue();
        let job = queue.jobs.pop_front();
        if job.is_none() {
            queue.threads -= 1;
        }
        job
    }

    fn work(&self) {
        let _ = setpriority_process(Some(gettid()), self.niceness);
        while let Some(job) = self.next_job() {
            match job {
                Job::Prepare(module, binary) => {
                    self.decompress(&module, &binary);
                    if own_code::may_have_own_sources(&module) {
                        self.symbolizer
                            .snapshot_sources(&module, &binary, || *self.is_recording());
                    }
                }
                Job::ResolveRetired(module) => self.symbolizer.resolve_retired(&module),
            }
        }
    }

    fn decompress(&self, module: &Module, binary: &Binary) {
        let files = self.symbolizer.debug_files(module, binary);
        let dwarf_files = files.dwarf.as_deref().into_iter().chain(&files.supplement);
        for file in dwarf_files.filter(|file| file.is_compressed()) {
            let _turn = self.turn.lock();
            for section in dwarf::SECTIONS {
                if file.was_rewritten() {
                    break;
                }
                // The file keeps the decompressed section. An error is reported when the section is used.
                let _ = file.section_data_paced(section.name(), &|| self.wait_for_idle_cpu());
                file.release_pages();
            }
        }
    }

    /// Returns once a CPU is idle or the recording has ended. With `creeps`, it waits at most once.
    fn wait_for_idle_cpu(&self) {
        let mut is_recording = self.is_recording();
        while *is_recording && kernel::load::runnable_threads() > Some(self.cpus) {
            (is_recording, _) = self
                .ended
                .wait_timeout(is_recording, IDLE_POLL_INTERVAL)
                .unwrap_or_else(PoisonError::into_inner);
            if self.creeps {
                return;
            }
        }
    }
}
