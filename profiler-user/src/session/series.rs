//! Records a target once or several times, and joins the runs in one recording.

use super::{
    Context,
    live::{self, Recorded, Schedule},
    resolve::{self, Reading},
};
use crate::{
    console,
    process::{
        Target,
        input::{self, RepeatedInput},
    },
    recording::{Binary, Recording},
    sources::sampling::{Sampler, Settings},
    symbolize::Symbolizer,
};
use anyhow::{Result, anyhow};
use lineheat_analysis::query::Merger;
use lineheat_model::profile::{Ending, Profile};
use rustc_hash::FxHashMap;
use std::{sync::Arc, thread::JoinHandle, time::Duration};

/// A run is repeated if it waited for its standard input for longer than this, and also for more
/// than a twentieth of its time.
const NEGLIGIBLE_WAIT: Duration = Duration::from_millis(10);
const MAX_TRIES: usize = 3;

/// Records runs with the same settings.
pub struct Runner<'a> {
    context: &'a Context,
    symbolizer: Arc<Symbolizer>,
    settings: &'a Settings,
    reading: &'a Reading,
    /// The standard input that every run gets. The first of several runs sets it up.
    input: Option<RepeatedInput>,
    /// The thread that releases the last run's kernel objects.
    teardown: Option<JoinHandle<()>>,
}

impl<'a> Runner<'a> {
    pub fn new(
        context: &'a Context,
        symbolizer: Arc<Symbolizer>,
        settings: &'a Settings,
        reading: &'a Reading,
    ) -> Self {
        Self {
            context,
            symbolizer,
            settings,
            reading,
            input: None,
            teardown: None,
        }
    }

    /// Runs a command with the same standard input as every other run of this runner.
    pub fn run_again(&mut self, schedule: &Schedule) -> Result<Recording> {
        input::refuse_inherited_pipes(&schedule.title)?;
        let mut input = self
            .input
            .take()
            .map_or_else(RepeatedInput::of_standard_input, Ok)?;
        let mut tries = 1;
        loop {
            let (recording, waited) = input.supply(|pipe| {
                let mut schedule = schedule.clone();
                if let Target::Command(command) = &mut schedule.target {
                    command.input = pipe;
                }
                self.run(&schedule)
            })?;
            // The later runs get that input at once, so this run would look slower than they do.
            let elapsed = recording.profile.runs[0].elapsed.unwrap_or_default();
            let was_held_up = waited > NEGLIGIBLE_WAIT.max(elapsed / 20);
            if !was_held_up
                || tries == MAX_TRIES
                || failure(&recording).is_some()
                || self.context.signals.was_signalled()
            {
                self.input = Some(input);
                return Ok(recording);
            }
            console::note("a run waited for its standard input to come, so it was taken again");
            tries += 1;
        }
    }

    /// Records one run. The result already has its source lines, because a later run may rebuild
    /// the program.
    pub fn run(&mut self, schedule: &Schedule) -> Result<Recording> {
        // Releasing the last run's kernel objects would take CPU time from this run.
        if let Some(teardown) = self.teardown.take() {
            let _ = teardown.join();
        }
        console::hide_progress();
        let sampler = |target: &_, pids: &_| Sampler::new(self.settings, target, pids);
        let Recorded {
            mut recording,
            teardown,
            ..
        } = live::record(self.context, &self.symbolizer, schedule, sampler)?;
        self.teardown = teardown;
        self.reading.apply(&mut recording.profile)?;
        resolve::symbolize(&mut recording, &self.symbolizer);
        Ok(recording)
    }
}

/// Returns words for how a recording's command failed, and its exit status. Returns `None` if it
/// did not fail.
pub fn failure(recording: &Recording) -> Option<(String, u8)> {
    let ending = recording.profile.runs[0].ending?;
    let words = match ending {
        Ending::Exited(0) => return None,
        Ending::Exited(status) => format!("exited with {status}"),
        Ending::Killed(signal) => format!("was killed by signal {signal}"),
    };
    Some((words, ending.status()))
}

/// The runs so far, joined in one profile.
#[derive(Default)]
pub struct Series {
    merger: Merger,
    /// The file behind each module, by the module's build-id or hash, from the latest run that had
    /// it.
    binaries: FxHashMap<String, Binary>,
}

impl Series {
    pub fn add(&mut self, recording: Recording) -> Result<()> {
        let profile = recording.profile;
        for (id, module) in profile.modules.entries() {
            let binary = recording.binaries[id].clone();
            self.binaries.insert(module.id.clone(), binary);
        }
        self.merger
            .add(profile)
            .map_err(|fault| anyhow!("cannot join the runs: {fault}"))
    }

    pub fn profile(&self) -> &Profile {
        self.merger.profile()
    }

    pub fn finish(mut self) -> Recording {
        let profile = self.merger.finish();
        Recording {
            binaries: profile
                .modules
                .map(|module| self.binaries.remove(&module.id).unwrap_or_default()),
            profile,
        }
    }
}
