//! Places the probes in a process's runtime, and removes them for as long as they would cost too much.
//!
//! A process without probes is polled. Its probes are tried again after a pause, which doubles each time they cost too much.

use super::{MAX_PROCESSES, process::FollowedProcess, programs::Program};
use crate::{
    code::Handling,
    kernel::{
        bpf::{Map, MultiSupport, Object},
        clock,
        uprobe::{self, Detaching, Point, ProbeScope, Probes},
    },
    runtimes::{Action, TaskProbe},
    sources::budget::Budget,
    stacks::UnwindContext,
};
use anyhow::{Context, Result, ensure};
use lineheat_analysis::tasks::Tasks;
use lineheat_model::event::Event;
use lineheat_records::tasks::{Cookie, STEPPED, Throttle, signal};
use std::{sync::Arc, time::Duration};
use zerocopy::FromZeros;

/// The maps that need room only when tasks are followed, each with its number of entries.
pub const MAP_SIZES: [(&str, u32); 2] = [
    ("RESUMED_AT", 1 << 12),
    ("THROTTLES", MAX_PROCESSES as u32 + 1),
];

const PROGRAM: &str = "signal_task";
/// The probes may take this percentage of the process's running time, or of the elapsed time if that is longer.
pub const MAX_OVERHEAD: f64 = 3.0;
/// The overhead is averaged over this long, so a burst may take 15 ms.
const BUDGET_WINDOW: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(16);
// These are the costs to the target of a hit whose instruction the kernel emulates, of one that the kernel single-steps,
// and of copying a stack besides.
const EMULATED_HIT: Duration = Duration::from_micros(2);
const STEPPED_HIT: Duration = Duration::from_micros(7);
const STACK_COPY: Duration = Duration::from_micros(1);
/// Without `uprobe_multi` the kernel removes probes one by one, so more than this could not be removed in time.
const MAX_SINGLE_PROBES: usize = 32;

/// Why a process has no probes.
#[derive(Clone, PartialEq)]
pub enum Hindrance {
    /// The tasks switched too often.
    Overhead,
    /// Placing the probes failed, with this message.
    Refusal(String),
}

/// The probes of one process, over time. All times are on the source's clock.
pub struct Probing {
    placed: Option<Placed>,
    /// When the probes may next be placed.
    next_try: u64,
    pause: Duration,
    /// When the probes were last removed, or else when the process began to be followed.
    off_since: u64,
    /// The nanoseconds without probes before `off_since`.
    time_off: u64,
    pub hindrance: Option<Hindrance>,
}

struct Placed {
    probes: Probes,
    budget: Budget,
    /// The estimated cost of all hits so far.
    overhead: Duration,
    /// The running time or the elapsed time up to `last_check`, whichever was longer. The budget is a percentage of this.
    budgeted_time: Duration,
    last_check: u64,
    /// The process's running time since `last_check`, in nanoseconds.
    running_time: u64,
}

impl Probing {
    pub fn starting_at(time: u64) -> Self {
        Self {
            placed: None,
            next_try: time,
            pause: FIRST_PAUSE,
            off_since: time,
            time_off: 0,
            hindrance: None,
        }
    }

    pub fn is_on(&self) -> bool {
        self.placed.is_some()
    }

    /// Returns the nanoseconds for which the process had no probes. Call this only while the probes are off.
    pub fn time_without_probes(&self, now: u64) -> u64 {
        self.time_off + now.saturating_sub(self.off_since)
    }

    pub fn charge_hit(&mut self, is_stepped: bool, has_stack: bool) {
        if let Some(placed) = &mut self.placed {
            placed.overhead += if is_stepped {
                STEPPED_HIT
            } else {
                EMULATED_HIT
            };
            placed.overhead += STACK_COPY * u32::from(has_stack);
        }
    }

    fn turn_on(&mut self, probes: Probes, now: u64) {
        self.time_off = self.time_without_probes(now);
        self.placed = Some(Placed {
            probes,
            budget: Budget::new(MAX_OVERHEAD, BUDGET_WINDOW),
            overhead: Duration::ZERO,
            budgeted_time: Duration::ZERO,
            last_check: now,
            running_time: 0,
        });
    }
}

impl Placed {
    fn is_over_budget(&mut self, now: u64) -> bool {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_check, now));
        let running_time = std::mem::take(&mut self.running_time);
        self.budgeted_time += Duration::from_nanos(elapsed.max(running_time));
        self.budget
            .charge_and_check(self.budgeted_time, self.overhead)
    }
}

impl FollowedProcess {
    pub fn count_running_time(&mut self, event: &Event) {
        if let Some(placed) = &mut self.probing.placed {
            placed.running_time += event.tick_length().unwrap_or(0);
        }
    }
}

/// Places and removes the probes of all processes.
pub struct Prober {
    throttles: Map<u32, Throttle>,
    /// The probes that the command got before its exec.
    early: Option<EarlyProbes>,
    /// The removals that other threads are busy with.
    detaching: Vec<Detaching>,
}

struct EarlyProbes {
    pid: u32,
    program: Arc<Program>,
    probes: Probes,
}

impl Prober {
    pub fn new(object: &Object) -> Option<Self> {
        Some(Self {
            throttles: object.map("THROTTLES").ok()?,
            early: None,
            detaching: Vec::new(),
        })
    }

