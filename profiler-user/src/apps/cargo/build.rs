//! Running cargo with the user's arguments, and with the settings that profiling needs.

use super::{
    invocation::{Invocation, Subcommand},
    launches::{self, Instructions},
    overrides::Overrides,
    profiles,
    project::{self, Project},
    runners, rustflags, sequence,
};
use crate::{console, files, process::Command};
use anyhow::{Context, Result, bail, ensure};
use std::{env, fs::Permissions, os::unix::fs::PermissionsExt, path::PathBuf};
use tempfile::TempDir;

/// A build that is about to be made.
pub struct Build<'a> {
    pub invocation: &'a Invocation<'a>,
    pub project: &'a Project,
    /// A private directory. The command that is recorded may read it, so it must outlive the run.
    pub scratch: TempDir,
}

/// The result of a build.
pub struct Built {
    /// The command that runs all that cargo would have run.
    pub command: Command,
    /// Cargo's exit status for the doctests, which have run already. It is 0 if there were none.
    pub doctest_status: u8,
}

impl<'a> Build<'a> {
    pub fn new(invocation: &'a Invocation, project: &'a Project) -> Result<Self> {
        let scratch = tempfile::Builder::new()
            .prefix("lineheat-")
            .permissions(Permissions::from_mode(files::PRIVATE_DIRECTORY))
            .tempdir_in(temporary_directory())
            .context("cannot make a temporary directory; set TMPDIR to a writable one")?;
        Ok(Self {
            invocation,
            project,
            scratch,
        })
    }

    /// The overrides that give the programs their debuginfo.
    pub fn debuginfo_overrides(&self) -> Result<Overrides> {
        let mut overrides = Overrides::default();
        let profile = self.invocation.profile();
        profiles::keep_debuginfo(&self.project.config, &profile, &mut overrides);
        rustflags::keep_debuginfo(self.project, &mut overrides)?;
        Ok(overrides)
    }

    /// Runs `cargo run`, `test` or `bench`, which builds the programs and hands each to the runner.
    pub fn with_runner(&self) -> Result<Built> {
        let invocation = self.invocation;
        let scratch = self.scratch.path();
        let mut overrides = self.debuginfo_overrides()?;
        self.install_runner(&mut overrides)?;
        let mut cargo = project::cargo();
        cargo.arg(invocation.subcommand.name());
        cargo.args(invocation.words_where(|flag| flag == "--config"));
        overrides.apply(&mut cargo);
        cargo.args(invocation.words_where(|flag| flag != "--config"));
        cargo.args(invocation.rest);
        let exit = cargo.status().context("cannot run cargo")?;

        let mut launches = launches::read(scratch)?;
        // Cargo hands over the tests after the whole build, so a later failure is a doctest's.
        let has_reached_doctests =
            invocation.subcommand == Subcommand::Test && !launches.is_empty();
        let doctest_status = match exit.code() {
            Some(0) => 0,
            Some(code) if has_reached_doctests => code as u8,
            _ => bail!(project::cargo_failure(invocation, exit)),
        };
        ensure!(
            !launches.is_empty(),
            "`cargo {}` ran no program that can be profiled, so nothing was recorded; check its arguments",
            invocation.subcommand.name()
        );
        if doctest_status != 0 {
            log::warn!("a doctest failed before the recording; `cargo test --doc` shows it again");
        } else if launches::has_run_doctests(scratch) {
            console::note("the doctests passed, but are not in the profile; --tests skips them");
        }

        let command = if launches.len() == 1 {
            launches.remove(0).into_command()?
        } else {
            sequence::command(&launches, invocation.has_flag("--no-fail-fast"), scratch)?
        };
        Ok(Built {
            command,
            doctest_status,
        })
    }

    /// Adds lineheat's runner to the `overrides`, and prepares the scratch directory for it.
    fn install_runner(&self, overrides: &mut Overrides) -> Result<()> {
        let scratch = self.scratch.path();
        let runners = runners::replace(self.project, &launches::runner_line(scratch), overrides)?;
        let names = overrides.variables.iter().map(|(name, _)| name);
        let instructions = Instructions {
            runners,
            original_variables: names
                .map(|name| (name.clone(), env::var_os(name)))
                .collect(),
            may_run_doctests: self.invocation.subcommand == Subcommand::Test,
        };
        instructions
            .write(scratch)
            .with_context(|| format!("cannot write in {}", scratch.display()))
    }
}

/// The place for the scratch directory. The runner's path leads through that directory, and cargo
/// takes only UTF-8 and splits it at spaces.
fn temporary_directory() -> PathBuf {
    let usual = std::path::absolute(env::temp_dir()).unwrap_or_default();
    match usual.to_str() {
        Some(path) if !path.is_empty() && !path.contains(char::is_whitespace) => usual,
        _ => "/tmp".into(),
    }
}
