//! The viewer: one HTML file with its styles, its script and its data inside.
//!
//! `viewer/data.d.ts` describes the data. The page decides nothing about what a line is, why a thread waited or what a
//! metric means: the data says all that, and the script only selects and sums.

mod column;
mod comparison;
mod data;
mod hot_lines;
mod metrics;
mod samples;
mod sources;
mod timeline;
mod tree;

pub use comparison::Comparison;
pub use data::{Extras, Page};

use crate::files;
use bstr::ByteSlice;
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
// The lists of scripts below are joined in order, so each module must come after the modules that it imports.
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

/// Whether the file at `path` is a page that some release of lineheat wrote.
pub fn is_page(path: &Path) -> bool {
    let Ok(file) = files::open_regular(path) else {
        return false;
    };
    let mut start = Vec::new();
    file.take(HTML.len() as u64).read_to_end(&mut start).is_ok()
        && start.starts_with(b"<!doctype html>\n")
        && start.contains_str("\n<title>lineheat</title>\n<style>\n")
}

/// Writes `index.html`, with its three placeholders filled in.
fn write(out: &mut dyn Write, modules: &[&str], data: &impl Serialize) -> io::Result<()> {
    for line in HTML.lines() {
        match line.trim() {
            "<!-- style -->" => writeln!(out, "<style>\n{}</style>", STYLES.concat())?,
            "<!-- data -->" => write_data(out, data)?,
            "<!-- script -->" => write_script(out, modules)?,
            _ => writeln!(out, "{line}")?,
        }
    }
    Ok(())
}

fn write_data(out: &mut dyn Write, data: &impl Serialize) -> io::Result<()> {
    // Without a `<`, no text of the profile can end the element or open a comment in it.
    let json = serde_json::to_vec(data)?.replace("<", r"\u003c");
    out.write_all(br#"<script id="data" type="application/json">"#)?;
    out.write_all(&json)?;
    writeln!(out, "</script>")
}

/// Joins the modules into one. They then share a scope, so their imports are dropped. An import must be on one line.
fn write_script(out: &mut dyn Write, modules: &[&str]) -> io::Result<()> {
    let lines = PARTS
        .iter()
        .chain(modules)
        .flat_map(|module| module.lines());
    let script: Vec<&str> = lines.filter(|line| !line.starts_with("import ")).collect();
    writeln!(
        out,
        "<script type=\"module\">\n{}\n</script>",
        script.join("\n")
    )
}
