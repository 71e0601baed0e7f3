//! Counting and timing the transitions between probes in one function, in the kernel.

mod calibration;
mod executable;

pub use executable::{find_mapped, open};

use crate::{
    code::Handling,
    collect::{Captured, Session},
    elf::{ElfFile, FileOffset},
    kernel::{
        bpf::{self, Map, Object},
        uprobe::{self, Moment, Point, ProbeScope},
    },
    process::{Run, Target},
    profile::{
        self, Collector, Module, Profile, Table,
        flow::{self, COUNT},
    },
    recording::{Binary, Recording},
};
use anyhow::{Context, Result};
use calibration::Calibration;
use lineheat_records::times::{Site, Status, Thread, Totals, Transition, role};
use std::{sync::Arc, time::Duration};

const PROGRAM: &str = "pass_site";
const TRACEPOINTS: [(&str, &str); 4] = [
    ("note_preemption", "sched_switch"),
    ("adopt_child", "task_newtask"),
    ("forget_calls", "sched_process_exec"),
    ("forget_thread", "sched_process_exit"),
];

#[derive(Clone, Copy)]
pub struct Probe {
    pub offset: FileOffset,
    pub handling: Handling,
    /// As in [`Site`].
    pub roles: u32,
    pub line: u32,
}

/// A transition's ends are indices into [`Settings::probes`], where they are not `START` or `RETURNED`.
pub type Transitions = Vec<(Transition, Totals)>;

pub struct Settings {
    pub module: Module,
    pub binary: Binary,
    pub elf: Arc<ElfFile>,
    pub probes: Vec<Probe>,
    /// How many different transitions the kernel has room for.
    pub map_entries: u32,
}

/// The recording has no samples yet: only the plan behind the probes can make lines of the transitions.
pub fn record(session: &Session, settings: &Settings) -> Result<(Captured, Transitions)> {
    let first_spare_site = settings.probes.len() as u32;
    let object = load(first_spare_site + calibration::SITES, settings.map_entries)?;
    let (sites, threads): (Map<u32, Site>, Map<u64, Thread>) = (object.map("SITES")?, object.map("THREADS")?);
    let status: Map<u32, Status> = object.map("STATUS")?;
    let set_live = |is_live: bool| status.insert(&0, &Status { is_live: is_live.into(), lost: 0, children: 0 });

    set_live(true)?;
    let calibration = Calibration::run(&object, &sites, first_spare_site)?;
    // Calibrating made this thread one of those followed, and so the command that it forks is too.
    let mut own_tasks = Vec::new();
    threads.for_each(|&task, _| own_tasks.push(task))?;
    let mut run = Run::prepare(session)?;
    own_tasks.iter().try_for_each(|task| threads.remove(task).map(drop))?;
    set_live(false)?;

    let is_command = matches!(session.target, Target::Command(_));
    let is_by_pid = !is_command || executable::keeps_to_itself(&session.target, &settings.elf);
    let mut points = Vec::new();
    for (index, probe) in (0..).zip(&settings.probes) {
        let roles = probe.roles | if is_command { 0 } else { role::ANY_THREAD };
        sites.insert(&index, &Site { roles, line: probe.line, cost: calibration.cost(probe.handling) })?;
        points.push(Point { offset: probe.offset, cookie: index.into() });
    }
    let scope = if is_by_pid { ProbeScope::Processes(&run.pids) } else { ProbeScope::Everything };
    let probes = uprobe::attach(&object, PROGRAM, &settings.elf, &points, Moment::Entry, scope)?;
    let probes = probes.join(calibration.probes);
    let mut profile = empty_profile(&session.target, &run.pids, &settings.module);
    set_live(true)?;
    run.start(session)?;
    while run.wait(&[], Duration::from_secs(3600))? {}

    let Status { lost, children, .. } = status.get(&0)?.context("cannot read the counts from the kernel")?;
    set_live(false)?;
    let mut transitions = Transitions::new();
    object.map("TRANSITIONS")?.for_each(|&transition, &totals| transitions.push((transition, totals)))?;
    profile.metrics[COUNT].lost = lost;
    let warnings = [
        (lost != 0)
            .then(|| format!("{lost} hits found the kernel's tables full, so counts are too low; give it less to do")),
        (is_command && is_by_pid && children != 0).then(|| {
            format!("a library started {children} processes that were not probed; put `env` before the command")
        }),
    ];
    let captured = Captured {
        recording: Recording { profile, binaries: Table::from_iter([settings.binary.clone()]) },
        status: run.status(),
        warnings: warnings.into_iter().flatten().collect(),
        teardown: Box::new((probes, object)),
    };
    Ok((captured, transitions))
}

fn load(sites: u32, transitions: u32) -> Result<Object> {
    uprobe::check_rights()?;
    let load = || {
        let mut object = Object::load(
            bpf::object!("times"),
            &[("SITES", sites), ("TRANSITIONS", transitions + calibration::TRANSITIONS)],
        )?;
        TRACEPOINTS.iter().try_for_each(|(program, tracepoint)| object.attach_tracepoint(program, tracepoint))?;
        Ok(object)
    };
    load().map_err(|error: anyhow::Error| {
        log::info!("BPF: {error:#}");
        anyhow::anyhow!("the kernel refused BPF ({}); `lineheat doctor` says what it lacks", error.root_cause())
    })
}

/// The kernel adds up all threads, so one stands for them.
fn empty_profile(target: &Target, pids: &[u32], module: &Module) -> Profile {
    let pid = pids.first().copied().unwrap_or(0);
    Profile {
        collector: Collector::Uprobe,
        title: target.title(),
        metrics: flow::metrics(),
        modules: Table::from_iter([module.clone()]),
        threads: Table::from_iter([profile::Thread { pid, tid: pid, name: "all threads".to_owned() }]),
        ..Profile::default()
    }
}
