//! User space's side of the BPF sampler: telling it which threads to count,
//! and reading its counts.

use super::{
    Settings,
    copies::{self, Copies},
    hits,
    sources::Sources,
};
use crate::{
    elf::FileOffset,
    kernel::{
        bpf::{Map, Object, ObjectName},
        btf::Btf,
        perf,
    },
    process::{Code, Processes, Task},
    sources::{family::Family, waits::Scheduler},
    stacks::Recorder,
};
use anyhow::{Context, Result};
use lineheat_model::profile::{Id, Key, Place, ThreadId};
use lineheat_records::sampler::{
    BUILD_ID_SIZE, COOKIE_FORWARD, COOKIE_WALL, COOKIE_WEIGHTED, COUNT, Decision, FORWARD, HitKey,
    Hits, IGNORE, KERNEL_OFFSET,
};
use lineheat_records::stacks::MAX_BYTES;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    rc::Rc,
};

const PROGRAM: &str = "sample";
const STACK_PROGRAM: &str = "sample_stack";
/// In nanoseconds. A longer epoch means fewer insertions, and a fuller map.
const EPOCH: u64 = 5_000_000_000;
/// An epoch is final this long after its end, when the mappings that its hits need have been read too.
const SETTLING: u64 = 100_000_000;

pub type PaddedId = [u8; BUILD_ID_SIZE];

pub struct KernelCounts {
    object: Object,
    /// Present where the program copies stacks itself.
    pub copies: Option<Copies>,
    /// Until the waits take it.
    pub scheduler: Option<Scheduler>,
    /// Why stacks and waits are left to perf, though they are wanted.
    pub lack: Option<anyhow::Error>,
    decisions: Map<u32, Decision>,
    counts: Map<HitKey, Hits>,
    /// The present epoch, and when it began.
    epoch: (u32, u64),
    /// By thread id: the thread, and its id in the initial PID namespace.
    introduced: FxHashMap<u32, (Task, u32)>,
    links: Vec<OwnedFd>,
}

/// Whether the kernel takes the sampler.
pub fn check_bpf() -> Result<()> {
    Ok(Object::load(ObjectName::Sampler, &[])?
        .program(PROGRAM, 0)
        .map(drop)?)
}

impl KernelCounts {
    /// With no `pids`, every thread is asked about.
    pub fn load(settings: &Settings, pids: &[u32]) -> Result<Self> {
        let cpus = perf::online_cpus();
        let btf = settings.stacks.then(Btf::of_kernel);
        let ring_bytes = copies::ring_bytes(cpus.len(), settings.is_continuous);
        let mut sizes = vec![
            ("INTRODUCTIONS", cpus.iter().max().unwrap_or(&0) + 1),
            ("COUNTS", settings.map_entries),
        ];
        if let Some(Ok(_)) = btf {
            sizes.push(("EVENTS", ring_bytes));
            sizes.extend(Scheduler::SIZES.into_iter().filter(|_| settings.wall));
        }
        let mut object = Object::load(ObjectName::Sampler, &sizes)?;
        Family::follow(&mut object, pids)?;
        object.attach_to_tracepoint("forget_thread", "sched_process_exit")?;
        object.attach_to_tracepoint("forget_image", "sched_process_exec")?;
        let whole_stacks = btf.map(|btf| {
            let btf = btf?;
            object.program(STACK_PROGRAM, 0)?;
            let copies = Copies::new(
                &object,
                &btf,
                ring_bytes,
                settings.stack_bytes.unwrap_or(MAX_BYTES),
            )?;
            Ok((
                copies,
                settings
                    .wall
                    .then(|| Scheduler::attach(&mut object, &btf))
                    .transpose()?,
            ))
        });
        let (copies, scheduler, lack) = match whole_stacks {
            Some(Ok((copies, scheduler))) => (Some(copies), scheduler, None),
            other => (None, None, other.and_then(Result::err)),
        };
        let decisions = object.map("DECISIONS")?;
        let counts = object.map("COUNTS")?;
        let (introduced, links) = Default::default();
        Ok(Self {
            object,
            copies,
            scheduler,
            lack,
            decisions,
            counts,
            epoch: (0, 0),
            introduced,
            links,
        })
    }

