//! The user-space side of the BPF sampler: loading it, telling it which threads to count, and
//! reading its counts. `profiler-ebpf/src/sampler/main.rs` is the other side.
//!
//! Where neither callers nor times are wanted, the program sums samples in a map, and user space
//! sees none of them singly:
//!
//! 1. The program *introduces* a thread that it has not met, through a perf record.
//! 2. User space writes a *decision* for the thread: count it, ignore it, or forward its samples.
//! 3. The program adds each counted sample to a map, by thread, build-id and file offset.
//! 4. Every few seconds user space starts a new *epoch*, and takes out the counts of the last one.

use super::{
    Settings,
    go_programs::GoPrograms,
    perf_events::PerfEvents,
    stack_ring::{self, StackRing},
};
use crate::{
    elf::FileOffset,
    kernel::{
        bpf::{Map, Object, ObjectName},
        btf::Btf,
        perf,
    },
    process::{Code, Processes, Task},
    sources::{family::Family, tasks, waits::Scheduler},
    stacks::Recorder,
};
use anyhow::{Context, Result};
use lineheat_model::{
    event::{Actor, CallStack, Event, EventKind, Sample},
    profile::{Id, Place, ThreadId},
};
use lineheat_records::{
    sampler::{
        BUILD_ID_SIZE, COOKIE_FORWARD, COOKIE_WALL, COOKIE_WEIGHTED, COUNT, Decision, FORWARD,
        HitKey, Hits, IGNORE, KERNEL_OFFSET,
    },
    stacks::MAX_BYTES,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    rc::Rc,
};

const COUNTING_PROGRAM: &str = "sample";
const STACK_PROGRAM: &str = "sample_stack";
/// A longer epoch means fewer insertions into the map, but a fuller map.
const EPOCH_NS: u64 = 5_000_000_000;
/// An epoch's counts are final this long after its end. By then user space has read the records of
/// the mappings that those counts are in.
const SETTLING_NS: u64 = 100_000_000;

/// A build-id as the kernel reports it, padded with zeros.
pub type PaddedBuildId = [u8; BUILD_ID_SIZE];

pub struct BpfSampler {
    object: Object,
    /// This is present if the program copies stacks itself.
    pub stack_ring: Option<StackRing>,
    /// This is present together with `stack_ring`.
    pub go_programs: Option<GoPrograms>,
    /// This is present if waits are wanted, until the sampler takes it.
    pub scheduler: Option<Scheduler>,
    /// Why stacks and waits are left to perf although they are wanted, such as a kernel without BTF.
    pub stacks_error: Option<anyhow::Error>,
    /// The decision for each thread, by its id in the initial PID namespace.
    decisions: Map<u32, Decision>,
    counts: Map<HitKey, Hits>,
    epoch: u32,
    epoch_start: u64,
    /// The introduced threads, by their ids in lineheat's PID namespace.
    introduced: FxHashMap<u32, Introduction>,
    /// The program stays attached to the perf events for as long as these are open.
    links: Vec<OwnedFd>,
}

#[derive(Clone, Copy)]
struct Introduction {
    task: Task,
    /// The thread's id in the initial PID namespace, which is the one that BPF sees.
    global_tid: u32,
}

/// Checks that the kernel accepts the sampler.
pub fn check_bpf() -> Result<()> {
    Object::load(ObjectName::Sampler, &[])?.program(COUNTING_PROGRAM, 0)?;
    Ok(())
}

impl BpfSampler {
    /// Loads the programs, and starts to follow the descendants of `pids`. With no `pids`, every
    /// thread on the machine is introduced.
    pub fn load(settings: &Settings, pids: &[u32], command_pid: Option<u32>) -> Result<Self> {
        let cpus = perf::online_cpus();
        let btf = settings.stacks.then(Btf::of_kernel);
        let ring_bytes = stack_ring::ring_bytes(cpus.len(), settings.is_continuous);
        let mut map_sizes = vec![
            ("INTRODUCTIONS", cpus.iter().max().unwrap_or(&0) + 1),
            ("COUNTS", settings.map_entries),
        ];
        if let Some(Ok(_)) = btf {
            map_sizes.push(("EVENTS", ring_bytes));
            if settings.wall {
                map_sizes.extend(Scheduler::MAP_SIZES);
                map_sizes.extend(tasks::MAP_SIZES);
            }
        }
        let mut object = Object::load(ObjectName::Sampler, &map_sizes)?;
        Family::follow(&mut object, pids)?;
        object.attach_to_tracepoint("forget_thread", "sched_process_exit")?;
        object.attach_to_tracepoint("forget_image", "sched_process_exec")?;
        let mut sampler = Self {
            decisions: object.map("DECISIONS")?,
            counts: object.map("COUNTS")?,
            object,
            stack_ring: None,
            go_programs: None,
            scheduler: None,
            stacks_error: None,
            epoch: 0,
            epoch_start: 0,
            introduced: FxHashMap::default(),
            links: Vec::new(),
        };
        if let Some(btf) = btf {
            let load = |btf| sampler.load_stack_programs(&btf, ring_bytes, settings, command_pid);
            sampler.stacks_error = btf.and_then(load).err();
        }
        Ok(sampler)
    }

