//! Runs of one target, joined in one recording.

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

/// A run is taken again if it waited for its input for longer than this, and for more than a twentieth of its time.
const NEGLIGIBLE_WAIT: Duration = Duration::from_millis(10);
const MAX_TRIES: usize = 3;

/// What all runs share.
pub struct Runner<'a> {
    context: &'a Context,
    symbolizer: Arc<Symbolizer>,
    settings: &'a Settings,
    reading: &'a Reading,
    /// It is set up by the first of several runs.
    input: Option<RepeatedInput>,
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

    /// The recording has its lines, since a later run may rebuild the program.
    pub fn run(&mut self, schedule: &Schedule) -> Result<Recording> {
        // The last run's clearing up would compete with this one.
        let _ = self.teardown.take().map(JoinHandle::join);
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

/// How the command of a recording ended, unless that went well.
pub fn failure(recording: &Recording) -> Option<(String, u8)> {
    let ending = recording.profile.runs[0].ending?;
    let words = match ending {
        Ending::Exited(0) => return None,
        Ending::Exited(status) => format!("exited with {status}"),
        Ending::Killed(signal) => format!("was killed by signal {signal}"),
    };
    Some((words, ending.status()))
}

#[derive(Default)]
pub struct Series {
    merger: Merger,
    /// By module id, from the latest run that had it.
    binaries: FxHashMap<String, Binary>,
}

impl Series {
    pub fn add(&mut self, Recording { profile, binaries }: Recording) -> Result<()> {
        self.binaries.extend(
            profile
                .modules
                .iter()
                .map(|module| module.id.clone())
                .zip(binaries.iter().cloned()),
        );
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
