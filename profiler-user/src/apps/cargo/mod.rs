//! `cargo lineheat`: building a project with debuginfo, and recording the programs that cargo would run.
//!
//! Cargo is given lineheat as its *runner*, the program through which it starts binaries and tests.
//! The runner starts nothing, and only notes each program with its arguments, environment and
//! directory. The programs are run once cargo has ended, so that neither cargo nor the compiler is
//! in the profile.
//!
//! | Modules | Job |
//! |---|---|
//! | [`invocation`], [`project`], [`config`], [`rustc`] | Reading the user's command line and settings |
//! | [`profiles`], [`rustflags`], [`runners`] | Choosing the [`overrides`] that profiling needs |
//! | [`build`], [`nextest`] | Running cargo |
//! | [`launches`], [`sequence`] | From the runner's notes to the command that is recorded |

mod build;
mod config;
mod invocation;
mod launches;
mod nextest;
mod overrides;
mod profiles;
mod project;
mod runners;
mod rustc;
mod rustflags;
mod sequence;

pub use invocation::Invocation;
pub use launches::{RUNNER, act_as_runner};

use super::record;
use crate::{
    console::{self, Held},
    process::{Target, title},
    session::{Context, answer::Answer, history, live::Schedule, overwriting},
};
use anyhow::{Context as _, Result};
use build::Build;
use invocation::Subcommand;
use project::Project;
use std::path::Path;

/// The status with which `cargo test --no-fail-fast` reports any failure.
const SOME_TESTS_FAILED: u8 = 101;

/// Builds and records. `schedule_of` applies the user's timing flags to the target, once that is known.
pub fn run(
    context: &Context,
    invocation: &Invocation,
    mut request: record::Request,
    schedule_of: impl FnOnce(Target) -> Schedule,
    held: &Held,
) -> Result<u8> {
    let project = Project::find(invocation)?;
    if request.outputs.keeps_history {
        let directory = &project.target_directory;
        let latest =
            history::prepare_for_cargo(&project.workspace_root, directory).with_context(|| {
                format!(
                    "cannot write in {}; save elsewhere with --save FILE",
                    directory.display()
                )
            })?;
        request.outputs.save = Some(latest);
    }
    request.outputs.reading.project = Some(project.workspace_root.clone());
    // The outputs are checked before the build, which can take minutes.
    overwriting::refuse(&[], &request.outputs.files())?;
    let answer = Answer::prepare(context, &request.outputs)?;

    let build = Build::new(invocation, &project)?;
    let built = match invocation.subcommand {
        Subcommand::Nextest => nextest::build(&build)?,
        _ => build.with_runner()?,
    };
    if !profiles::is_optimised(&project.config, &invocation.profile())
        && !nextest::reuses_build(invocation)
    {
        console::note(
            "this is a debug build, whose time goes elsewhere than an optimised one's; add --release",
        );
    }
    // The title has `lineheat` in it, because cargo itself is not in the profile.
    let line = invocation.command_line();
    let schedule = Schedule {
        title: format!("cargo lineheat {line}"),
        shareable_title: format!("cargo lineheat {}", title::shareable(&line, Path::new("."))),
        ..schedule_of(Target::Command(built.command))
    };
    overwriting::refuse(
        &overwriting::inputs_of(&schedule.target),
        &request.outputs.files(),
    )?;
    let status = record::run_prepared(context, &request, schedule, answer, held)?;
    let has_summary_status =
        invocation.subcommand != Subcommand::Nextest && invocation.has_flag("--no-fail-fast");
    Ok(match status {
        0 => built.doctest_status,
        _ if has_summary_status && !context.signals.was_signalled() => SOME_TESTS_FAILED,
        _ => status,
    })
}
