//! Heap profiling, with uprobes on the allocator.
//!
//! `allocators` says where in a file the probes go, `coverage` when a process
//! needs them, and `placement` puts them there. Their events come through `ring`;
//! `reader` finds each one's stack in `sites` and enters it in the `ledger`.

mod allocators;
mod coverage;
mod instructions;
mod kernel;
mod placement;
mod programs;
mod reader;
mod ring;
mod sites;

use super::ledger::{ALLOCATED_BYTES, ALLOCATIONS, Ledger, METRICS};
use crate::{
    collect::{Captured, Recorder, Session},
    kernel::{
        clock,
        perf::{self, EventScope},
        rights, uprobe,
    },
    process::{Processes, Run, Sideband},
    profile::{Collector, Metric, Profile},
};
use anyhow::{Result, anyhow};
use coverage::Coverage;
use kernel::Kernel;
use reader::Reader;
use sites::Sites;
use std::{os::fd::AsFd, time::Duration};

/// Lets a thread finish the event that it is writing.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
/// The target waits whenever this thread falls behind, so it goes first.
const NICENESS: i32 = -10;

pub struct Settings {
    pub whole_stacks: bool,
    /// The most that is copied of a stack.
    pub stack_bytes: u32,
    /// The mean distance between sampled bytes; 0 takes every allocation.
    pub sample_bytes: u32,
}

pub fn record(session: &Session, settings: &Settings) -> Result<Captured> {
    uprobe::check_rights()?;
    let mut run = Run::prepare(session)?;
    let sideband =
        watch_changes().map_err(|error| anyhow!("cannot open perf events: {error}; {}", rights::perf_remedy()))?;
    let (kernel, mut ring) = Kernel::load(settings)?;
    let processes = Processes::new(&session.target, &run.pids)?;
    let coverage = Coverage::start(&kernel, &session.target, &run.pids, &processes)?;
    let profile = Profile {
        collector: Collector::Uprobe,
        title: session.target.title(),
        has_callers: settings.whole_stacks,
        metrics: (0..)
            .zip(METRICS)
            .map(|(at, (name, unit))| Metric::exact(name, unit, at == ALLOCATED_BYTES))
            .collect(),
        ..Profile::default()
    };
    let sites = Sites::new(&kernel, settings, Recorder::new(profile, session.on_hit.clone()));
    let mut reader =
        Reader::new(sideband, processes, coverage, sites, Ledger::new(settings.sample_bytes, clock::now()));

    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    kernel.set_recording(true)?;
    run.start(session)?;
    loop {
        let is_behind = reader.catch_up(&mut ring) || reader.has_changes();
        let sources: Vec<_> = reader.sideband.stream.rings.iter().map(AsFd::as_fd).chain([ring.as_fd()]).collect();
        if !run.wait(&sources, if is_behind { SHORTEST_SLEEP } else { LONGEST_SLEEP })? {
            break;
        }
    }
    kernel.set_recording(false)?;
    while reader.catch_up(&mut ring) {
        std::thread::sleep(SHORTEST_SLEEP);
    }

    let (mut recording, mut warnings, probes) = reader.finish(clock::now());
    let losses = kernel.losses()?;
    recording.profile.metrics[ALLOCATIONS].lost = losses.allocations;
    recording.profile.metrics[ALLOCATED_BYTES].lost = losses.bytes;
    if losses.frees != 0 {
        warnings.push(format!("{} frees were lost, so leaked_bytes and peak_bytes may be too high", losses.frees));
    }
    Ok(Captured { recording, status: run.status(), warnings, teardown: Box::new((probes, kernel)) })
}

fn watch_changes() -> std::io::Result<Sideband> {
    let mut sideband = Sideband::new(&perf::online_cpus())?;
    sideband.watch(&EventScope::Everything)?;
    Ok(sideband)
}
