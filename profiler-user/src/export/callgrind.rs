//! Callgrind's format. An inlined function counts as called, and since calls
//! are not counted, each is given as one.

use super::{comments, name_of, path_of};
use crate::console::printable;
use indexmap::{IndexMap, IndexSet};
use lineheat_analysis::query::{Amounts, Site, View};
use lineheat_model::profile::{Frame, ModuleId, Profile};
use rustc_hash::FxHashSet;
use std::{
    io::{self, Write},
    path::Path,
};

type Place = (ModuleId, Frame);

pub fn write(out: &mut dyn Write, profile: &Profile, view: &View) -> io::Result<()> {
    // By place, and by what it calls unless the cost is its own. Recursion counts once.
    let mut costs = IndexMap::<(Place, Option<Place>), (Site, Option<Site>, Amounts, usize)>::new();
    let place = |site: Site| (site.module, site.frame);
    let function = |site: Site| {
        (
            site.module,
            Frame {
                line: 0,
                ..site.frame
            },
        )
    };
    for (index, sample) in view.samples.iter().enumerate() {
        let mut callee = None;
        for site in view.sites(profile, sample) {
            let new = || (site, callee, Amounts::zero(profile), usize::MAX);
            let (.., values, last_sample) = costs
                .entry((place(site), callee.map(function)))
                .or_insert_with(new);
            if std::mem::replace(last_sample, index) != index {
                *values += &sample.amounts;
            }
            callee = Some(site);
        }
    }
    costs.sort_unstable_keys();

    write_header(out, profile, view)?;
    let called = costs
        .values()
        .filter_map(|(_, callee, ..)| Some(path_of(profile, callee.as_ref()?.frame.file?)));
    let mut guarded = FxHashSet::from_iter(called);
    guarded.retain(|path| path.starts_with('/') && Path::new(path).exists());
    let mut names = Names {
        known: Default::default(),
        guarded,
    };
    for (site, callee, values, _) in costs.values() {
        names.write(out, profile, ["ob", "fl", "fn"], *site)?;
        if let Some(callee) = callee {
            names.write(out, profile, ["cob", "cfl", "cfn"], *callee)?;
            writeln!(out, "calls=1 {}", callee.frame.line)?;
        }
        writeln!(out, "{} {}\n", site.frame.line, spaced(values))?;
    }
    Ok(())
}

fn spaced(amounts: &Amounts) -> String {
    amounts
        .values
        .iter()
        .map(|value| value.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

fn write_header(out: &mut dyn Write, profile: &Profile, view: &View) -> io::Result<()> {
    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: lineheat\ncmd: {}",
        printable(profile.title())
    )?;
    comments(profile, view)
        .iter()
        .try_for_each(|comment| writeln!(out, "# {comment}"))?;
    let mut events = IndexSet::new();
    for metric in &profile.metrics {
        let mut event = metric
            .name
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        while event.is_empty() || !events.insert(event.clone()) {
            event.push('_');
        }
    }
    writeln!(
        out,
        "positions: line\nevents: {}",
        Vec::from_iter(events).join(" ")
    )?;
    writeln!(out, "summary: {}\n", spaced(&view.located))
}

/// Objects, files and functions. Each name is spelt once, and goes by number after.
struct Names {
    known: [IndexSet<String>; 3],
    /// callgrind_annotate takes its working directory off a function's file, but not off a callee's, and then lists the
    /// function under both. These paths get a `/.` in front, so that it finds nothing to take off.
    guarded: FxHashSet<String>,
}

impl Names {
    fn write(
        &mut self,
        out: &mut dyn Write,
        profile: &Profile,
        keys: [&str; 3],
        site: Site,
    ) -> io::Result<()> {
        let file = site
            .frame
            .file
            .map_or("???".to_owned(), |file| path_of(profile, file));
        let file = if self.guarded.contains(&file) {
            format!("/.{file}")
        } else {
            file
        };
        let names = [
            printable(&profile.modules[site.module].path),
            file,
            name_of(profile, site),
        ];
        for ((key, name), known) in keys.into_iter().zip(names).zip(&mut self.known) {
            match known.insert_full(name) {
                (index, true) => writeln!(out, "{key}=({}) {}", index + 1, known[index])?,
                (index, false) => writeln!(out, "{key}=({})", index + 1)?,
            }
        }
        Ok(())
    }
}
