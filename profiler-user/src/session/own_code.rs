//! Marking the user's own files in a profile, and saying where that was a guess.

use crate::locate::project::{self, OwnCode};
use lineheat_analysis::query::{Focus, Tally, View, percent};
use lineheat_model::profile::{Profile, path};
use std::path::Path;

/// In percent of the ranked metric.
const WORTH_DOUBTING: f64 = 20.0;
const MAX_ROOTS: usize = 3;

/// What a saved profile knows stands, since its project may be on another machine. Returns notes.
pub fn mark(profile: &mut Profile, view: &View, start: Option<&Path>) -> Vec<String> {
    if profile.files.iter().all(|file| file.is_own.is_some()) {
        return Vec::new();
    }
    let is_first_time = profile.files.iter().all(|file| file.is_own.is_none());
    let found = project::own_code(profile, start);
    for (file, &is_own) in profile.files.iter_mut().zip(found.files.iter()) {
        file.is_own.get_or_insert(is_own);
    }
    match is_first_time && profile.focus.own {
        true => unsure_roots(&found)
            .into_iter()
            .chain(unsure_library(profile, view, &found))
            .collect(),
        false => Vec::new(),
    }
}

fn unsure_roots(
    OwnCode {
        unsure_roots: roots,
        ..
    }: &OwnCode,
) -> Option<String> {
    let named = Vec::from_iter(
        roots
            .iter()
            .take(MAX_ROOTS)
            .map(|root| root.display().to_string()),
    )
    .join(", ");
    let more = if roots.len() > MAX_ROOTS {
        format!(" and {} more", roots.len() - MAX_ROOTS)
    } else {
        String::new()
    };
    (!roots.is_empty()).then(|| {
        format!("the code in {named}{more} was taken for yours; --focus DIR chooses other code")
    })
}

fn unsure_library(profile: &Profile, view: &View, found: &OwnCode) -> Option<String> {
    let focus = Focus::of(profile, &profile.focus);
    let mut costs = Tally::default();
    for sample in view
        .samples
        .iter()
        .take_while(|_| !found.unsure_libraries.is_empty())
    {
        let passed = sample
            .frames
            .sites(profile)
            .take_while(|&site| !focus.holds_site(site));
        let unsure = passed
            .filter_map(|site| site.frame.file)
            .find(|file| found.unsure_libraries.contains(file));
        unsure
            .into_iter()
            .for_each(|file| costs.add(file, sample.amounts[view.ranked]));
    }
    let costs = costs.ranked();
    let share = percent(
        costs.iter().map(|(_, cost)| cost).sum(),
        view.total(view.ranked),
    );
    let name =
        path::file_name(&profile.files[costs.first().filter(|_| share >= WORTH_DOUBTING)?.0].path);
    Some(format!(
        "{} was taken for a library's; `--focus DIR` counts all in DIR as yours",
        bstr::BStr::new(name)
    ))
}
