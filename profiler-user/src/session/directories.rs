//! Writing the annotated sources into `profile-BUILDID` directories.

use super::{answer::Outputs, output_file::unwritable};
use crate::render::{
    Report,
    directory::{self, OutputPaths, Staging},
    listing::{self, FunctionNames, Listing},
};
use anyhow::{Result, anyhow};
use bstr::BString;
use lineheat_model::profile::{ModuleId, path};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::{io, path::Path};

/// Lists the modules that have hits without source text, costliest first.
pub fn modules_without_source(report: &Report, filter: &listing::Filter) -> Vec<ModuleId> {
    let mut modules_with_hits = FxHashSet::default();
    for row in &report.lines().rows {
        if !row.has_text(report.profile) && filter.keeps(report, row) {
            modules_with_hits.insert(row.module);
        }
    }
    let modules = report.lines().modules.iter().map(|&(module, _)| module);
    modules
        .filter(|module| modules_with_hits.contains(module))
        .collect()
}

fn output_directory(outputs: &Outputs) -> &Path {
    outputs.directory.as_deref().unwrap_or(Path::new("."))
}

/// Fails now if the directories could not be written later.
pub fn check_writable(outputs: &Outputs) -> Result<()> {
    stage(outputs).map(drop)
}

fn stage(outputs: &Outputs) -> Result<Staging> {
    let directory = output_directory(outputs);
    Staging::new(directory).map_err(|error| {
        anyhow!(
            "cannot write in {}: {error}; pass another directory with -o",
            directory.display()
        )
    })
}

/// Writes all the directories, and returns the path of each listing's file.
pub fn write(outputs: &Outputs, report: &Report, listings: &[Listing]) -> Result<Vec<BString>> {
    let modules = &report.profile.modules;
    let mut taken = OutputPaths::default();
    let relative_paths: Vec<BString> = listings
        .iter()
        .map(|listing| taken.assign(&modules[listing.file.module], &listing.file.path))
        .collect();
    let staging = stage(outputs)?;
    write_listings(&staging, listings, &relative_paths)
        .and_then(|()| write_unknown_sources(&staging, report, &outputs.filter))
        .and_then(|()| staging.commit())
        .map_err(|error| unwritable(output_directory(outputs), error))?;

    let output = outputs.directory.clone().unwrap_or_default();
    Ok(relative_paths
        .iter()
        .map(|relative| path::from_path(&output.join(path::as_path(relative))))
        .collect())
}

fn write_listings(staging: &Staging, listings: &[Listing], paths: &[BString]) -> io::Result<()> {
    listings
        .par_iter()
        .zip(paths)
        .try_for_each(|(listing, path)| {
            staging.write(path, |out| listing.write_plain(out).map(drop))
        })
}

/// Writes a list of the hits without source text into the directory of each module that has some.
fn write_unknown_sources(
    staging: &Staging,
    report: &Report,
    filter: &listing::Filter,
) -> io::Result<()> {
    for module in modules_without_source(report, filter) {
        let path = path::join(
            &directory::name_of(&report.profile.modules[module]),
            directory::UNKNOWN_SOURCE.as_bytes(),
        );
        staging.write(&path, |out| {
            listing::without_source(out, report, filter, module, FunctionNames::Full)
        })?;
    }
    Ok(())
}
