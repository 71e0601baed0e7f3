//! The one loop that starts the sources of a session, polls them, and decides when to stop.

use super::{live::Schedule, prepare::Preparer};
use crate::{
    console,
    kernel::clock,
    process::{FileHolder, Running},
    sources::{Next, Source, budget::Budget},
    stacks::Recorder,
};
use anyhow::Result;
use indicatif::ProgressBar;
use std::time::{Duration, Instant};

/// Progress is shown only after this long, so that a short command has the terminal to itself.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
/// How often the recorder is asked to release its copies of files that are no longer used.
const RETIREMENT_INTERVAL: Duration = Duration::from_millis(500);
/// The overhead of probes is averaged over this long.
const BUDGET_WINDOW: Duration = Duration::from_secs(2);

pub struct PollLoop<'a> {
    /// The sources are polled in this order.
    sources: Vec<&'a mut dyn Source>,
    recorder: &'a mut Recorder,
    preparer: &'a Preparer,
    file_holder: FileHolder,
    schedule: &'a Schedule,
    budget: Option<Budget>,
    progress_bar: Option<ProgressBar>,
    last_retirement: Instant,
    is_counting: bool,
}

impl<'a> PollLoop<'a> {
    /// Starts counting at once, unless the schedule has a delay.
    pub fn new(
        sources: Vec<&'a mut dyn Source>,
        recorder: &'a mut Recorder,
        preparer: &'a Preparer,
        file_holder: FileHolder,
        schedule: &'a Schedule,
    ) -> Result<Self> {
        let mut poll_loop = Self {
            sources,
            recorder,
            preparer,
            file_holder,
            schedule,
            budget: schedule
                .max_overhead
                .map(|percent| Budget::new(percent, BUDGET_WINDOW)),
            progress_bar: None,
            last_retirement: Instant::now(),
            is_counting: false,
        };
        if schedule.delay.is_zero() {
            poll_loop.start_counting()?;
        }
        Ok(poll_loop)
    }

    /// Lets the target run, and polls until the recording is over. Returns when counting started, or
    /// `None` if the recording ended during the delay.
    pub fn run(mut self, running: &mut Running) -> Result<Option<u64>> {
        let released = Instant::now();
        running.release()?;
        let delay = self.schedule.delay;
        let timeout = self.schedule.timeout.unwrap_or(Duration::MAX);
        let end = delay.saturating_add(timeout);
        while let Next::PollWithin(max_wait) = self.poll_sources()? {
            if self.is_over_budget(released.elapsed()) {
                break;
            }
            self.look_after_files();
            self.show_progress(released.elapsed());
            if !self.is_counting && released.elapsed() >= delay {
                self.start_counting()?;
                continue;
            }
            let next_deadline = if self.is_counting { end } else { delay };
            let max_wait = max_wait.min(next_deadline.saturating_sub(released.elapsed()));
            let sources = self.sources.iter();
            let descriptors: Vec<_> = sources.flat_map(|source| source.descriptors()).collect();
            let goes_on = running.wait(&descriptors, max_wait)?;
            if !goes_on || released.elapsed() >= end {
                break;
            }
        }
        Ok(self.is_counting.then_some(self.recorder.start))
    }

    fn start_counting(&mut self) -> Result<()> {
        self.recorder.start = clock::now();
        for source in &mut self.sources {
            source.start(self.recorder.start)?;
        }
        self.is_counting = true;
        Ok(())
    }

    /// Polls each source, and returns the most urgent of their wishes.
    fn poll_sources(&mut self) -> Result<Next> {
        let mut max_wait = Duration::MAX;
        for source in &mut self.sources {
            match source.poll(self.recorder)? {
                Next::PollWithin(wanted) => max_wait = max_wait.min(wanted),
                Next::Finish => return Ok(Next::Finish),
            }
        }
        Ok(Next::PollWithin(max_wait))
    }

    /// Returns whether probes have slowed the target more than is allowed, and if so adds a warning.
    fn is_over_budget(&mut self, elapsed: Duration) -> bool {
        let Some(budget) = &mut self.budget else {
            return false;
        };
        let overhead = self.sources.iter_mut().map(|source| source.overhead());
        let is_exceeded = budget.charge_and_check(elapsed, overhead.sum());
        if is_exceeded {
            let percent = self.schedule.max_overhead.unwrap_or_default();
            self.recorder.builder.run().warnings.push(format!(
                "the probes took over {percent}% of a CPU from the target, so they were removed \
                 after {elapsed:.1?}; --max-overhead allows more"
            ));
        }
        is_exceeded
    }

    /// Starts work on the debuginfo of new modules, and releases the files that are no longer needed.
    fn look_after_files(&mut self) {
        for (module, binary) in self.recorder.new_modules() {
            self.preparer.prepare(module.clone(), binary.clone());
        }
        self.file_holder.take_over();
        if self.last_retirement.elapsed() >= RETIREMENT_INTERVAL {
            for retired in self.recorder.retire_unused_copies() {
                self.preparer.retire(retired);
            }
            self.last_retirement = Instant::now();
        }
    }

    fn show_progress(&mut self, elapsed: Duration) {
        if elapsed < PROGRESS_DELAY {
            return;
        }
        let Some(message) = self.sources.iter().find_map(|source| source.progress()) else {
            return;
        };
        let bar = self.progress_bar.get_or_insert_with(|| {
            console::show_progress();
            console::progress_bar("{msg} in {elapsed}", "").with_elapsed(elapsed)
        });
        bar.set_message(message);
    }
}
