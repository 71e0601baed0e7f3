//! Builds the manual pages. Each page is the text that lineheat generates from its flags, followed
//! by the file of the same name in `man/sections`.

use crate::{
    command,
    shell::{self, run},
};
use anyhow::{Result, ensure};
use std::{collections::BTreeMap, ffi::OsString, fs, path::Path};

/// Rewrites the pages, or with `check` fails if they would change.
pub fn build(check: bool) -> Result<()> {
    let generated = shell::fresh_dir(shell::target_dir().join("man"))?;
    run(command!(
        "cargo",
        "run",
        "--quiet",
        "--locked",
        "--package=lineheat",
        "--",
        "manual",
        "--as-root",
        &generated
    ))?;
    let mut pages = pages_in(&generated)?;
    for (name, sections) in pages_in(Path::new("man/sections"))? {
        pages.entry(name).or_default().push_str(&sections);
    }
    let committed = pages_in(Path::new("man"))?;
    if check {
        ensure!(
            pages == committed,
            "the pages in man/ are stale; run `cargo xtask man`"
        );
        return Ok(());
    }
    for name in committed.keys() {
        fs::remove_file(Path::new("man").join(name))?;
    }
    for (name, page) in &pages {
        fs::write(Path::new("man").join(name), page)?;
    }
    Ok(())
}

/// Returns the text of each `*.1` file in `directory`, by file name.
pub fn pages_in(directory: &Path) -> Result<BTreeMap<OsString, String>> {
    let mut pages = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let path = entry.path();
        if path.extension().is_some_and(|extension| extension == "1") {
            pages.insert(entry.file_name(), fs::read_to_string(path)?);
        }
    }
    Ok(pages)
}
