//! Reads the tasks in `xtask/fixes`, and chooses among them.
//!
//! A task is `NAME.toml`, a generator `NAME.py` that prints its input, and for a library a driver
//! such as `NAME.rs`. The directory that holds these files decides the task's [`Group`].

use crate::{
    bench::{
        group::{Group, Member},
        recipe::DebianSource,
    },
    shell,
};
use anyhow::{Context, Result};
use serde::Deserialize;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// One performance fix, and the way to see the slowness that it removed.
pub struct Task {
    pub name: String,
    pub group: Group,
    pub definition: Definition,
}

/// The contents of a task's TOML file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub project: String,
    /// A release from before the fix.
    pub version: String,
    pub language: Language,
    /// The release's source in Debian. Without it, the project is a crate on crates.io.
    pub debian: Option<DebianSource>,
    /// The upstream commit or the release that has the fix, and what the fix does.
    pub fix: String,
    /// The functions whose change is the fix. The screen must name one of them.
    pub functions: Vec<String>,
    /// The Debian packages that the build needs, besides compilers and build tools.
    #[serde(default)]
    pub packages: Vec<String>,
    /// Shell commands that build the project. They can call the functions of `build.sh`.
    pub build: String,
    /// The program and its arguments. The input is in the file `input`, and on standard input.
    pub command: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Language {
    C,
    #[serde(rename = "C++")]
    Cpp,
    Rust,
    Go,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "C",
            Self::Cpp => "C++",
            Self::Rust => "Rust",
            Self::Go => "Go",
        }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Cpp => "cpp",
            Self::Rust => "rs",
            Self::Go => "go",
        }
    }
}

impl Task {
    fn read(path: &Path, group: Group) -> Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: name.into_owned(),
            group,
            definition: toml::from_str(&fs::read_to_string(path)?)?,
        })
    }

    /// Returns the path of the Python script that prints the input.
    pub fn generator(&self) -> PathBuf {
        self.file("py")
    }

    /// Returns the path of the program that calls the project, if the task has one.
    pub fn driver(&self) -> Option<PathBuf> {
        let path = self.file(self.definition.language.extension());
        path.exists().then_some(path)
    }

    fn file(&self, extension: &str) -> PathBuf {
        let file_name = format!("{}.{extension}", self.name);
        directory().join(self.group.name()).join(file_name)
    }
}

impl Member for Task {
    const VARIABLE: &str = "BENCH_FIXES";

    fn name(&self) -> &str {
        &self.name
    }

    fn group(&self) -> Group {
        self.group
    }
}

/// Returns the directory that has a subdirectory for each group.
fn directory() -> PathBuf {
    shell::root().join("xtask/fixes")
}

/// Returns all the tasks, by group and then by name.
pub fn read_all() -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    for group in Group::ALL {
        let mut paths = Vec::new();
        for entry in fs::read_dir(directory().join(group.name()))? {
            paths.push(entry?.path());
        }
        paths.retain(|path| path.extension() == Some("toml".as_ref()));
        paths.sort();
        for path in paths {
            let task = Task::read(&path, group);
            tasks.push(task.with_context(|| format!("cannot read {}", path.display()))?);
        }
    }
    Ok(tasks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::group::choose;

    fn chosen(choice: &str) -> Vec<Task> {
        choose(read_all().unwrap(), choice).unwrap()
    }

    #[test]
    fn every_task_has_its_files_and_at_most_three_functions() {
        for task in chosen("") {
            let name = &task.name;
            let definition = &task.definition;
            let needs_driver = definition.build.to_lowercase().contains("driver");
            assert!(task.generator().exists(), "{name}");
            assert_eq!(task.driver().is_some(), needs_driver, "{name}");
            assert!((1..=3).contains(&definition.functions.len()), "{name}");
        }
    }

    #[test]
    fn a_third_of_the_tasks_are_held_out() {
        assert!(chosen("held-out").len() >= chosen("").len() / 3);
    }

    #[test]
    fn tasks_are_chosen_by_name_or_by_group() {
        let tasks = chosen("md4c-brackets, jq-setpath");
        let names: Vec<&str> = tasks.iter().map(|task| task.name.as_str()).collect();
        assert_eq!(names, ["jq-setpath", "md4c-brackets"]);
        assert_eq!(
            chosen("held-out,jq-setpath").len(),
            chosen("held-out").len() + 1
        );
    }

    #[test]
    fn an_unknown_name_is_refused() {
        let error = choose(read_all().unwrap(), "tuning,jq").err().unwrap();
        assert!(error.to_string().starts_with("BENCH_FIXES has \"jq\""));
    }
}
