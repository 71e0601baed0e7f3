//! Collects heap events with uprobes on the allocator.
//!
//! A probe at each function's entry notes the arguments. Probes on the function's ways out report
//! the block, with a copy of the stack if the caller may be a wrapper. Nothing is injected, no
//! signal is sent and no return address is changed. The kernel removes all probes when lineheat
//! ends, however it ends.
//!
//! `allocators` and `exits` plan where in a file the probes go, `coverage` decides when a process
//! needs them, and `placement` attaches them. Their events come through a ring. `reader` finds each
//! event's stack with `sites`, and enters the event in the ledger. The BPF programs are in
//! `profiler-ebpf/src/heap`.
//!
//! A *gate* is a probe at which a thread waits until user space releases it.
//!
//! A 32-bit process, or one whose main thread has ended, cannot be probed. If lineheat runs in a
//! PID namespace, the calls of a process in a nested one are counted as lost.

mod allocators;
mod coverage;
mod exits;
mod kernel;
mod placement;
mod reader;
mod sites;

use super::{
    LostCalls, Settings, add_losses,
    ledger::{ALLOCATIONS, Ledger},
};
use crate::{
    kernel::{
        bpf::{Heartbeat, PerCpuCounter, Ring},
        clock,
        perf::{self, EventScope},
        priority::Priority,
        rights, uprobe,
    },
    process::{Sideband, Target, live},
    sources::{Collected, Collector, Next, Source},
    stacks::Recorder,
};
use anyhow::{Result, anyhow};
use coverage::Coverage;
use kernel::HeapPrograms;
use lineheat_model::{
    numbers::grouped,
    profile::{Count, Key, Place, Profile},
};
use lineheat_records::heap::{Losses, WAKEUP_FRACTION};
use reader::EventReader;
use sites::StackResolver;
use std::{
    os::fd::{AsFd, BorrowedFd},
    rc::Rc,
    time::Duration,
};

/// Long enough for a thread to finish the event that it is writing.
const MIN_SLEEP: Duration = Duration::from_micros(200);
const MAX_SLEEP: Duration = Duration::from_millis(50);
/// The target waits whenever the reader falls behind, so the reader gets the highest priority.
const NICENESS: i32 = -20;

/// The uprobe collector.
pub struct HeapProbes<'a> {
    settings: &'a Settings,
    kernel: Rc<HeapPrograms>,
    ring: Ring,
    reader: EventReader<'a>,
    /// The estimated time that the probes have taken from the target, in nanoseconds.
    overhead: PerCpuCounter,
    _priority: Priority,
    _heartbeat: Heartbeat,
}

impl<'a> HeapProbes<'a> {
    pub fn new(settings: &'a Settings, target: &Target, pids: &[u32]) -> Result<Self> {
        uprobe::check_rights()?;
        let sideband = watch_changes().map_err(|error| {
            anyhow!(
                "cannot open perf events: {error}; {}",
                rights::perf_remedy()
            )
        })?;
        let (kernel, ring) = HeapPrograms::load(settings, pids)?;
        let kernel = Rc::new(kernel);
        let processes = live::track(target, pids)?;
        let coverage = Coverage::start(Rc::clone(&kernel), target, pids, &processes)?;
        let reader = EventReader::new(
            sideband,
            processes,
            coverage,
            StackResolver::new(Rc::clone(&kernel), settings),
        );
        // Gates must work from the target's start, even where counting starts later.
        kernel.set_recording(true)?;
        let overhead = kernel.object.counter("OVERHEAD")?;
        let _priority = Priority::raise(NICENESS);
        let _heartbeat = Heartbeat::start(&kernel.object)?;
        Ok(Self {
            settings,
            kernel,
            ring,
            reader,
            overhead,
            _priority,
            _heartbeat,
        })
    }
}

impl Source for HeapProbes<'_> {
    fn start(&mut self, now: u64) -> Result<()> {
        self.reader.ledger = Some(Ledger::new(self.settings, now));
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.reader
            .sideband
            .stream
            .rings
            .iter()
            .map(AsFd::as_fd)
            .chain([self.ring.as_fd()])
            .collect()
    }

    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        let is_behind = self.reader.catch_up(&mut self.ring, recorder) || self.reader.has_changes();
        Ok(Next::PollWithin(match is_behind {
            true => MIN_SLEEP,
            false if self.ring.is_past_wakeup(WAKEUP_FRACTION) => Duration::ZERO,
            false => MAX_SLEEP,
        }))
    }

    fn overhead(&mut self) -> Duration {
        Duration::from_nanos(self.overhead.sum().unwrap_or_default())
    }
}

impl Collector for HeapProbes<'_> {
    type Extra = ();

    fn empty_profile(&self) -> Profile {
        self.settings.empty_profile("uprobe")
    }

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<()>> {
        self.kernel.set_recording(false)?;
        // The target pays for its traps until the probes are gone, so their removal starts before
        // the reading.
        let detaching = self.reader.coverage.detach();
        log::info!("the probes took about {} µs", self.overhead().as_micros());
        while self.reader.catch_up(&mut self.ring, &mut recorder) {
            std::thread::sleep(MIN_SLEEP);
        }
        if let Some(ledger) = self.reader.ledger.take() {
            ledger.close(clock::now(), &mut recorder.builder);
        }
        let Losses {
            allocations,
            bytes,
            frees,
            unfinished,
            unserved,
            ..
        } = self.kernel.losses()?;
        let mut reasons = self.reader.finish(unserved);
        reasons.extend(add_losses(
            &mut recorder.builder,
            LostCalls {
                allocations,
                bytes,
                frees,
            },
        ));
        recorder.builder.add(
            Key::of(Place::Lost, None),
            ALLOCATIONS,
            Count::of(unfinished),
        );
        if unfinished != 0 {
            reasons.push(format!(
                "{} calls left the allocator by a way that has no probe, and count as lost",
                grouped(unfinished)
            ));
        }
        for reason in reasons {
            recorder.builder.run().mark_incomplete(reason);
        }
        self.kernel
            .family
            .mark_if_incomplete(recorder.builder.run());
        Ok(Collected {
            recording: recorder.finish(),
            warnings: Vec::new(),
            extra: (),
            teardown: Box::new((detaching, Rc::into_inner(self.kernel))),
        })
    }
}

fn watch_changes() -> std::io::Result<Sideband> {
    let mut sideband = Sideband::new(&perf::online_cpus())?;
    sideband.watch(&EventScope::Everything)?;
    Ok(sideband)
}
