//! Where in a binary a function can be probed, and what the hits there mean.
//!
//! The [`Catalog`] lists functions and their inlined copies, and a [`Pattern`]
//! picks among them. [`points`] spells the result as SystemTap does. For
//! `lineheat times`, a [`Plan`] says which instructions to probe, and [`tally`]
//! turns what the kernel counted back into lines. Nothing here needs privilege.

mod arguments;
mod blocks;
mod body;
mod callers;
mod catalog;
mod choose;
mod graph;
mod pattern;
mod plan;
pub mod points;
mod region;
mod strays;
mod tables;
pub mod tally;
mod thinning;

pub use catalog::{Catalog, Detail};
pub use choose::choose;
pub use pattern::{Pattern, Query};
pub use plan::{Placement, Plan};

use crate::{
    elf::ElfFile,
    locate::DebugFiles,
    profile::Module,
    recording::Binary,
    symbolize::{self, Symbolizer, dwarf::DebugInfo},
};
use anyhow::{Context, Result};
use std::sync::Arc;

/// A binary with its debuginfo.
pub struct Subject {
    pub module: Module,
    pub elf: Arc<ElfFile>,
    files: Arc<DebugFiles>,
    dwarf: Arc<ElfFile>,
}

impl Subject {
    /// Looks for debuginfo as sampling does.
    pub fn find(symbolizer: &Symbolizer, module: &Module, binary: &Binary) -> Result<Self> {
        let path = &module.path;
        let elf = binary.elf.clone().with_context(|| format!("cannot open {path}; use sudo, or check --binary"))?;
        let files = symbolizer.debug_files(module, binary);
        files.warnings.iter().chain(&symbolizer.finder.take_warnings()).for_each(|warning| log::warn!("{warning}"));
        let dwarf = files.dwarf.clone().with_context(|| {
            let servers = symbolizer.finder.server_advice().filter(|_| module.has_build_id);
            format!("{path} has no debuginfo; build it with -g, or {}", servers.unwrap_or("pass --debug-dir"))
        })?;
        Ok(Self { module: module.clone(), elf, files, dwarf })
    }

    /// Lends `read` the catalog, and then warns of any damage that was met.
    pub fn with_catalog<T>(&self, detail: Detail, read: impl FnOnce(&Catalog) -> Result<T>) -> Result<T> {
        let unusable = || format!("cannot use the debuginfo of {}; rebuild it", self.module.path);
        let info = DebugInfo::new(&self.files, &self.dwarf).with_context(unusable)?;
        let result = read(&Catalog::read(self, &info, detail));
        symbolize::describe(&self.module, info.into_problems()).for_each(|warning| log::warn!("{warning}"));
        result
    }
}
