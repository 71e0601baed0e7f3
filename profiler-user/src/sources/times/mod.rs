//! Counting and timing the transitions between probes in one function, in the kernel.

mod calibration;
mod descendants;
mod executable;
mod gate_points;
mod placement;

pub use executable::{open, probed_file};

use crate::{
    kernel::{
        bpf::{Map, Object, ObjectName, PerCpuCounter},
        uprobe::{self, Point, Probes},
    },
    probes::{Plan, Subject, lines},
    process::Target,
    recording::Binary,
};
use crate::{
    sources::{Collected, Collector, Next, family::Family},
    stacks::Recorder,
};
use anyhow::{Context, Result, anyhow};
use calibration::Calibration;
use descendants::{Descendants, StartGates};
use lineheat_model::profile::{
    Count, Key, Place, Profile, Run, Thread,
    flow::{self, COUNT},
    library,
};
use lineheat_records::times::{Misses, Site, Status};
use placement::Placement;
use rustc_hash::FxHashSet;
use std::{
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

const PROGRAM: &str = "pass_site";
const UNREADABLE: &str = "cannot read the counts from the kernel";
/// Of all histograms together.
const MAX_BARS: u32 = 1 << 18;
/// The session compares the overhead with its budget at each poll.
const BETWEEN_POLLS: Duration = Duration::from_millis(50);
const BETWEEN_SWEEPS: Duration = Duration::from_millis(250);
const TRACEPOINTS: [(&str, &str); 4] = [
    ("note_preemption", "sched_switch"),
    ("note_fork", "task_newtask"),
    ("forget_calls", "sched_process_exec"),
    ("forget_thread", "sched_process_exit"),
];

pub struct Settings<'a> {
    pub subject: &'a Subject,
    pub binary: &'a Binary,
    /// One for each function.
    pub plans: &'a [Plan<'a>],
    /// How many different transitions the kernel has room for.
    pub map_entries: u32,
    /// Whether a command's probes go on every process that maps the file, so that no descendant waits for its own.
    pub shares_probes: bool,
}

pub struct LineTimer<'a> {
    settings: &'a Settings<'a>,
    /// Present if the target is a command whose new processes can be held until they have probes.
    descendants: Option<Descendants>,
    placement: Placement<'a>,
    calibration_probes: Probes,
    object: Object,
    status: Map<u32, Status>,
    /// In nanoseconds.
    overhead: PerCpuCounter,
    /// Present if the target is a command.
    family: Option<Family>,
    last_sweep: Instant,
    pid: u32,
}

impl<'a> LineTimer<'a> {
    pub fn new(settings: &'a Settings<'a>, target: &Target, pids: &[u32]) -> Result<Self> {
        uprobe::check_rights()?;
        let elf = &settings.subject.elf;
        let first_spare_site = settings
            .plans
            .iter()
            .map(|plan| plan.probes.len() as u32)
            .sum::<u32>();
        let (object, family) = load(
            first_spare_site + calibration::SITES,
            settings.map_entries,
            pids,
        )
        .map_err(|error| {
            anyhow!(
                "the kernel refused BPF ({}); `lineheat doctor` says what it lacks",
                error.root_cause()
            )
        })?;
        let sites = object.map("SITES")?;
        let status = object.map("STATUS")?;
        set_live(&status, true)?;
        let calibration = Calibration::run(&object, &sites, first_spare_site)?;
        set_live(&status, false)?;

        let mut placement = Placement::new(
            &object,
            elf,
            enter_sites(settings.plans, &calibration, &sites)?,
        )?;
        let mut gates = None;
        let mut needs_sharing = settings.shares_probes;
        if let (Target::Command(command), false) = (target, settings.shares_probes) {
            let is_alone = executable::keeps_to_itself(command, elf);
            gates = StartGates::find(command, elf, is_alone);
            // Without gates, shared probes are the only way to count a child.
            needs_sharing = gates.is_none() && !is_alone;
        }
        if needs_sharing {
            placement.share(&object)?;
        } else {
            for &pid in pids {
                placement.attach(&object, pid)?;
            }
        }
        let descendants = gates
            .map(|gates| Descendants::follow(&object, elf, gates))
            .transpose()?;
        Ok(Self {
            settings,
            descendants,
            placement,
            calibration_probes: calibration.probes,
            status,
            overhead: object.counter("OVERHEAD")?,
            object,
            family: matches!(target, Target::Command(_)).then_some(family),
            last_sweep: Instant::now(),
            pid: pids.first().copied().unwrap_or(0),
        })
    }

