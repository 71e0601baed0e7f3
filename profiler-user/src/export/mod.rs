//! Other tools' formats. They hold what was counted in user code; pprof and
//! callgrind files mention the rest in comments.

pub mod callgrind;
pub mod firefox;
pub mod folded;
pub mod pprof;

use crate::{console::printable, pprof::Comment};
use lineheat_analysis::query::{Site, View};
use lineheat_model::profile::{Accuracy, FileId, Profile, path};

/// The function's name, or else its module's, on one line.
fn name_of(profile: &Profile, site: Site) -> String {
    match site.frame.function {
        Some(function) => printable(&profile.functions[function].name),
        None if profile.modules[site.module].stands_for().is_some() => {
            printable(&profile.modules[site.module].path)
        }
        None => format!("[{}]", printable(profile.modules[site.module].name())),
    }
}

/// Where another tool is likeliest to find the file.
fn path_of(profile: &Profile, file: FileId) -> String {
    let file = &profile.files[file];
    printable(
        file.found_at
            .as_ref()
            .map_or(file.path.clone(), |found| path::normalize(found)),
    )
}

/// Names the lines whose counts are in doubt, since no format can mark a value.
fn doubt(profile: &Profile) -> Option<String> {
    let flows = profile
        .flow_by_line()
        .into_iter()
        .filter(|(_, flow)| flow.is_doubtful);
    let lines = Vec::from_iter(flows.map(|((file, line), _)| {
        format!(
            "{}:{line}",
            printable(path::file_name(&profile.files[file].path))
        )
    }));
    (!lines.is_empty()).then(|| {
        format!(
            "in optimised code, these lines' counts may not be the source's: {}",
            lines.join(", ")
        )
    })
}

fn comments(profile: &Profile, view: &View) -> Vec<String> {
    let mut comments = Vec::new();
    for (index, metric) in profile.metrics.iter().enumerate() {
        let unplaced = [&view.kernel, &view.unknown, &view.lost].map(|all| all[index]);
        if unplaced != [0; 3] {
            comments.push(Comment::Unplaced(metric.name.clone(), unplaced).to_string());
        }
        if let Accuracy::Estimated { sample_bytes } = metric.accuracy {
            comments.push(Comment::ByBytes(metric.name.clone(), sample_bytes).to_string());
        }
    }
    comments.extend(doubt(profile));
    comments.extend(
        profile
            .runs
            .iter()
            .any(|run| run.is_incomplete)
            .then(|| Comment::Incomplete.to_string()),
    );
    comments.extend(
        profile
            .warnings()
            .into_iter()
            .map(|warning| Comment::Warning(warning.to_owned()).to_string()),
    );
    comments.into_iter().map(printable).collect()
}
