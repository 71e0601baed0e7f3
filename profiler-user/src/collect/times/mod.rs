//! Counting and timing the transitions between probes in one function, in the kernel.

mod calibration;
mod executable;

pub use executable::{open, probed_file};

use super::{Collected, Collector, Next, Recorder, family::Family};
use crate::{
    kernel::{
        bpf::{Map, Object, ObjectName},
        uprobe::{self, Point, ProbeScope, Probes},
    },
    probes::{Plan, Subject, lines},
    process::Target,
    profile::{
        Count, Key, Place, Profile, Run, Thread,
        flow::{self, COUNT},
    },
    recording::Binary,
};
use anyhow::{Context, Result, anyhow};
use calibration::Calibration;
use lineheat_records::times::{Site, Status, role};
use rustc_hash::FxHashSet;
use std::{os::fd::BorrowedFd, time::Duration};

const PROGRAM: &str = "pass_site";
/// Of all histograms together.
const MOST_BARS: u32 = 1 << 18;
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
}

pub struct LineTimer<'a> {
    settings: &'a Settings<'a>,
    object: Object,
    status: Map<u32, Status>,
    probes: Probes,
    reach: Reach,
    pid: u32,
}

/// Whom the probes count.
enum Reach {
    Attached,
    /// A command that has no way of its own to start a process.
    CommandAlone,
    Descendants(Family),
}

impl<'a> LineTimer<'a> {
    pub fn new(settings: &'a Settings<'a>, target: &Target, pids: &[u32]) -> Result<Self> {
        uprobe::check_rights()?;
        let elf = &settings.subject.elf;
        let of_functions = (0..).zip(settings.plans);
        let planned =
            Vec::from_iter(of_functions.flat_map(|(at, plan)| plan.probes.iter().map(move |probe| (at, probe))));
        let first_spare_site = planned.len() as u32;
        let (object, family) =
            load(first_spare_site + calibration::SITES, settings.map_entries, pids).map_err(|error| {
                anyhow!("the kernel refused BPF ({}); `lineheat doctor` says what it lacks", error.root_cause())
            })?;
        let (sites, status): (Map<u32, Site>, _) = (object.map("SITES")?, object.map("STATUS")?);
        set_live(&status, true)?;
        let calibration = Calibration::run(&object, &sites, first_spare_site)?;
        set_live(&status, false)?;

        let reach = match target {
            Target::Command(command) if executable::keeps_to_itself(command, elf) => Reach::CommandAlone,
            Target::Command(_) => Reach::Descendants(family),
            _ => Reach::Attached,
        };
        let (scope, filter) = match reach {
            Reach::Descendants(_) => (ProbeScope::Everything, 0),
            Reach::CommandAlone => (ProbeScope::Processes(pids), 0),
            Reach::Attached => (ProbeScope::Processes(pids), role::ANY_THREAD),
        };
        let (mut points, mut trapped) = (Vec::new(), FxHashSet::default());
        for (index, (function, probe)) in (0..).zip(planned) {
            // Functions that share an instruction share its trap.
            let cost = if trapped.insert(probe.offset) { calibration.cost(probe.handling) } else { 0 };
            sites.insert(&index, &Site { roles: probe.roles | filter, line: probe.line, cost, function })?;
            points.push(Point { offset: probe.offset, cookie: index.into() });
        }
        let probes = uprobe::attach(&object, PROGRAM, elf, &points, scope)?.join(calibration.probes);
        Ok(Self { settings, object, status, probes, reach, pid: pids.first().copied().unwrap_or(0) })
    }
}

impl Collector for LineTimer<'_> {
    type Extra = ();

    fn empty_profile(&self) -> Profile {
        let run = Run { collector: "uprobe".to_owned(), sums_threads: true, ..Run::default() };
        Profile::of_run(run, flow::metrics(), vec![COUNT])
    }

    fn start(&mut self, _: u64) -> Result<()> {
        set_live(&self.status, true)
    }

    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// A line's count follows only from all transitions together, so nothing is final before the end.
    fn poll(&mut self, _: &mut Recorder) -> Result<Next> {
        Ok(Next::PollWithin(Duration::from_secs(3600)))
    }

    fn finish(self, mut recorder: Recorder) -> Result<Collected<()>> {
        let Self { settings: Settings { subject, binary, plans, .. }, pid, .. } = self;
        let Status { lost, children, .. } = self.status.get(&0)?.context("cannot read the counts from the kernel")?;
        set_live(&self.status, false)?;
        let mut transitions = Vec::new();
        self.object.map("TRANSITIONS")?.for_each(|&transition, &totals| transitions.push((transition, totals)))?;
        let mut bars = Vec::new();
        self.object.map("BARS")?.for_each(|&bar, &runs| bars.push((bar, runs)))?;
        // A full map may have turned runs away, which would pass for short ones.
        let bars = (bars.len() < MOST_BARS as usize).then_some(&bars[..]);
        recorder.add_module(&subject.module, (*binary).clone());
        // The kernel adds up all threads, so one stands for them.
        recorder.builder.profile.threads.push(Thread {
            pid,
            tid: pid,
            name: "all threads".to_owned(),
            process: String::new(),
        });
        lines::fill(
            &mut recorder.builder,
            plans,
            &subject.elf,
            &lines::Measured { transitions: &transitions, bars, is_complete: lost == 0 },
        );
        recorder.builder.add(Key::of(Place::Lost, None), COUNT, Count::of(lost));

        let mut warnings = Vec::from_iter(plans.iter().flat_map(|plan| plan.warnings.iter().cloned()));
        if lost != 0 {
            warnings
                .push(format!("{lost} hits found the kernel's tables full, so counts are too low; give it less to do"));
        }
        warnings.extend(match &self.reach {
            Reach::CommandAlone if children != 0 => Some(format!(
                "a library started {children} processes that were not probed; put `env` before the command"
            )),
            Reach::Descendants(family) => family.warning(),
            _ => None,
        });
        Ok(Collected {
            recording: recorder.finish(),
            warnings,
            extra: (),
            teardown: Box::new((self.probes, self.object)),
        })
    }
}

fn set_live(status: &Map<u32, Status>, is_live: bool) -> Result<()> {
    Ok(status.insert(&0, &Status { is_live: is_live.into(), lost: 0, children: 0 })?)
}

fn load(sites: u32, transitions: u32, pids: &[u32]) -> Result<(Object, Family)> {
    let sizes = [("SITES", sites), ("TRANSITIONS", transitions + calibration::TRANSITIONS), ("BARS", MOST_BARS)];
    let mut object = Object::load(ObjectName::Times, &sizes)?;
    let family = Family::follow(&mut object, pids)?;
    TRACEPOINTS.iter().try_for_each(|(program, tracepoint)| object.attach_to_tracepoint(program, tracepoint))?;
    Ok((object, family))
}
