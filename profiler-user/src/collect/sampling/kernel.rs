//! User space's side of the BPF sampler: telling it which threads to count,
//! and reading its counts.

use super::{Settings, sources::Sources};
use crate::{
    collect::{Recorder, family::Family},
    elf::FileOffset,
    kernel::{
        bpf::{Map, Object, ObjectName},
        perf,
    },
    process::{Code, Processes, Task},
    profile::{Id, ThreadId},
};
use anyhow::{Context, Result};
use lineheat_records::sampler::{
    BUILD_ID_SIZE, COOKIE_FORWARD, COUNT, Decision, FORWARD, HitKey, IGNORE, KERNEL_OFFSET,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    rc::Rc,
};

const PROGRAM: &str = "sample";

pub type PaddedId = [u8; BUILD_ID_SIZE];

pub struct KernelCounts {
    object: Object,
    decisions: Map<u32, Decision>,
    counts: Map<HitKey, u64>,
    /// By thread id: the thread, and its id in the initial PID namespace.
    introduced: FxHashMap<u32, (Task, u32)>,
    links: Vec<OwnedFd>,
}

/// Whether the kernel takes the sampler.
pub fn check_bpf() -> Result<()> {
    Ok(Object::load(ObjectName::Sampler, &[])?.program(PROGRAM, 0).map(drop)?)
}

impl KernelCounts {
    /// With no `pids`, every thread is asked about.
    pub fn load(settings: &Settings, pids: &[u32]) -> Result<Self> {
        let cpu_count = perf::online_cpus().into_iter().max().unwrap_or(0) + 1;
        let mut object =
            Object::load(ObjectName::Sampler, &[("INTRODUCTIONS", cpu_count), ("COUNTS", settings.map_entries)])?;
        Family::follow(&mut object, pids)?;
        object.attach_to_tracepoint("forget_thread", "sched_process_exit")?;
        object.attach_to_tracepoint("forget_image", "sched_process_exec")?;
        let (decisions, counts) = (object.map("DECISIONS")?, object.map("COUNTS")?);
        Ok(Self { object, decisions, counts, introduced: FxHashMap::default(), links: Vec::new() })
    }

    pub fn attach(mut self, sources: &Sources, settings: &Settings) -> Result<Self> {
        let introductions = self.object.map("INTRODUCTIONS")?;
        for opened in &sources.sideband.stream.events {
            introductions.insert(&opened.cpu, &opened.event.as_fd().as_raw_fd())?;
        }
        for (opened, &metric) in sources.samples.events.iter().zip(&sources.metrics) {
            let forward = settings.stack_bytes.is_some() || settings.events[metric].is_scheduling();
            let cookie = metric as u64 | if forward { COOKIE_FORWARD } else { 0 };
            self.links.push(self.object.attach_to_event(PROGRAM, opened.event.as_fd(), cookie)?);
        }
        Ok(self)
    }

    /// Notes a thread that the program has met for the first time.
    pub fn introduce(&mut self, task: Task, global_tid: u32, processes: &mut Processes) {
        if task.tid == 0 {
            let _ = self.decisions.replace(&global_tid, &Decision { action: IGNORE, image: 0, thread: 0 });
        } else {
            self.introduced.insert(task.tid, (task, global_tid));
            processes.changed.push(task.tid);
        }
    }

    /// The program has forgotten this thread, by its exit or exec.
    pub fn forget(&mut self, task: Task) {
        self.introduced.remove(&task.tid);
    }

    /// Gives each of the `changed` threads its decision.
    pub fn decide(&mut self, changed: &[u32], processes: &mut Processes, recorder: &mut Recorder) {
        for &(task, global_tid) in changed.iter().filter_map(|tid| self.introduced.get(tid)) {
            let (action, image) = match processes.followed(task) {
                // The program's cache cannot tell which code is at an address now.
                Some(process) if process.remapped => (FORWARD, 0),
                Some(process) => (COUNT, process.image),
                // A decision written just after its exec would stick.
                None if processes.awaits(task) => (FORWARD, 0),
                None => (IGNORE, 0),
            };
            let thread = if action == COUNT {
                processes.thread_id(task, &mut recorder.builder.profile).index() as u32
            } else {
                0
            };
            // It fails only if the thread has ended.
            let _ = self.decisions.replace(&global_tid, &Decision { action, image, thread });
        }
        self.object.flush_log();
    }

    /// Makes modules of the code that has hits, so that work on them can start.
    pub fn announce(&self, processes: &Processes, recorder: &mut Recorder) -> FxHashSet<PaddedId> {
        let mut pending = FxHashSet::default();
        let mut unseen = code_by_id(processes);
        unseen.retain(|_, code| code.module.get().is_none());
        let _ = self.counts.for_each(|key, _| {
            pending.insert(key.build_id);
            if let Some(code) = unseen.remove(&key.build_id).filter(|code| processes.covers(code)) {
                recorder.module(&code);
            }
        });
        pending
    }

    /// Adds the counts to the recording. Call it once, after sampling has stopped.
    pub fn collect(&self, processes: &Processes, recorder: &mut Recorder) -> Result<()> {
        let code_by_id = code_by_id(processes);
        let collected = self.counts.for_each(|key, &count| {
            let metric = key.event as usize;
            match code_by_id.get(&key.build_id) {
                _ if key.offset == KERNEL_OFFSET => recorder.builder.profile.metrics[metric].kernel += count,
                None => recorder.builder.profile.metrics[metric].unknown += count,
                Some(code) if code.module.get().is_none() && !processes.covers(code) => {}
                Some(code) => {
                    let location = recorder.location(code, FileOffset(key.offset));
                    let stack = recorder.builder.stack(None, location);
                    recorder.builder.values(stack, ThreadId::new(key.thread as usize), None)[metric] += count;
                }
            }
        });
        collected.context("cannot read the counts from the kernel")
    }
}

/// Of several files with one build-id, the one kept is open and covered, if any is.
fn code_by_id(processes: &Processes) -> FxHashMap<PaddedId, Rc<Code>> {
    let mut all: Vec<&Rc<Code>> = processes.all_code().collect();
    all.sort_by_cached_key(|code| (processes.covers(code), code.elf().is_some(), code.path.clone()));
    all.into_iter().filter_map(|code| Some((padded_id(code)?, Rc::clone(code)))).collect()
}

pub fn padded_id(code: &Code) -> Option<PaddedId> {
    let (id, mut padded) = (code.build_id()?, PaddedId::default());
    padded.get_mut(..id.len())?.copy_from_slice(id);
    Some(padded)
}
