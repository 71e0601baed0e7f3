//! Writing the annotated sources into `profile-BUILDID` directories.

use super::{answer::Outputs, output_file::unwritable};
use crate::render::{
    Report,
    directory::{self, Places, Staging},
    listing::{self, Listing},
};
use anyhow::{Result, anyhow};
use bstr::BString;
use lineheat_model::profile::{ModuleId, path};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::path::Path;

/// The modules that have costs on lines whose text is not known.
pub fn lacking_source(report: &Report, filter: &listing::Filter) -> impl Iterator<Item = ModuleId> {
    let rows = report
        .lines
        .rows
        .iter()
        .filter(|row| !row.has_text(report.profile) && filter.keeps(report, row));
    let lacking = FxHashSet::from_iter(rows.map(|row| row.module));
    report
        .lines
        .modules
        .iter()
        .map(|(module, _)| *module)
        .filter(move |module| lacking.contains(module))
}

fn output_directory(options: &Outputs) -> &Path {
    options.directory.as_deref().unwrap_or(Path::new("."))
}

pub fn check_writable(options: &Outputs) -> Result<()> {
    stage(options).map(drop)
}

fn stage(options: &Outputs) -> Result<Staging> {
    let directory = output_directory(options);
    Staging::new(directory).map_err(|error| {
        anyhow!(
            "cannot write in {}: {error}; pass another directory with -o",
            directory.display()
        )
    })
}

/// Returns where each listing went.
pub fn write(options: &Outputs, report: &Report, listings: &[Listing]) -> Result<Vec<BString>> {
    let modules = &report.profile.modules;
    let mut taken = Places::default();
    let places: Vec<BString> = listings
        .iter()
        .map(|listing| taken.place(&modules[listing.file.module], &listing.file.path))
        .collect();
    let staging = stage(options)?;
    let write = || {
        let write = |(listing, place): (&Listing, &BString)| {
            staging.write(place, |out| listing.write_plain(out).map(drop))
        };
        listings.par_iter().zip(&places).try_for_each(write)?;
        for module in lacking_source(report, &options.filter) {
            let place = path::join(
                &directory::name_of(&modules[module]),
                directory::UNKNOWN_SOURCE.as_bytes(),
            );
            staging.write(&place, |out| {
                listing::without_source(
                    out,
                    report,
                    &options.filter,
                    module,
                    listing::FunctionNames::Full,
                )
            })?;
        }
        staging.commit()
    };
    write().map_err(|error| unwritable(output_directory(options), error))?;
    let output = options.directory.clone().unwrap_or_default();
    Ok(places
        .iter()
        .map(|place| path::from_path(&output.join(path::as_path(place))))
        .collect())
}