    /// Gives a command its probes while it is paused before its exec, so that even its first task is seen. A process keeps its probes
    /// across an exec. If this fails, it is tried again once the command runs, and reported then.
    pub fn place_before_exec(&mut self, object: &Object, program: &Arc<Program>, pid: u32) {
        self.early = self
            .place(object, program, pid)
            .ok()
            .map(|probes| EarlyProbes {
                pid,
                program: Arc::clone(program),
                probes,
            });
    }

    /// Hands a process the probes that it got before its exec. Returns false if it got none.
    pub fn adopt_early_probes(&mut self, process: &mut FollowedProcess, now: u64) -> bool {
        let are_its_own = |early: &mut EarlyProbes| {
            early.pid == process.pid && Arc::ptr_eq(&early.program, &process.program)
        };
        if let Some(early) = self.early.take_if(are_its_own) {
            process.probing.turn_on(early.probes, now);
        }
        process.probing.is_on()
    }

    pub fn drop_early_probes(&mut self) {
        self.detaching
            .extend(self.early.take().map(|early| early.probes.detach()));
    }

    fn has_dropped_signals(&self, pid: u32) -> bool {
        let throttle = self.throttles.get(&pid).ok().flatten();
        throttle.is_none_or(|throttle| throttle.has_dropped != 0)
    }

    /// Removes a process's probes if they cost too much, and places them if it is time for that. After the ring has dropped a hit, the
    /// states of the tasks are not known, so they are polled then too.
    pub fn regulate(
        &mut self,
        object: &Object,
        process: &mut FollowedProcess,
        tasks: &mut Tasks,
        context: &mut UnwindContext,
    ) {
        let now = clock::now();
        let probing = &mut process.probing;
        if let Some(placed) = &mut probing.placed {
            if placed.is_over_budget(now) || self.has_dropped_signals(process.pid) {
                log::info!("pid {}: its tasks switch too often for probes", process.pid);
                probing.hindrance = Some(Hindrance::Overhead);
                probing.next_try = now + probing.pause.as_nanos() as u64;
                probing.pause = MAX_PAUSE.min(2 * probing.pause);
                self.remove(process, now);
                process.listings.start_afresh();
                tasks.set_probed(process.pid, false, context.recorder.since_start(now));
            }
            return;
        }
        // The memory is opened first, because placing the first probes takes a while and the process may end meanwhile.
        if now < probing.next_try || process.image().is_none() {
            return;
        }
        match self.place(object, &process.program, process.pid) {
            Ok(probes) => {
                // The probes report only changes, so the states that they start from are read first.
                process.list_tasks(tasks, context);
                process.probing.turn_on(probes, now);
                tasks.set_probed(process.pid, true, context.recorder.since_start(now));
            }
            Err(error) => {
                process.probing.hindrance = Some(Hindrance::Refusal(format!("{error:#}")));
                process.probing.next_try = u64::MAX;
            }
        }
    }

    /// Starts to remove a process's probes, if it has any.
    pub fn remove(&mut self, process: &mut FollowedProcess, now: u64) {
        if let Some(placed) = process.probing.placed.take() {
            process.probing.off_since = now;
            // Without its throttle the process reports no more hits, even while its probes are still being removed.
            let _ = self.throttles.remove(&process.pid);
            self.detaching.retain(|detaching| !detaching.is_finished());
            self.detaching.push(placed.probes.detach());
        }
    }

    fn place(&self, object: &Object, program: &Program, pid: u32) -> Result<Probes> {
        let probes = program.runtime.probes();
        ensure!(!probes.is_empty(), "its scheduler has no place for probes");
        ensure!(
            probes.len() <= MAX_SINGLE_PROBES || uprobe::multi_support() == MultiSupport::Full,
            "this kernel is too slow at removing {} probes; use Linux 6.10 or later",
            probes.len()
        );
        let mut points = Vec::with_capacity(probes.len());
        for probe in probes {
            let offset = program.file.segments.offset_of(probe.address);
            points.push(Point {
                offset: offset.context("its scheduler lies outside its file")?,
                cookie: cookie_of(probe).0,
            });
        }
        self.throttles.insert(&pid, &Throttle::new_zeroed())?;
        let scope = ProbeScope::Processes(&[pid]);
        uprobe::attach(object, PROGRAM, &program.file, &points, scope).inspect_err(|_| {
            let _ = self.throttles.remove(&pid);
        })
    }
}

fn cookie_of(probe: &TaskProbe) -> Cookie {
    let flags = if probe.handling == Handling::Emulated {
        0
    } else {
        STEPPED
    };
    let cookie = |signal: u32| Cookie::new(signal | flags);
    match probe.action {
        Action::ChangeStatus {
            id_offset,
            entry_offset,
        } => cookie(signal::CHANGE_STATUS).with_offsets(id_offset, entry_offset),
        Action::StartPoll { id_offset } => cookie(signal::RESUME).with_offsets(id_offset, 0),
        Action::EndPoll => cookie(signal::END_POLL),
        Action::Wake => cookie(signal::WAKE),
        Action::WakeRoot => cookie(signal::WAKE_ROOT),
        Action::Spawn { next_id } => {
            // Code and data of one file lie within 2 GiB of each other.
            let distance = next_id.0.wrapping_sub(probe.address.0) as i32;
            cookie(signal::SPAWN).with_distance_to_counter(distance)
        }
    }
}
