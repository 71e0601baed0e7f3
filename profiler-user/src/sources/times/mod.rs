//! Counting and timing the lines of functions with uprobes.
//!
//! A [`Plan`] says which instructions to probe. The BPF program in `profiler-ebpf/src/times` adds
//! up a count, a time, a maximum and a histogram for each *transition*, which is a pair of probes
//! that one call hits in a row. So memory does not grow with the length of the run. At the end,
//! [`lines`] turns the transitions into lines.
//!
//! - `executable` finds the file to probe.
//! - `loading` loads the BPF programs and tells them about the probes.
//! - `calibration` measures what a hit costs, so that this can be subtracted from the times.
//! - `attachment` puts the probes on the target's processes.
//! - `descendants` and `gate_points` hold each new process of a command until it has probes.
//!
//! The target behaves as it would without probes, only slower. Return addresses are left alone, so
//! exceptions, panics and `longjmp` work as usual. The probes belong to file descriptors, so the
//! kernel removes them when lineheat ends, even by `SIGKILL`.
//!
//! The kernel's maps have fixed sizes. A hit that finds one full is counted as lost, and the run is
//! then marked incomplete. If the histograms' map fills up, there are no percentiles.

mod attachment;
mod calibration;
mod descendants;
mod executable;
mod gate_points;
mod loading;

pub use executable::{open, probed_file};

use crate::{
    kernel::{
        bpf::{Map, Object, PerCpuCounter},
        uprobe::{self, Probes},
    },
    probes::{Plan, ProbedBinary, lines},
    process::Target,
    recording::Binary,
};
use crate::{
    sources::{Collected, Collector, Next, Source, family::Family},
    stacks::Recorder,
};
use anyhow::{Context, Result, anyhow};
use attachment::Attachment;
use calibration::Calibration;
use descendants::{Descendants, StartGates};
use lineheat_model::profile::{
    Count, Key, Place, Profile, Run, Thread,
    flow::{self, COUNT},
    library,
};
use lineheat_records::times::{Misses, Status};
use std::{
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

const PROGRAM: &str = "pass_site";
const UNREADABLE: &str = "cannot read the counts from the kernel";
/// The maximum number of bars in all histograms together.
const MAX_BARS: u32 = 1 << 18;
/// The time between polls. At each poll, the session compares the estimated overhead with its
/// budget. If the budget is exceeded, the recording ends with exact counts up to that moment.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The time between checks for processes that have ended.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// The binary and the functions to time.
pub struct Settings<'a> {
    pub subject: &'a ProbedBinary,
    pub binary: &'a Binary,
    /// One plan for each function.
    pub plans: &'a [Plan<'a>],
    /// The number of different transitions that the kernel has room for.
    pub map_entries: u32,
    /// Whether a command's probes go on every process that maps the file, so that no descendant waits for its own.
    pub shares_probes: bool,
}

/// The source for `lineheat times`.
pub struct LineTimer<'a> {
    settings: &'a Settings<'a>,
    /// The gates, if the target is a command whose new processes can be held until they have
    /// probes.
    descendants: Option<Descendants>,
    attachment: Attachment<'a>,
    calibration_probes: Probes,
    object: Object,
    status: Map<u32, Status>,
    /// The estimated cost of all hits so far, in nanoseconds. It is the sum of their calibrated
    /// costs.
    overhead: PerCpuCounter,
    /// The command and its descendants, if the target is a command.
    family: Option<Family>,
    last_sweep: Instant,
    pid: u32,
}

