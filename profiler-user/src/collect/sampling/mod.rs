//! Sampling on timers and counters: with BPF where allowed, else with plain perf events.

pub mod events;
mod kernel;
mod reader;
mod sources;

pub use events::Event;
pub use kernel::check_bpf;
pub use sources::check;

use crate::{
    collect::{Captured, Recorder, Session},
    console,
    kernel::{perf::drain_in_order, rights},
    process::{Processes, Run},
    profile::{Collector, Profile},
    unwind::Unwinder,
};
use anyhow::{Context, Result};
use kernel::KernelCounts;
use reader::Reader;
use sources::Sources;
use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

const FIRST_CHORES: Duration = Duration::from_millis(50);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct Settings {
    pub events: Vec<Event>,
    /// How much of the stack to copy for each sample, if callers are wanted.
    pub stack_bytes: Option<u32>,
    /// Hits that do not fit into the kernel's map come through the rings.
    pub map_entries: u32,
}

pub fn record(session: &Session, settings: &Settings) -> Result<Captured> {
    let mut run = Run::prepare(session)?;
    let mut sources = Sources::open(settings, &session.target, &run.pids)?;
    let kernel = attach_bpf(&sources, settings);
    let profile = Profile {
        collector: if kernel.is_some() { Collector::Bpf } else { Collector::Perf },
        title: session.target.title(),
        has_callers: settings.stack_bytes.is_some(),
        metrics: settings.events.iter().map(Event::metric).collect(),
        ..Profile::default()
    };
    let mut reader = Reader {
        settings,
        metric_by_id: std::mem::take(&mut sources.metric_by_id),
        processes: Processes::new(&session.target, &run.pids)?,
        recorder: Recorder::new(profile, session.on_hit.clone()),
        kernel,
        unwinder: settings.stack_bytes.map(|_| Unwinder::default()),
        throttled: false,
    };

    sources.samples.set_enabled(true).context("cannot start sampling")?;
    run.start(session)?;
    let mut lost_changes = follow(&mut run, &mut sources, &mut reader)?;
    sources.samples.set_enabled(false).context("cannot stop sampling")?;
    drain(&mut sources, &mut reader);
    lost_changes |= sources.sideband.lost_more();

    let Reader { processes, mut recorder, kernel, throttled, .. } = reader;
    if let Some(kernel) = &kernel {
        kernel.collect(&processes, &mut recorder)?;
    }
    let mut recording = recorder.finish();
    for (opened, &metric) in sources.samples.events.iter().zip(&sources.metrics) {
        recording.profile.metrics[metric].lost += sources.samples.overflow(opened)?;
    }
    let warnings = [
        throttled.then_some("the kernel throttled sampling, so counts are too low; choose a lower rate with -e"),
        lost_changes
            .then_some("processes started faster than lineheat could follow, so some of their hits are missing"),
    ];
    Ok(Captured {
        recording,
        status: run.status(),
        warnings: warnings.into_iter().flatten().map(str::to_owned).collect(),
        teardown: Box::new((sources, kernel)),
    })
}

fn attach_bpf(sources: &Sources, settings: &Settings) -> Option<KernelCounts> {
    let attached = (sources.system_wide && rights::allow_bpf()).then(|| KernelCounts::attach(sources, settings));
    console::note(&match attached {
        Some(Ok(kernel)) => return Some(kernel),
        Some(Err(error)) => {
            log::info!("BPF: {error:#}");
            format!("the kernel refused BPF ({}), so plain perf events are used", error.root_cause())
        }
        None if sources.system_wide => format!("plain perf events are used; for BPF, {}", rights::bpf_remedy()),
        None => format!(
            "plain perf events are used, which miss kernel time and very short processes; for BPF, {}",
            rights::bpf_remedy()
        ),
    });
    None
}

/// Handles records until the recording is over. Returns whether changes were lost.
fn follow(run: &mut Run, sources: &mut Sources, reader: &mut Reader) -> Result<bool> {
    let (mut interval, mut last_chores) = (FIRST_CHORES, Instant::now());
    let mut lost_changes = false;
    loop {
        let more_waiting = drain(sources, reader);
        if last_chores.elapsed() >= interval {
            if sources.sideband.lost_more() {
                lost_changes = true;
                reader.processes.reread();
            }
            if let Some(kernel) = &reader.kernel {
                kernel.announce_modules(&reader.processes, &mut reader.recorder);
            }
            (interval, last_chores) = ((interval * 3 / 2).min(LONGEST_SLEEP), Instant::now());
        }
        reader.settle();
        let rings: Vec<_> =
            sources.sideband.stream.rings.iter().chain(&sources.samples.rings).map(AsFd::as_fd).collect();
        let sleep = if more_waiting { Duration::ZERO } else { interval.saturating_sub(last_chores.elapsed()) };
        if !run.wait(&rings, sleep)? {
            return Ok(lost_changes);
        }
    }
}

fn drain(sources: &mut Sources, reader: &mut Reader) -> bool {
    let rings = sources.sideband.stream.rings.iter_mut().chain(&mut sources.samples.rings);
    drain_in_order(rings, |record| reader.record(record))
}
