//! User space's side of the BPF sampler: telling it which threads to count,
//! and reading its counts.

use super::{Settings, sources::Sources};
use crate::{
    collect::Recorder,
    elf::FileOffset,
    kernel::bpf::{self, Map, Object},
    process::{Code, Processes, Task},
    profile::{Id, Profile, ThreadId},
};
use anyhow::{Context, Result};
use aya::programs::PerfEvent;
use lineheat_records::sampler::{
    BUILD_ID_SIZE, COOKIE_FORWARD, COUNT, Decision, FORWARD, HitKey, IGNORE, KERNEL_OFFSET,
};
use rustc_hash::FxHashMap;
use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    rc::Rc,
};

type PaddedId = [u8; BUILD_ID_SIZE];

pub struct KernelCounts {
    object: Object,
    decisions: Map<u32, Decision>,
    counts: Map<HitKey, u64>,
    /// By thread id: the thread, and its id in the initial PID namespace.
    introduced: FxHashMap<u32, (Task, u32)>,
    _links: Vec<OwnedFd>,
}

/// Whether the kernel takes the sampler.
pub fn check_bpf() -> Result<()> {
    Ok(Object::load(bpf::object!("sampler"), &[])?.program::<PerfEvent>("sample")?.load()?)
}

impl KernelCounts {
    pub fn attach(sources: &Sources, settings: &Settings) -> Result<Self> {
        let sideband = &sources.sideband.stream.events;
        let cpu_count = sideband.iter().map(|opened| opened.cpu + 1).max().unwrap_or(1);
        let sizes = [("INTRODUCTIONS", cpu_count), ("COUNTS", settings.map_entries)];
        let mut object = Object::load(bpf::object!("sampler"), &sizes)?;
        let introductions = object.map("INTRODUCTIONS")?;
        for opened in sideband {
            introductions.insert(&opened.cpu, &opened.event.as_fd().as_raw_fd())?;
        }
        object.attach_tracepoint("forget_thread", "sched_process_exit")?;
        object.attach_tracepoint("forget_image", "sched_process_exec")?;
        let (decisions, counts) = (object.map("DECISIONS")?, object.map("COUNTS")?);
        let program: &mut PerfEvent = object.program("sample")?;
        program.load()?;
        let mut links = Vec::new();
        for (opened, &metric) in sources.samples.events.iter().zip(&sources.metrics) {
            let forward = settings.stack_bytes.is_some() || settings.events[metric].is_scheduling();
            let cookie = metric as u64 | if forward { COOKIE_FORWARD } else { 0 };
            links.push(bpf::attach_to_perf_event(program.fd()?.as_fd(), opened.event.as_fd(), cookie)?);
        }
        Ok(Self { object, decisions, counts, introduced: FxHashMap::default(), _links: links })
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
    pub fn decide(&mut self, changed: &[u32], processes: &mut Processes, profile: &mut Profile) {
        for &(task, global_tid) in changed.iter().filter_map(|tid| self.introduced.get(tid)) {
            let (action, image) = match processes.followed(task) {
                // The program's cache cannot tell which code is at an address now.
                Some(process) if process.remapped => (FORWARD, 0),
                Some(process) => (COUNT, process.image),
                // A decision written just after its exec would stick.
                None if processes.awaits(task) => (FORWARD, 0),
                None => (IGNORE, 0),
            };
            let thread = if action == COUNT { processes.thread_id(task, profile).index() as u32 } else { 0 };
            // It fails only if the thread has ended.
            let _ = self.decisions.replace(&global_tid, &Decision { action, image, thread });
        }
        self.object.flush_log();
    }

    /// Makes modules of the code that has hits, so that work on them can start.
    pub fn announce_modules(&self, processes: &Processes, recorder: &mut Recorder) {
        let mut unseen = code_by_id(processes);
        unseen.retain(|_, code| code.module.get().is_none());
        let _ = self.counts.for_each(|key, _| {
            if let Some(code) = unseen.remove(&key.build_id).filter(|code| processes.covers(code)) {
                recorder.module(&code);
            }
        });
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
    let entry = |code: &Rc<Code>| {
        let (id, mut padded) = (code.build_id()?, PaddedId::default());
        padded.get_mut(..id.len())?.copy_from_slice(id);
        Some((padded, Rc::clone(code)))
    };
    all.into_iter().filter_map(entry).collect()
}
