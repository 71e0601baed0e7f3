//! Chooses the collector that can see a target's allocations.
//!
//! Preloading is preferred, because it is far cheaper. Uprobes are needed for a running process,
//! and for a program that is static, gains privileges, has a sanitizer or defines `malloc` itself.
//! A program with a prefixed allocator or a `#[global_allocator]` gets uprobes if lineheat has the
//! rights for them. Otherwise it is preloaded, and the run is marked incomplete.

use super::{
    Settings,
    definitions::Definitions,
    preload::{self, Preloaded},
    programs::Program,
};
use crate::{console, kernel::uprobe, process::Target, status::Failure};
use anyhow::{Result, anyhow, bail, ensure};
use lineheat_model::profile::{library, path::from_path};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// Preload for a command where that can work, and else uprobes
    Auto,
    /// A library in the command: fast, and with no need for root
    Preload,
    /// Probes from outside: for running processes, static programs and allocators that are linked in
    Uprobe,
}

/// Returns the preloading collector, having added it to the command, or `None` for uprobes.
pub fn choose<'a>(
    choice: Choice,
    settings: &'a Settings,
    target: &mut Target,
) -> Result<Option<Preloaded<'a>>> {
    let Target::Command(command) = target else {
        let refusal = "nothing can be preloaded into a running process; drop --collector, or start it with -c";
        ensure!(choice != Choice::Preload, Failure::usage(refusal));
        return Ok(None);
    };
    if choice == Choice::Uprobe {
        return Ok(None);
    }
    let can_probe = || match choice {
        Choice::Preload => Err(anyhow!("try --collector uprobe")),
        _ => uprobe::check_rights(),
    };
    let name = command.program.display().to_string();
    let path = from_path(&command.program);
    // A loader that is run by hand may contain the C library, as musl's does. Its `malloc` is not
    // the program's own.
    let program = Program::at(None, &path).filter(|_| !library::is_c_library(&path));
    let own = program.and_then(|program| Definitions::of(&program.executable).kind());
    let cause = match (preload::obstacle(&command.program), own) {
        (Some(obstacle), _) => format!("{name} {}", preload::explain(obstacle)),
        // A program may use its own allocator for only a part of its memory, so that is no reason to refuse.
        (_, Some(kind)) if kind.takes_all_calls() || can_probe().is_ok() => {
            format!("{name} {}", kind.explain())
        }
        _ => match Preloaded::new(settings, command) {
            Ok(collector) => return Ok(Some(collector)),
            Err(error) => format!("{error:#}"),
        },
    };
    if let Err(error) = can_probe() {
        bail!("cannot preload, since {cause}; {error}");
    }
    console::note(&format!(
        "{cause}, so it gets uprobes, which slow it far more than preloading"
    ));
    Ok(None)
}
