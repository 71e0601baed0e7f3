//! The viewer: one HTML file with its styles, its script and its data inside.
//!
//! `viewer/data.d.ts` has the shape of the data. The page charges nothing itself: it gets each sample's node in a
//! call tree, and only selects and sums.

mod column;
mod comparison;
mod data;
mod metrics;
mod samples;
mod sources;
mod timeline;
mod tree;

pub use comparison::Comparison;
pub use data::{Extras, Page};

use crate::files;
use bstr::ByteSlice;
use lineheat_analysis::query::Focus;
use lineheat_model::profile::Profile;
use serde::Serialize;
use std::{
    io::{self, Read, Write},
    path::Path,
};

macro_rules! viewer_files {
    ($($name:literal),*) => { &[$(include_str!(concat!("../../../viewer/", $name))),*] };
}

const HTML: &str = include_str!("../../../viewer/index.html");
const STYLES: &[&str] = viewer_files!("styles/frame.css", "styles/panes.css");
/// In each list, a module comes after those that it imports.
const PARTS: &[&str] = viewer_files!(
    "parts/dom.js",
    "parts/words.js",
    "parts/sums.js",
    "parts/address.js",
    "parts/frame.js",
    "parts/syntax.js",
    "parts/table.js",
    "parts/flame.js",
    "parts/listing.js"
);
const PROFILE: &[&str] = viewer_files!(
    "profile/data.js",
    "profile/code.js",
    "profile/samples.js",
    "profile/costs.js",
    "profile/selection.js",
    "profile/search.js",
    "profile/view.js",
    "profile/choice.js",
    "profile/figures.js",
    "profile/spending.js",
    "profile/ranking.js",
    "profile/branches.js",
    "profile/trees.js",
    "profile/lanes.js",
    "profile/heap.js",
    "profile/timeline.js",
    "profile/source.js",
    "profile/detail.js",
    "profile/header.js",
    "profile/main.js"
);
const COMPARISON: &[&str] = viewer_files!(
    "comparison/changes.js",
    "comparison/calls.js",
    "comparison/main.js"
);

/// The files that the page's switch calls the user's: those in focus, or else those of the user's project.
pub fn own_files(profile: &Profile) -> Focus {
    Some(Focus::of(profile, &profile.focus))
        .filter(|focus| !focus.is_empty())
        .unwrap_or(Focus::on_own_code(profile))
}

/// Whether the file at `path` is a page that some release of lineheat wrote.
pub fn is_page(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = files::open_regular(path)
        .and_then(|file| file.take(HTML.len() as u64).read_to_end(&mut start));
    start.starts_with(b"<!doctype html>\n")
        && start.contains_str("\n<title>lineheat</title>\n<style>\n")
}

fn write(out: &mut dyn Write, modules: &[&str], data: &impl Serialize) -> io::Result<()> {
    for line in HTML.lines() {
        match line.trim() {
            "<!-- style -->" => writeln!(out, "<style>\n{}</style>", STYLES.concat())?,
            "<!-- data -->" => {
                // Without a `<`, no text can end the element or open a comment in it.
                let json = serde_json::to_vec(data)?.replace("<", r"\u003c");
                out.write_all(
                    &[
                        br#"<script id="data" type="application/json">"#,
                        &json[..],
                        b"</script>\n",
                    ]
                    .concat(),
                )?;
            }
            "<!-- script -->" => {
                // Joined into one module, they share a scope and need no imports.
                let lines = PARTS
                    .iter()
                    .chain(modules)
                    .flat_map(|module| module.lines());
                let script =
                    Vec::from_iter(lines.filter(|line| !line.starts_with("import "))).join("\n");
                writeln!(out, "<script type=\"module\">\n{script}\n</script>")?;
            }
            _ => writeln!(out, "{line}")?,
        }
    }
    Ok(())
}