    /// Loads the programs that copy stacks and follow the scheduler: either all of them, or none.
    fn load_stack_programs(
        &mut self,
        btf: &Btf,
        ring_bytes: u32,
        settings: &Settings,
        command_pid: Option<u32>,
    ) -> Result<()> {
        self.object.program(STACK_PROGRAM, 0)?;
        let max_stack_bytes = settings.stack_bytes.unwrap_or(MAX_BYTES);
        let ring = StackRing::new(&self.object, btf, ring_bytes, max_stack_bytes)?;
        let go_programs = GoPrograms::new(&self.object, btf)?;
        if settings.wall {
            self.scheduler = Some(Scheduler::attach(&mut self.object, btf, command_pid)?);
        }
        self.stack_ring = Some(ring);
        self.go_programs = Some(go_programs);
        Ok(())
    }

    /// Returns the object, if its programs copy stacks. Only then can it take the probes of a runtime.
    pub fn object_with_stacks(&self) -> Option<&Object> {
        self.stack_ring.as_ref().map(|_| &self.object)
    }

    /// Attaches the sampling program to each of the perf events.
    pub fn attach(mut self, perf_events: &PerfEvents, settings: &Settings) -> Result<Self> {
        let introductions = self.object.map("INTRODUCTIONS")?;
        for opened in &perf_events.sideband.stream.events {
            introductions.insert(&opened.cpu, &opened.event.as_fd().as_raw_fd())?;
        }
        let program = if self.stack_ring.is_some() {
            STACK_PROGRAM
        } else {
            COUNTING_PROGRAM
        };
        for (metric, event) in settings.events.iter().enumerate() {
            // A tracepoint takes another type of program, and that would filter the tracepoint for
            // every user on the machine.
            if event.is_tracepoint() {
                continue;
            }
            for opened in perf_events.opened_for(metric) {
                let cookie = self.cookie(metric, opened.is_precise, settings);
                let link = self
                    .object
                    .attach_to_event(program, opened.event.as_fd(), cookie)?;
                self.links.push(link);
            }
        }
        Ok(self)
    }

    /// Returns the value that tells the program which metric an event is, and how to treat it.
    fn cookie(&self, metric: usize, is_precise: bool, settings: &Settings) -> u64 {
        let event = &settings.events[metric];
        // A count in the map has no time and no callers. It also takes its file from where the
        // interrupt landed, which for a precise event is not where the event happened.
        let are_counts_too_coarse =
            self.stack_ring.is_none() && (settings.stacks || settings.keeps_time || is_precise);
        let mut cookie = metric as u64;
        if are_counts_too_coarse || event.is_in_kernel() || settings.is_continuous {
            cookie |= COOKIE_FORWARD;
        }
        if event.is_weighted() {
            cookie |= COOKIE_WEIGHTED;
        }
        if settings.tick_period(metric).is_some() {
            cookie |= COOKIE_WALL;
        }
        cookie
    }

    /// Notes a thread that the program has met for the first time.
    pub fn introduce(&mut self, task: Task, global_tid: u32, processes: &mut Processes) {
        let is_outside_namespace = task.tid == 0;
        if is_outside_namespace {
            self.write_decision(global_tid, Decision::uncounted(IGNORE));
        } else {
            self.introduced
                .insert(task.tid, Introduction { task, global_tid });
            processes.changed.push(task.tid);
        }
    }

    /// Forgets a thread at its exit or exec, as the program has already done.
    pub fn forget(&mut self, task: Task) {
        self.introduced.remove(&task.tid);
    }

    /// Writes a new decision for each of the `changed` threads that has been introduced.
    pub fn decide(&mut self, changed: &[u32], processes: &mut Processes, recorder: &mut Recorder) {
        for introduction in changed.iter().filter_map(|tid| self.introduced.get(tid)) {
            let task = introduction.task;
            let decision = match processes.followed(task) {
                // Code was mapped over other code, as by `dlclose` and `dlopen`, so the program's page
                // cache is out of date. User space resolves each sample by the mappings of its moment.
                Some(process) if process.remapped => Decision::uncounted(FORWARD),
                Some(process) => {
                    let image = process.image;
                    let thread = processes.thread_id(task, &mut recorder.builder.profile);
                    Decision {
                        action: COUNT,
                        image,
                        thread: thread.index() as u32,
                    }
                }
                // The command is about to exec. An `IGNORE` that landed just after would stay.
                None if processes.awaits(task) => Decision::uncounted(FORWARD),
                None => Decision::uncounted(IGNORE),
            };
            self.write_decision(introduction.global_tid, decision);
        }
        self.object.flush_log();
    }