    pub fn attach(mut self, sources: &Sources, settings: &Settings) -> Result<Self> {
        let introductions = self.object.map("INTRODUCTIONS")?;
        for opened in &sources.sideband.stream.events {
            introductions.insert(&opened.cpu, &opened.event.as_fd().as_raw_fd())?;
        }
        for (opened, &metric) in sources.samples.events.iter().zip(&sources.metrics) {
            // A tracepoint takes another kind of program, which would filter it for every user on the machine.
            let Some(event) = settings
                .events
                .get(metric)
                .filter(|event| !event.is_tracepoint())
            else {
                continue;
            };
            // Counts have no times and no callers, and take their file from where the interrupt came.
            let needs_each = self.copies.is_none()
                && (settings.stacks || settings.keeps_time || opened.is_precise);
            let flags = [
                (
                    needs_each || event.is_in_kernel() || settings.is_continuous,
                    COOKIE_FORWARD,
                ),
                (event.is_weighted(), COOKIE_WEIGHTED),
                (
                    settings
                        .wall_timer()
                        .is_some_and(|(timer, _)| timer == metric),
                    COOKIE_WALL,
                ),
            ];
            let cookie = flags
                .into_iter()
                .filter(|(is_set, _)| *is_set)
                .fold(metric as u64, |all, (_, flag)| all | flag);
            let program = if self.copies.is_some() {
                STACK_PROGRAM
            } else {
                PROGRAM
            };
            self.links.push(
                self.object
                    .attach_to_event(program, opened.event.as_fd(), cookie)?,
            );
        }
        Ok(self)
    }

    /// Notes a thread that the program has met for the first time.
    pub fn introduce(&mut self, task: Task, global_tid: u32, processes: &mut Processes) {
        if task.tid == 0 {
            let _ = self.decisions.replace(
                &global_tid,
                &Decision {
                    action: IGNORE,
                    image: 0,
                    thread: 0,
                },
            );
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
                processes
                    .thread_id(task, &mut recorder.builder.profile)
                    .index() as u32
            } else {
                0
            };
            // It fails only if the thread has ended.
            let _ = self.decisions.replace(
                &global_tid,
                &Decision {
                    action,
                    image,
                    thread,
                },
            );
        }
        self.object.flush_log();
    }

    /// Moves the counts that are final at `now` from the kernel to the recording. With no `now`, sampling has
    /// stopped, and all are. Returns the code that the other counts are in.
    pub fn drain(
        &mut self,
        now: Option<u64>,
        processes: &Processes,
        recorder: &mut Recorder,
    ) -> Result<FxHashSet<PaddedId>> {
        let (epoch, began) = self.epoch;
        if let Some(now) = now.filter(|now| now - began >= EPOCH) {
            self.object.map("EPOCH")?.insert(&0u32, &(epoch + 1))?;
            self.epoch = (epoch + 1, now);
        }
        let first_open = now.map_or(u32::MAX, |now| {
            epoch.saturating_sub((now - began < SETTLING).into())
        });
        let code_by_id = code_by_id(processes);
        let mut taken = Vec::new();
        let mut pending = FxHashSet::default();
        let read = self.counts.for_each(|key, &hits| {
            let code = code_by_id.get(&key.build_id);
            let is_wanted = |code: &Code| code.module.get().is_some() || processes.covers(code);
            if key.epoch >= first_open {
                // Making the module now lets work on its debuginfo start.
                code.filter(|code| pending.insert(key.build_id) && is_wanted(code))
                    .inspect(|code| _ = recorder.module(code));
                return;
            }
            taken.push(*key);
            let place = match code {
                _ if key.offset == KERNEL_OFFSET => Place::Kernel,
                None => Place::Unknown,
                Some(code) if !is_wanted(code) => return,
                Some(code) => {
                    let location = recorder.location(code, FileOffset(key.offset));
                    Place::Stack(recorder.builder.stack(None, location))
                }
            };
            let thread = ThreadId::new(key.thread as usize);
            hits::add(
                &mut recorder.builder,
                Key::of(place, Some(thread)),
                key.event as usize,
                hits,
                None,
            );
        });
        let removed = read.and_then(|()| {
            if now.is_some() {
                self.counts.remove_all(&taken)
            } else {
                Ok(())
            }
        });
        removed
            .map(|()| pending)
            .context("cannot read the counts from the kernel")
    }
}

/// Of several files with one build-id, the one kept is open and covered, if any is.
fn code_by_id(processes: &Processes) -> FxHashMap<PaddedId, Rc<Code>> {
    let mut all: Vec<&Rc<Code>> = processes.all_code().collect();
    all.sort_by_cached_key(|code| {
        (
            processes.covers(code),
            code.elf().is_some(),
            code.path.clone(),
        )
    });
    all.into_iter()
        .filter_map(|code| Some((padded_id(code)?, Rc::clone(code))))
        .collect()
}

pub fn padded_id(code: &Code) -> Option<PaddedId> {
    let id = code.build_id()?;
    let mut padded = PaddedId::default();
    padded.get_mut(..id.len())?.copy_from_slice(id);
    Some(padded)
}
