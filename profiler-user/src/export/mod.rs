//! Other tools' formats. They hold what was counted in user code; pprof and
//! callgrind files mention the rest in comments.

pub mod callgrind;
pub mod folded;
pub mod pprof;

use crate::{
    analysis::Site,
    console::printable,
    profile::{FileId, Profile, path},
};

/// The function's name, or else its module's, on one line.
fn name_of(profile: &Profile, site: Site) -> String {
    match site.frame.function {
        Some(function) => printable(&profile.functions[function]),
        None => format!("[{}]", printable(profile.modules[site.module].name())),
    }
}

/// Where another tool is likeliest to find the file.
fn path_of(profile: &Profile, file: FileId) -> String {
    let file = &profile.files[file];
    printable(file.found_at.as_ref().map_or(file.path.clone(), |found| path::normalize(found)))
}

fn comments(profile: &Profile) -> impl Iterator<Item = String> {
    profile.metrics.iter().filter(|metric| metric.kernel + metric.unknown + metric.lost != 0).map(|metric| {
        let name = printable(&metric.name);
        format!("{name} also had {} in the kernel, {} unknown and {} lost", metric.kernel, metric.unknown, metric.lost)
    })
}
