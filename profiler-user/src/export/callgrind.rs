//! Callgrind's format, for KCachegrind and `callgrind_annotate`.
//!
//! The format lists each line's self cost, and the inclusive cost of each call that the line makes. An inlined function
//! counts as called. A profile has no call counts, so each call is given a count of one.

use super::{FrameNames, comments, path_of};
use crate::console::printable;
use indexmap::{IndexMap, IndexSet};
use lineheat_analysis::query::{Amounts, Site, View};
use lineheat_model::profile::{Frame, ModuleId, Profile};
use rustc_hash::FxHashSet;
use std::{
    io::{self, Write},
    path::Path,
};

/// The format's keys for an object, a file and a function.
const CALLER_KEYS: [&str; 3] = ["ob", "fl", "fn"];
const CALLEE_KEYS: [&str; 3] = ["cob", "cfl", "cfn"];

/// A line, and the function that it calls. Without a callee, the record is of the line's self cost.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct RecordKey {
    line: (ModuleId, Frame),
    /// The frame's line is 0, so that all the callee's lines share one record.
    callee: Option<(ModuleId, Frame)>,
}

struct Record {
    site: Site,
    callee: Option<Site>,
    amounts: Amounts,
    /// The index of the sample that was added last, so that a recursive stack counts once.
    last_sample: Option<usize>,
}

pub fn write(out: &mut dyn Write, profile: &Profile, view: &View) -> io::Result<()> {
    let records = records(profile, view);
    write_header(out, profile, view)?;
    let mut names = NameWriter {
        profile,
        frame_names: FrameNames::of(profile),
        written: Default::default(),
        prefixed_paths: local_callee_paths(profile, &records),
    };
    for record in &records {
        names.write(out, CALLER_KEYS, record.site)?;
        if let Some(callee) = record.callee {
            names.write(out, CALLEE_KEYS, callee)?;
            writeln!(out, "calls=1 {}", callee.frame.line)?;
        }
        writeln!(
            out,
            "{} {}\n",
            record.site.frame.line,
            spaced(&record.amounts)
        )?;
    }
    Ok(())
}

fn records(profile: &Profile, view: &View) -> Vec<Record> {
    let mut records = IndexMap::new();
    for (index, sample) in view.samples.iter().enumerate() {
        let mut callee: Option<Site> = None;
        for site in view.sites(profile, sample) {
            let key = RecordKey {
                line: (site.module, site.frame),
                callee: callee.map(|callee| {
                    (
                        callee.module,
                        Frame {
                            line: 0,
                            ..callee.frame
                        },
                    )
                }),
            };
            let record = records.entry(key).or_insert_with(|| Record {
                site,
                callee,
                amounts: Amounts::zero(profile),
                last_sample: None,
            });
            if record.last_sample != Some(index) {
                record.last_sample = Some(index);
                record.amounts += &sample.amounts;
            }
            callee = Some(site);
        }
    }
    records.sort_unstable_keys();
    records.into_values().collect()
}

/// The absolute paths of the callees' files that exist on this machine.
fn local_callee_paths(profile: &Profile, records: &[Record]) -> FxHashSet<String> {
    let files = records
        .iter()
        .filter_map(|record| record.callee?.frame.file);
    let mut paths: FxHashSet<String> = files.map(|file| path_of(profile, file)).collect();
    paths.retain(|path| path.starts_with('/') && Path::new(path).exists());
    paths
}

/// The value of each metric, separated by spaces.
fn spaced(amounts: &Amounts) -> String {
    Vec::from_iter(amounts.values.iter().map(u64::to_string)).join(" ")
}

fn write_header(out: &mut dyn Write, profile: &Profile, view: &View) -> io::Result<()> {
    writeln!(out, "# callgrind format\nversion: 1\ncreator: lineheat")?;
    writeln!(out, "cmd: {}", printable(profile.title()))?;
    for comment in comments(profile, view) {
        writeln!(out, "# {comment}")?;
    }
    writeln!(
        out,
        "positions: line\nevents: {}",
        event_names(profile).join(" ")
    )?;
    writeln!(out, "summary: {}\n", spaced(&view.located))
}

/// A distinct name for each metric, with only the characters that the format allows.
fn event_names(profile: &Profile) -> Vec<String> {
    let mut events = IndexSet::new();
    for metric in &profile.metrics {
        let mut event = metric
            .name
            .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        while event.is_empty() || events.contains(&event) {
            event.push('_');
        }
        events.insert(event);
    }
    Vec::from_iter(events)
}

/// Writes the names of objects, files and functions. Each name is spelt out once, and later goes by its number.
struct NameWriter<'a> {
    profile: &'a Profile,
    frame_names: FrameNames<'a>,
    /// The objects, the files and the functions that have been spelt out.
    written: [IndexSet<String>; 3],
    /// The paths that are written with `/.` in front. `callgrind_annotate` strips its working directory from a function's
    /// file but not from a callee's, and then lists the function twice. The prefix leaves it nothing to strip.
    prefixed_paths: FxHashSet<String>,
}

impl NameWriter<'_> {
    fn write(&mut self, out: &mut dyn Write, keys: [&str; 3], site: Site) -> io::Result<()> {
        let mut file = match site.frame.file {
            Some(file) => path_of(self.profile, file),
            None => "???".to_owned(),
        };
        if self.prefixed_paths.contains(&file) {
            file.insert_str(0, "/.");
        }
        let object = printable(&self.profile.modules[site.module].path);
        let names = [object, file, self.frame_names.name(site)];
        for ((key, name), written) in keys.into_iter().zip(names).zip(&mut self.written) {
            let (index, is_new) = written.insert_full(name);
            if is_new {
                writeln!(out, "{key}=({}) {}", index + 1, written[index])?;
            } else {
                writeln!(out, "{key}=({})", index + 1)?;
            }
        }
        Ok(())
    }
}
