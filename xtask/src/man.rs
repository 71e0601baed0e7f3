//! The manual pages: what lineheat generates from its flags, and the written
//! sections of the same name in `man/sections`.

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
    committed
        .keys()
        .try_for_each(|name| fs::remove_file(Path::new("man").join(name)))?;
    Ok(pages
        .iter()
        .try_for_each(|(name, page)| fs::write(Path::new("man").join(name), page))?)
}

pub fn pages_in(directory: &Path) -> Result<BTreeMap<OsString, String>> {
    let mut pages = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "1")
        {
            pages.insert(entry.file_name(), fs::read_to_string(entry.path())?);
        }
    }
    Ok(pages)
}
