//! `cargo lineheat`: building a project with debuginfo, and recording the programs that cargo would run.
//!
//! Cargo is given lineheat as its *runner*, the program through which it starts binaries and tests. The runner starts
//! nothing, and only notes each program with its arguments, environment and directory. The programs are run once cargo
//! has ended, so that neither cargo nor the compiler is in the profile.

mod invocation;
mod launches;

pub use invocation::Invocation;
pub use launches::{RUNNER, note_launch};

use super::record;
use crate::{
    console::{self, Held},
    process::{Target, title},
    session::{Context, answer::Answer, history, live::Schedule, overwriting},
};
use anyhow::{Context as _, Result};
use std::path::Path;

/// Builds and records. `schedule_of` applies the user's timing flags to the target, once that is known.
pub fn run(
    context: &Context,
    invocation: &Invocation,
    mut request: record::Request,
    schedule_of: impl FnOnce(Target) -> Schedule,
    held: &Held,
) -> Result<u8> {
    let workspace = invocation.workspace()?;
    if request.outputs.keeps_history {
        let directory = &workspace.target_directory;
        let latest = history::prepare_for_cargo(&workspace.workspace_root, directory)
            .with_context(|| {
                format!(
                    "cannot write in {}; save elsewhere with --save FILE",
                    directory.display()
                )
            })?;
        request.outputs.save = Some(latest);
    }
    request.outputs.reading.project = Some(workspace.workspace_root);
    // The outputs are checked before the build, which can take minutes.
    overwriting::refuse(&[], &request.outputs.files())?;
    let answer = Answer::prepare(context, &request.outputs)?;

    let built = invocation.build()?;
    if !built.is_optimised {
        console::note(
            "this is a debug build, whose time goes elsewhere than an optimised one's; add --release",
        );
    }
    // The title has `lineheat` in it, because cargo itself is not in the profile.
    let line = invocation.command_line();
    let schedule = Schedule {
        title: format!("cargo lineheat {line}"),
        shareable_title: format!("cargo lineheat {}", title::shareable(&line, Path::new("."))),
        ..schedule_of(Target::Command(built.command.clone()))
    };
    overwriting::refuse(
        &overwriting::inputs_of(&schedule.target),
        &request.outputs.files(),
    )?;
    record::run_prepared(context, &request, schedule, answer, held)
}
