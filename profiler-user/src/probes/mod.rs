//! Where in a binary a function can be probed, and what the hits there mean.
//!
//! The [`Catalog`] lists functions and their inlined copies, and a [`Pattern`] picks among them.
//! [`points`] spells the result as SystemTap does. For `lineheat times`, a [`Plan`] says which
//! instructions to probe, and [`lines`] turns what the kernel counted back into lines.
//!
//! # Terms
//!
//! - A *copy* is the function's own code, or one place where it is inlined.
//! - A *body* is the machine code of a function that is not inlined, and that holds copies.
//! - A *host* is the function that a body belongs to. An *out-of-line* copy is its own host.
//! - A *part* is code that the compiler split off the function, such as `f.part.0`. The rest is the *head*.
//! - A *mark* is a row of gcc's line table that says where a statement starts (`is_stmt`).
//! - A *block* is a basic block of a body. A call ends one too, since it may never return.
//! - A *transition* is two probes that one call hit in a row. The kernel counts and times these.
//! - A *route* is the blocks without a probe that control passes between two probes.
//! - A *passage* is a transition together with its route.
//! - An *owner* is what a call belongs to: a thread, a goroutine or a future. See `tasks`.
//! - An *inlined loop* is a loop of code that one line inlined. All its rounds are one run of that line.
//!
//! # Example
//!
//! ```text
//! 1  if (n % 3)     block A, which branches to B or C
//! 2      odd++;     block B, which falls into C
//! 3  return odd;    block C
//! ```
//!
//! `body` decodes the code and gives each instruction its line, and `blocks` finds A, B and C.
//! `misplaced` first clears the line of instructions that the optimiser has mislabelled. `probed_body`
//! puts a probe on the cheapest instruction of each block. `thinning` then tries to do without the
//! slow ones. It has to keep B's, because A to C would otherwise stand for two routes with different lines.
//!
//! Thirty calls give the transitions A to B 20 times, B to C 20 times and A to C 10 times. `graph`
//! holds those as edges, and `lines` reads from it that lines 1 and 3 ran 30 times and line 2 ran 20.
//! Where the optimiser has spread one line over several blocks, the line's count is the fewest runs that
//! explain all its visits, unless gcc's statement marks tell better.
//! A transition's time is shared among the lines on its route.

mod arguments;
mod blocks;
mod body;
mod callers;
mod catalog;
mod choose;
mod compiler;
mod coverage;
mod entry;
mod graph;
pub mod lines;
mod loops;
mod misplaced;
mod outlined;
mod plan;
pub mod points;
mod probed_body;
mod query;
mod roles;
mod routes;
mod tables;
mod tasks;
mod thinning;

pub use catalog::{Catalog, Detail};
pub use choose::choose;
pub use lineheat_model::profile::function::Pattern;
pub use plan::{Placement, Plan};
pub use query::Query;

use crate::{
    elf::{ElfFile, Symbols},
    locate::DebugFiles,
    recording::Binary,
    symbolize::{self, Symbolizer, dwarf::DebugInfo},
};
use anyhow::{Context, Result};
use lineheat_model::profile::Module;
use std::sync::Arc;

/// A binary with its debuginfo.
pub struct ProbedBinary {
    pub module: Module,
    pub elf: Arc<ElfFile>,
    files: Arc<DebugFiles>,
    dwarf: Arc<ElfFile>,
}

impl ProbedBinary {
    /// Looks for debuginfo as sampling does.
    pub fn find(symbolizer: &Symbolizer, module: &Module, binary: &Binary) -> Result<Self> {
        let path = &module.path;
        let elf = binary
            .elf
            .clone()
            .with_context(|| format!("cannot open {path}; use sudo, or check --binary"))?;
        let files = symbolizer.debug_files(module, binary);
        for warning in files
            .warnings
            .iter()
            .chain(&symbolizer.finder.take_warnings())
        {
            log::warn!("{warning}");
        }
        let dwarf = files.dwarf.clone().with_context(|| {
            let advice = symbolizer.finder.debuginfo_advice(module);
            format!("{path} has no debuginfo; {advice}")
        })?;
        Ok(Self {
            module: module.clone(),
            elf,
            files,
            dwarf,
        })
    }

    fn symbols(&self) -> Symbols<'_> {
        Symbols::of([&*self.elf, &*self.dwarf])
    }

    /// Reads the catalog and passes it to `read`. Afterwards, warns of any damage found in the
    /// debuginfo.
    pub fn with_catalog<T>(
        &self,
        detail: Detail,
        read: impl FnOnce(&Catalog) -> Result<T>,
    ) -> Result<T> {
        let unusable = || {
            format!(
                "cannot use the debuginfo of {}; rebuild it",
                self.module.path
            )
        };
        let info = DebugInfo::new(&self.files, &self.dwarf).with_context(unusable)?;
        let result = read(&Catalog::read(self, &info, detail));
        for warning in symbolize::describe(&self.module, info.into_problems()) {
            log::warn!("{warning}");
        }
        result
    }
}