    /// The reasons why counts may be too low, as far as the probes' placement tells.
    fn gaps(&self) -> Result<Vec<String>> {
        let mut reasons = Vec::from_iter(
            self.settings
                .plans
                .iter()
                .flat_map(|plan| plan.warnings.iter().cloned()),
        );
        let missed = self.missed_processes()?;
        if missed != 0 {
            let noun = if missed == 1 { "process" } else { "processes" };
            reasons.push(format!(
                "{missed} {noun} ran without probes, so counts may be too low; \
                 --share-probes counts all, and slows other processes that run the file"
            ));
        }
        if self.placement.has_lost_process {
            let reason = "a process outlived its main thread and lost its probes, so counts may be too low; \
                          use Linux 6.10 or later";
            reasons.push(reason.to_owned());
        }
        Ok(reasons)
    }

    /// How many of a command's descendants may have run the probed file without probes.
    fn missed_processes(&self) -> Result<u64> {
        let misses: Misses = self.object.map("MISSES")?.get(&0u32)?.context(UNREADABLE)?;
        if self.descendants.is_none() {
            let has_unprobed_children = self.family.is_some() && !self.placement.is_shared();
            return Ok(if has_unprobed_children {
                misses.children
            } else {
                0
            });
        }
        // A child of `posix_spawn` runs only the C library before its exec.
        let misses_spawns = placement::has_multi_links()
            && library::is_c_library(&self.settings.subject.module.path);
        Ok(misses
            .processes
            .saturating_add(if misses_spawns { misses.spawns } else { 0 }))
    }
}

/// Tells the kernel what each probe stands for, and returns where the probes go.
fn enter_sites(
    plans: &[Plan],
    calibration: &Calibration,
    sites: &Map<u32, Site>,
) -> Result<Vec<Point>> {
    let mut trapped = FxHashSet::default();
    let mut points = Vec::new();
    let mut inlined_points = Vec::new();
    let mut index = 0;
    for (function, plan) in (0..).zip(plans) {
        for probe in &plan.probes {
            // Functions that share an instruction share its trap.
            let cost = if trapped.insert(probe.offset) {
                calibration.cost(probe.handling)
            } else {
                0
            };
            sites.insert(
                &index,
                &Site {
                    roles: probe.roles,
                    line: probe.line,
                    cost,
                    function,
                },
            )?;
            let point = Point {
                offset: probe.offset,
                cookie: index.into(),
            };
            let body = probe.block.map(|block| &plan.bodies[block.body].body);
            if body.is_some_and(|body| !body.is_out_of_line) {
                inlined_points.push(point);
            } else {
                points.push(point);
            }
            index += 1;
        }
    }
    // Of the probes on one instruction, the kernel runs the newest first. An inlined function must come before its
    // host there, so that their common time is the inlined function's self time.
    points.append(&mut inlined_points);
    Ok(points)
}

