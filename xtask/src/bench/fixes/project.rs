//! Builds a task's project in the tools directory, and generates its input.

use super::task::Task;
use crate::{
    bench::recipe::{Recipe, Upstream},
    command,
    shell::{self, run},
};
use anyhow::Result;
use std::{fs::File, path::PathBuf};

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
        let recipe = Recipe {
            upstream: Some(Upstream {
                name: definition.project.clone(),
                version: definition.version.clone(),
                debian: definition.debian.clone(),
            }),
            files: Vec::new(),
            driver: task.driver(),
            commands: &definition.build,
        };
        let project = Self {
            directory: recipe.build_in(&home)?,
            command: &definition.command,
        };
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
