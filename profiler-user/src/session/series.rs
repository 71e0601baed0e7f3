//! Runs of one target, joined in one recording.

use super::{
    Context,
    live::{self, Recorded, Schedule},
    resolve::{self, Reading},
};
use crate::{
    analysis::Merger,
    collect::sampling::{Sampler, Settings},
    console,
    profile::{Ending, Profile},
    recording::{Binary, Recording},
    symbolize::Symbolizer,
};
use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;
use rustix::fs::{SeekFrom, seek};
use std::{io, sync::Arc, thread::JoinHandle};

/// What all runs share.
pub struct Runner<'a> {
    context: &'a Context,
    symbolizer: Arc<Symbolizer>,
    settings: &'a Settings,
    reading: &'a Reading,
    /// Where standard input stood at first, if it is a file.
    input_at: Option<u64>,
    teardown: Option<JoinHandle<()>>,
    /// What the collector could not see.
    pub note: Option<String>,
}

impl<'a> Runner<'a> {
    pub fn new(
        context: &'a Context,
        symbolizer: Arc<Symbolizer>,
        settings: &'a Settings,
        reading: &'a Reading,
    ) -> Self {
        let input_at = seek(io::stdin(), SeekFrom::Current(0)).ok();
        Self { context, symbolizer, settings, reading, input_at, teardown: None, note: None }
    }

    /// The recording has its lines, since a later run may rebuild the program.
    pub fn run(&mut self, schedule: &Schedule) -> Result<Recording> {
        // The last run's clearing up would compete with this one.
        let _ = self.teardown.take().map(JoinHandle::join);
        let _ = self.input_at.map(|at| seek(io::stdin(), SeekFrom::Start(at)));
        console::hide_progress();
        let sampler = |target: &_, pids: &_| Sampler::new(self.settings, target, pids);
        let Recorded { mut recording, note, teardown, .. } =
            live::record(self.context, &self.symbolizer, schedule, sampler)?;
        (self.note, self.teardown) = (note, teardown);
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
        self.binaries.extend(profile.modules.iter().map(|module| module.id.clone()).zip(binaries.iter().cloned()));
        self.merger.add(profile).map_err(|fault| anyhow!("cannot join the runs: {fault}"))
    }

    pub fn profile(&self) -> &Profile {
        self.merger.profile()
    }

    pub fn finish(mut self) -> Recording {
        let profile = self.merger.finish();
        Recording {
            binaries: profile.modules.map(|module| self.binaries.remove(&module.id).unwrap_or_default()),
            profile,
        }
    }
}