impl<'a> LineTimer<'a> {
    pub fn new(settings: &'a Settings<'a>, target: &Target, pids: &[u32]) -> Result<Self> {
        uprobe::check_rights()?;
        let elf = &settings.subject.elf;
        // The calibration's sites come after those of the plans.
        let first_spare_site: u32 = settings
            .plans
            .iter()
            .map(|plan| plan.probes.len() as u32)
            .sum();
        let site_count = first_spare_site + calibration::SITES;
        let (object, family) = loading::load(site_count, settings, pids).map_err(|error| {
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

        let points = loading::register_sites(settings.plans, &calibration, &sites)?;
        let mut attachment = Attachment::new(&object, elf, points)?;
        let mut gates = None;
        let mut needs_sharing = settings.shares_probes;
        if let Target::Command(command) = target
            && !settings.shares_probes
        {
            let is_childless = executable::starts_no_process(command, elf);
            gates = StartGates::find(command, elf, is_childless);
            // Without gates, shared probes are the only way to count a child.
            needs_sharing = gates.is_none() && !is_childless;
        }
        if needs_sharing {
            attachment.share(&object)?;
        } else {
            for &pid in pids {
                attachment.attach(&object, pid)?;
            }
        }
        let descendants = gates
            .map(|gates| Descendants::follow(&object, elf, gates))
            .transpose()?;
        Ok(Self {
            settings,
            descendants,
            attachment,
            calibration_probes: calibration.probes,
            status,
            overhead: object.counter("OVERHEAD")?,
            object,
            family: matches!(target, Target::Command(_)).then_some(family),
            last_sweep: Instant::now(),
            pid: pids.first().copied().unwrap_or(0),
        })
    }

    /// Returns a warning for each piece of code and each kind of process that had no probes.
    fn reasons_for_low_counts(&self) -> Result<Vec<String>> {
        let mut reasons = Vec::new();
        for plan in self.settings.plans {
            reasons.extend_from_slice(&plan.warnings);
        }
        let missed = self.missed_processes()?;
        if missed != 0 {
            let noun = if missed == 1 { "process" } else { "processes" };
            reasons.push(format!(
                "{missed} {noun} ran without probes, so counts may be too low; \
                 --share-probes counts all, and slows other processes that run the file"
            ));
        }
        if self.attachment.has_lost_process {
            let reason = "a process outlived its main thread and lost its probes, so counts may be too low; \
                          use Linux 6.10 or later";
            reasons.push(reason.to_owned());
        }
        Ok(reasons)
    }

    /// Returns how many of a command's descendants may have run the probed file without probes.
    fn missed_processes(&self) -> Result<u64> {
        let misses: Misses = self.object.map("MISSES")?.get(&0u32)?.context(UNREADABLE)?;
        if self.descendants.is_none() {
            let has_unprobed_children = self.family.is_some() && !self.attachment.is_shared();
            return Ok(if has_unprobed_children {
                misses.children
            } else {
                0
            });
        }
        // A child of `posix_spawn` runs only the C library before its exec. So it matters only if
        // that library is the probed file.
        let misses_spawns = attachment::has_multi_links()
            && library::is_c_library(&self.settings.subject.module.path);
        let spawns = if misses_spawns { misses.spawns } else { 0 };
        Ok(misses.processes.saturating_add(spawns))
    }
}

impl Source for LineTimer<'_> {
    fn start(&mut self, _: u64) -> Result<()> {
        set_live(&self.status, true)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.descendants.iter().map(Descendants::source).collect()
    }

    /// A line's count follows only from all transitions together, so nothing is final before the end.
    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        // The session reads a module's sources once the module is known, so that a later edit does not matter.
        if recorder.builder.profile.modules.is_empty() {
            recorder.add_module(&self.settings.subject.module, self.settings.binary.clone());
        }
        if let Some(descendants) = &mut self.descendants {
            descendants.serve(&self.object, &mut self.attachment);
        }
        if self.last_sweep.elapsed() >= SWEEP_INTERVAL {
            self.last_sweep = Instant::now();
            for pid in self.attachment.sweep() {
                if let Some(descendants) = &mut self.descendants {
                    descendants.forget(pid);
                }
            }
        }
        Ok(Next::PollWithin(POLL_INTERVAL))
    }

    fn overhead(&mut self) -> Duration {
        Duration::from_nanos(self.overhead.sum().unwrap_or_default())
    }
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

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<()>> {
        let Settings {
            subject,
            binary,
            plans,
            ..
        } = self.settings;
        let Status {
            lost, unreadable, ..
        } = self.status.get(&0)?.context(UNREADABLE)?;
        set_live(&self.status, false)?;
        log::info!("the probes took about {} µs", self.overhead().as_micros());
        let mut reasons = self.reasons_for_low_counts()?;
        let mut other_probes = self.calibration_probes;
        if let Some(descendants) = self.descendants {
            let (gates, failures) = descendants.finish();
            other_probes.append(gates);
            reasons.extend(failures);
        }
        // The target pays for its traps until the probes are gone, so their removal starts before the reading.
        let detaching = self.attachment.detach(other_probes);

        let mut transitions = Vec::new();
        self.object
            .map("TRANSITIONS")?
            .for_each(|&transition, &totals| transitions.push((transition, totals)))?;
        let mut bars = Vec::new();
        self.object
            .map("BARS")?
            .for_each(|&bar, &runs| bars.push((bar, runs)))?;
        // A full map may have refused some runs, which would then be taken for very short ones.
        let bars = (bars.len() < MAX_BARS as usize).then_some(&bars[..]);
        recorder.add_module(&subject.module, (*binary).clone());
        // The kernel adds up all threads, so the profile has just one.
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
                is_complete: lost == 0 && unreadable == 0,
            },
        );
        recorder
            .builder
            .add(Key::of(Place::Lost, None), COUNT, Count::of(lost));

        if lost != 0 {
            reasons.push(format!(
                "{lost} hits found the kernel's tables full, so counts are too low; \
                 give it less to do"
            ));
        }
        if unreadable != 0 {
            reasons.push(format!(
                "{unreadable} hits found their goroutine or future paged out, so counts may be wrong; \
                 record again"
            ));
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

/// Turns counting on or off, and resets the number of lost hits.
fn set_live(status: &Map<u32, Status>, is_live: bool) -> Result<()> {
    Ok(status.insert(
        &0,
        &Status {
            is_live: is_live.into(),
            lost: 0,
            unreadable: 0,
        },
    )?)
}
