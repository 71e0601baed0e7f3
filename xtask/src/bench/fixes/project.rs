//! Fetches and builds a task's project in the tools directory, and generates its input.
//!
//! Debuginfo records where the sources were, so a project cannot be built in a draft directory and
//! then moved, as the other workloads are. Instead, a stamp file is written after a whole build.

use super::task::{self, Task};
use crate::{
    bench::workloads,
    command, packages,
    shell::{self, run},
};
use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

const BUILD_TOOLS: [&str; 8] = [
    "autoconf",
    "automake",
    "cmake",
    "g++",
    "golang-go",
    "libtool",
    "make",
    "python3",
];

/// A built project, whose command is ready to run.
pub struct Project<'a> {
    /// The top of the project's sources, where the command runs.
    pub directory: PathBuf,
    pub command: &'a [String],
}

impl<'a> Project<'a> {
    /// Builds the task's project unless the same build is cached, and generates the input afresh.
    pub fn prepare(task: &'a Task) -> Result<Self> {
        let definition = &task.definition;
        let home = shell::tools_dir().join("fixes").join(&task.name);
        let project = Self {
            directory: home.join(format!("{}-{}", definition.project, definition.version)),
            command: &definition.command,
        };
        let stamp = home.join("stamp");
        let recipe = recipe(task)?;
        if !fs::read_to_string(&stamp).is_ok_and(|built| built == recipe) {
            eprintln!("Building {}", project.directory.display());
            shell::fresh_dir(home.clone())?;
            fs::create_dir(&project.directory)?;
            unpack(task, &project.directory)?;
            build(task, &project.directory, &home.join("build.log"))?;
            fs::write(stamp, recipe)?;
        }
        run(command!("python3", task.generator())
            .current_dir(&project.directory)
            .stdout(File::create(project.input())?))?;
        Ok(project)
    }

    pub fn input(&self) -> PathBuf {
        self.directory.join("input")
    }
}

/// Returns the Debian packages that are needed to build the tasks.
pub fn packages_for(tasks: &[Task]) -> Vec<&str> {
    let mut packages = BUILD_TOOLS.to_vec();
    for task in tasks {
        packages.extend(task.definition.packages.iter().map(String::as_str));
    }
    packages
}

/// Returns all that decides a build, so that a change to any of it causes a new one.
fn recipe(task: &Task) -> Result<String> {
    let definition = &task.definition;
    let mut parts = vec![
        definition.project.clone(),
        definition.version.clone(),
        script(task)?,
    ];
    if let Some(source) = &definition.debian {
        parts.push(source.tarball.clone());
    }
    if let Some(driver) = task.driver() {
        parts.push(fs::read_to_string(driver)?);
    }
    Ok(parts.join("\n"))
}

/// Returns the task's build commands, after the functions that they can call.
fn script(task: &Task) -> Result<String> {
    let functions = fs::read_to_string(task::directory().join("build.sh"))?;
    Ok(functions + &task.definition.build)
}

fn unpack(task: &Task, directory: &Path) -> Result<()> {
    let definition = &task.definition;
    if let Some(source) = &definition.debian {
        let tarball = packages::upstream_tarball(&source.suite, &source.tarball)?;
        return run(command!("tar", "--extract", "--file", tarball)
            .args(["--strip-components=1", "--no-same-owner"])
            .current_dir(directory));
    }
    // lineheat takes code in cargo's registry for a dependency's, so the crate is copied out.
    let source = workloads::crate_source(&definition.project, &definition.version, directory)?;
    run(command!("cp", "--recursive", "--no-target-directory").args([&source, directory]))
}

fn build(task: &Task, directory: &Path, log_path: &Path) -> Result<()> {
    let log = File::create(log_path)?;
    let status = command!("sh", "-ec", script(task)?)
        .current_dir(directory)
        .env("PROJECT", &task.definition.project)
        .env("DRIVER", task.driver().unwrap_or_default())
        .stdout(log.try_clone()?)
        .stderr(log)
        .status()
        .context("cannot start sh")?;
    ensure!(
        status.success(),
        "the build failed ({status}); see {}",
        log_path.display()
    );
    Ok(())
}
