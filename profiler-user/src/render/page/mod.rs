//! The viewer: one HTML file with its styles, its script and the profile inside.

mod data;

use crate::{analysis::View, profile::Profile};
use bstr::ByteSlice;
use std::io::{self, Write};

macro_rules! viewer_files {
    ($($name:literal),*) => { [$(include_str!(concat!("../../../viewer/", $name))),*] };
}

const PAGE: [&str; 2] = viewer_files!("index.html", "style.css");
/// Each comes after those it imports.
const MODULES: [&str; 9] = viewer_files!(
    "dom.js",
    "model.js",
    "syntax.js",
    "flame.js",
    "table.js",
    "source.js",
    "detail.js",
    "charts.js",
    "main.js"
);

pub fn write(out: &mut dyn Write, profile: &Profile, view: &View) -> io::Result<()> {
    let [page, style] = PAGE;
    for line in page.lines() {
        match line.trim() {
            "<!-- style -->" => writeln!(out, "<style>\n{style}</style>")?,
            "<!-- profile -->" => {
                // Without a `<`, no text can end the element or open a comment in it.
                let json = serde_json::to_vec(&data::Data::of(profile, view))?.replace("<", r"\u003c");
                out.write_all(
                    &[br#"<script id="profile" type="application/json">"#, &json[..], b"</script>\n"].concat(),
                )?;
            }
            "<!-- script -->" => {
                // Joined into one module, they share a scope and need no imports.
                let lines =
                    MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
                writeln!(out, "<script type=\"module\">\n{}\n</script>", lines.collect::<Vec<_>>().join("\n"))?;
            }
            _ => writeln!(out, "{line}")?,
        }
    }
    Ok(())
}
