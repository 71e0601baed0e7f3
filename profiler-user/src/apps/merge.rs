//! `lineheat merge`: joining saved profiles into one file.

use crate::{
    locate::SearchPaths,
    session::{Context, OutputFile, overwriting, saved},
};
use anyhow::Result;
use lineheat_analysis::query::Selection;
use std::path::{Path, PathBuf};

pub fn run(
    context: &Context,
    profiles: &[PathBuf],
    output: &Path,
    selection: &Selection,
    search: &SearchPaths,
) -> Result<u8> {
    // The output may replace an input if it holds all of that input. A selection drops samples, and another profiler's
    // file has more than lineheat keeps of it.
    let is_selecting = selection.has_times() || selection.has_tasks();
    let mut protected = Vec::new();
    for path in profiles {
        if is_selecting || saved::is_foreign(path) {
            protected.push(("the profile", path.as_path()));
        }
    }
    overwriting::refuse(&protected, &[("-o", Some(output))])?;
    let output = OutputFile::create(output)?;
    let merged = saved::merge(context, profiles, selection, search)?;
    output.avoiding_files_of(&merged)?.save(&merged)?;
    Ok(0)
}
