//! Keeps each case's recording and timings in the tools directory, so that a later run can reuse
//! them.

use super::{
    case::Case,
    target::{Pair, SCREEN, Target},
};
use crate::{bench::RECORDING, shell};
use anyhow::{Result, bail};
use std::{
    env, fs,
    path::{Path, PathBuf},
};

const TIMINGS: &str = "timings.json";

/// Which stored results to use instead of running a case's command again.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Nothing,
    Timings,
    Everything,
}

impl Reuse {
    pub fn wanted() -> Result<Self> {
        match env::var("BENCH_REUSE").unwrap_or_default().as_str() {
            "" | "0" => Ok(Self::Nothing),
            "timings" => Ok(Self::Timings),
            "1" => Ok(Self::Everything),
            other => bail!("BENCH_REUSE is {other:?}, but it takes 0, 1 or timings"),
        }
    }
}

/// The stored results of one case.
pub struct Store {
    directory: PathBuf,
    reuse: Reuse,
}

impl Store {
    /// Opens the case's store, and empties it if the case or its project has changed.
    pub fn open(case: &Case, reuse: Reuse) -> Result<Self> {
        let results = shell::tools_dir().join("gains/results");
        let directory = results.join(&case.definition.name);
        let stamp = directory.join("stamp");
        let text = format!("{:?}\n{}", case.definition, case.project.recipe().text()?);
        if !fs::read_to_string(&stamp).is_ok_and(|stored| stored == text) {
            shell::fresh_dir(directory.clone())?;
            fs::write(stamp, text)?;
        }
        Ok(Self { directory, reuse })
    }

    /// Puts a recording of the target, and its screen, in `results`.
    pub fn copy_recording(&self, target: &Target, results: &Path) -> Result<()> {
        if self.reuse != Reuse::Everything || !self.directory.join(RECORDING).exists() {
            target.record(&self.directory)?;
        }
        for name in [RECORDING, SCREEN] {
            fs::copy(self.directory.join(name), results.join(name))?;
        }
        Ok(())
    }

    /// Returns the stored timings, or else times `count` pairs of runs.
    pub fn timings(&self, target: &Target, count: usize) -> Result<Vec<Pair>> {
        let path = self.directory.join(TIMINGS);
        if self.reuse != Reuse::Nothing && path.exists() {
            return Ok(serde_json::from_slice(&fs::read(path)?)?);
        }
        let pairs = (0..count).map(|_| target.time_pair());
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        fs::write(path, serde_json::to_string(&pairs)?)?;
        Ok(pairs)
    }
}
