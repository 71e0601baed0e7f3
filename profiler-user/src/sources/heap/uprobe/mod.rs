//! Heap events from uprobes on the allocator.
//!
//! `allocators` says where in a file the probes go, `coverage` when a process needs them, and
//! `placement` puts them there. Their events come through a ring. `reader` finds each one's stack
//! with `sites`, and enters it in the ledger.
//!
//! A *gate* is a probe at which a thread waits until user space lets it go on.

mod allocators;
mod coverage;
mod exits;
mod kernel;
mod placement;
mod reader;
mod sites;

use super::{
    Settings, add_losses,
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
use kernel::Kernel;
use lineheat_model::{
    numbers::grouped,
    profile::{Count, Key, Place, Profile},
};
use lineheat_records::heap::{Losses, WAKEUP_FRACTION};
use reader::Reader;
use sites::Sites;
use std::{
    os::fd::{AsFd, BorrowedFd},
    rc::Rc,
    time::Duration,
};

/// Lets a thread finish the event that it is writing.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
/// The target waits whenever the reader falls behind, so the reader goes first.
const NICENESS: i32 = -20;

pub struct HeapProbes<'a> {
    settings: &'a Settings,
    kernel: Rc<Kernel>,
    ring: Ring,
    reader: Reader<'a>,
    /// In nanoseconds.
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
        let (kernel, ring) = Kernel::load(settings, pids)?;
        let kernel = Rc::new(kernel);
        let processes = live::track(target, pids)?;
        let coverage = Coverage::start(Rc::clone(&kernel), target, pids, &processes)?;
        let reader = Reader::new(
            sideband,
            processes,
            coverage,
            Sites::new(Rc::clone(&kernel), settings),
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
            true => SHORTEST_SLEEP,
            false if self.ring.is_past_wakeup(WAKEUP_FRACTION) => Duration::ZERO,
            false => LONGEST_SLEEP,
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
        // The target pays for its traps until the probes are gone, so their removal starts before the reading.
        let detaching = self.reader.coverage.detach();
        log::info!("the probes took about {} µs", self.overhead().as_micros());
        while self.reader.catch_up(&mut self.ring, &mut recorder) {
            std::thread::sleep(SHORTEST_SLEEP);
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
            [allocations, bytes, frees],
        ));
        recorder.builder.add(
            Key::of(Place::Lost, None),
            ALLOCATIONS,
            Count::of(unfinished),
        );
        reasons.extend((unfinished != 0).then(|| {
            format!(
                "{} calls left the allocator by a way that has no probe, and count as lost",
                grouped(unfinished)
            )
        }));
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