    fn write_decision(&self, global_tid: u32, decision: Decision) {
        // This fails only if the thread has ended, and then it needs no decision.
        let _ = self.decisions.replace(&global_tid, &decision);
    }

    /// Emits the counts that are final at `now`, and removes them from the kernel. Returns the
    /// build-ids of the code that the remaining counts are in.
    pub fn drain_final_counts(
        &mut self,
        now: u64,
        processes: &Processes,
        recorder: &mut Recorder,
    ) -> Result<FxHashSet<PaddedBuildId>> {
        let is_previous_epoch_settling = now - self.epoch_start < SETTLING_NS;
        let first_open_epoch = self.epoch.saturating_sub(is_previous_epoch_settling.into());
        if now - self.epoch_start >= EPOCH_NS {
            self.epoch += 1;
            self.epoch_start = now;
            self.object.map("EPOCH")?.insert(&0u32, &self.epoch)?;
        }
        let code_by_id = CodeById::new(processes);
        let mut emitted = Vec::new();
        let mut remaining = FxHashSet::default();
        let visit = |key: &HitKey, hits: &Hits| {
            if key.epoch < first_open_epoch {
                emitted.push(*key);
                code_by_id.emit_counts(key, hits, recorder);
            } else if remaining.insert(key.build_id) {
                code_by_id.announce(&key.build_id, recorder);
            }
        };
        self.counts
            .for_each(visit)
            .and_then(|()| self.counts.remove_all(&emitted))
            .context(COUNTS_UNREADABLE)?;
        Ok(remaining)
    }

    /// Emits all counts. Sampling must have stopped.
    pub fn drain_all_counts(&self, processes: &Processes, recorder: &mut Recorder) -> Result<()> {
        let code_by_id = CodeById::new(processes);
        self.counts
            .for_each(|key, hits| code_by_id.emit_counts(key, hits, recorder))
            .context(COUNTS_UNREADABLE)
    }
}

const COUNTS_UNREADABLE: &str = "cannot read the counts from the kernel";

/// Finds the code behind the build-ids by which the kernel counts.
struct CodeById<'a> {
    processes: &'a Processes,
    code: FxHashMap<PaddedBuildId, &'a Rc<Code>>,
}

impl<'a> CodeById<'a> {
    /// Of several files with one build-id, this prefers one that is profiled, and then one that is open.
    fn new(processes: &'a Processes) -> Self {
        let mut best_last: Vec<&Rc<Code>> = processes.all_code().collect();
        best_last.sort_by_key(|&code| (processes.covers(code), code.elf().is_some(), &code.path));
        let code = best_last
            .into_iter()
            .filter_map(|code| Some((padded_build_id(code)?, code)))
            .collect();
        Self { processes, code }
    }

    fn is_wanted(&self, code: &Code) -> bool {
        code.module.get().is_some() || self.processes.covers(code)
    }

    /// Adds the code's module to the profile ahead of its counts, so that work on its debuginfo can
    /// start.
    fn announce(&self, build_id: &PaddedBuildId, recorder: &mut Recorder) {
        if let Some(code) = self.code.get(build_id)
            && self.is_wanted(code)
        {
            recorder.module(code);
        }
    }

    fn emit_counts(&self, key: &HitKey, hits: &Hits, recorder: &mut Recorder) {
        let place = match self.code.get(&key.build_id) {
            _ if key.offset == KERNEL_OFFSET => Place::Kernel,
            None => Place::Unknown,
            Some(code) if !self.is_wanted(code) => return,
            Some(code) => {
                let location = recorder.location(code, FileOffset(key.offset));
                Place::Stack(recorder.builder.stack(None, location))
            }
        };
        let thread = ThreadId::new(key.thread as usize);
        let row = &recorder.builder.profile.threads[thread];
        let sample = Sample {
            count: hits.samples,
            ..Sample::new(key.event as usize, CallStack::at(place), hits.weight)
        };
        recorder.emit(&Event {
            time: 0,
            actor: Actor {
                pid: row.pid,
                tid: row.tid,
            },
            thread: Some(thread),
            kind: EventKind::Counts(sample),
        });
    }
}

pub fn padded_build_id(code: &Code) -> Option<PaddedBuildId> {
    let id = code.build_id()?;
    let mut padded = PaddedBuildId::default();
    padded.get_mut(..id.len())?.copy_from_slice(id);
    Some(padded)
}