impl Collector for LineTimer<'_> {
    type Extra = ();

    fn empty_profile(&self) -> Profile {
        let run = Run {
            collector: "uprobe".to_owned(),
            sums_threads: true,
            ..Run::default()
        };
        Profile::of_run(run, flow::metrics(), vec![COUNT])
    }

    fn start(&mut self, _: u64) -> Result<()> {
        set_live(&self.status, true)
    }

    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        self.descendants.iter().map(Descendants::source).collect()
    }

    /// A line's count follows only from all transitions together, so nothing is final before the end.
    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        // The session reads a module's sources once the module is known, so that a later edit does not matter.
        if recorder.builder.profile.modules.len() == 0 {
            recorder.add_module(&self.settings.subject.module, self.settings.binary.clone());
        }
        if let Some(descendants) = &mut self.descendants {
            descendants.serve(&self.object, &mut self.placement);
        }
        if self.last_sweep.elapsed() >= BETWEEN_SWEEPS {
            self.last_sweep = Instant::now();
            for pid in self.placement.sweep() {
                if let Some(descendants) = &mut self.descendants {
                    descendants.forget(pid);
                }
            }
        }
        Ok(Next::PollWithin(BETWEEN_POLLS))
    }

    fn overhead(&mut self) -> Duration {
        Duration::from_nanos(self.overhead.sum().unwrap_or_default())
    }

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<()>> {
        let Settings {
            subject,
            binary,
            plans,
            ..
        } = self.settings;
        let Status { lost, .. } = self.status.get(&0)?.context(UNREADABLE)?;
        set_live(&self.status, false)?;
        log::info!("the probes took about {} µs", self.overhead().as_micros());
        let mut reasons = self.gaps()?;
        let mut other_probes = self.calibration_probes;
        if let Some(descendants) = self.descendants {
            let (gates, failures) = descendants.finish();
            other_probes.append(gates);
            reasons.extend(failures);
        }
        // The target pays for its traps until the probes are gone, so their removal starts before the reading.
        let detaching = self.placement.detach(other_probes);

        let mut transitions = Vec::new();
        self.object
            .map("TRANSITIONS")?
            .for_each(|&transition, &totals| transitions.push((transition, totals)))?;
        let mut bars = Vec::new();
        self.object
            .map("BARS")?
            .for_each(|&bar, &runs| bars.push((bar, runs)))?;
        // A full map may have turned runs away, which would pass for short ones.
        let bars = (bars.len() < MAX_BARS as usize).then_some(&bars[..]);
        recorder.add_module(&subject.module, (*binary).clone());
        // The kernel adds up all threads, so one stands for them.
        recorder.builder.profile.threads.push(Thread {
            process_id: None,
            pid: self.pid,
            tid: self.pid,
            name: "all threads".to_owned(),
            process: String::new(),
        });
        lines::fill(
            &mut recorder.builder,
            plans,
            &subject.elf,
            &lines::Measured {
                transitions: &transitions,
                bars,
                is_complete: lost == 0,
            },
        );
        recorder
            .builder
            .add(Key::of(Place::Lost, None), COUNT, Count::of(lost));

        if lost != 0 {
            reasons
                .push(format!("{lost} hits found the kernel's tables full, so counts are too low; give it less to do"));
        }
        for reason in reasons {
            recorder.builder.run().mark_incomplete(reason);
        }
        if let Some(family) = &self.family {
            family.mark_if_incomplete(recorder.builder.run());
        }
        Ok(Collected {
            recording: recorder.finish(),
            warnings: Vec::new(),
            extra: (),
            teardown: Box::new((detaching, self.object)),
        })
    }
}

fn set_live(status: &Map<u32, Status>, is_live: bool) -> Result<()> {
    Ok(status.insert(
        &0,
        &Status {
            is_live: is_live.into(),
            lost: 0,
        },
    )?)
}

fn load(sites: u32, transitions: u32, pids: &[u32]) -> Result<(Object, Family)> {
    let sizes = [
        ("SITES", sites),
        ("TRANSITIONS", transitions + calibration::TRANSITIONS),
        ("BARS", MAX_BARS),
        ("ARRIVALS", descendants::RING_BYTES),
    ];
    let mut object = Object::load(ObjectName::Times, &sizes)?;
    let family = Family::follow(&mut object, pids)?;
    TRACEPOINTS
        .iter()
        .try_for_each(|(program, tracepoint)| object.attach_to_tracepoint(program, tracepoint))?;
    Ok((object, family))
}
