//! Reads the cases in `xtask/gains`, where each TOML file is a project and the cases that run it.

use crate::{
    bench::{
        group::{Group, Member},
        recipe::{Recipe, Upstream},
    },
    shell,
};
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use std::{
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

/// One line to make faster, in one run of a program.
pub struct Case {
    pub definition: Definition,
    pub project: Rc<Project>,
}

/// An entry of `cases` in a project's file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    pub group: Group,
    /// Whether a real program decides how the work is shared and waited for.
    #[serde(default)]
    pub is_real: bool,
    /// The program and its arguments, which run at the top of the project's sources.
    pub command: Vec<String>,
    /// The number of CPUs that the command may use.
    pub cores: usize,
    /// The source file that has the marked line.
    pub file: PathBuf,
    /// The string that the marked line, and no other, has in quotes. `work.h` explains markers.
    pub marker: String,
    /// The delay to add each time that the marked line of a real project runs.
    #[serde(default)]
    pub delay_ms: f64,
    /// The percentage to take off the marked line's time.
    pub cut: u8,
}

/// The contents of a project's TOML file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    #[serde(skip)]
    name: String,
    upstream: Option<Upstream>,
    /// The files of `xtask/gains` that the build needs.
    files: Vec<String>,
    /// The Debian packages that the project needs, besides compilers and build tools.
    #[serde(default)]
    pub packages: Vec<String>,
    /// Shell commands that mark the lines, build the programs and make their input.
    build: String,
    cases: Vec<Definition>,
}

impl Project {
    fn read(path: &Path) -> Result<Self> {
        let mut project: Self = toml::from_str(&fs::read_to_string(path)?)?;
        project.name = path.file_stem().unwrap_or_default().display().to_string();
        Ok(project)
    }

    pub fn recipe(&self) -> Recipe<'_> {
        let files = self.files.iter().map(|file| directory().join(file));
        Recipe {
            upstream: self.upstream.clone(),
            files: files.collect(),
            driver: None,
            commands: &self.build,
        }
    }

    /// Builds the project unless the same build is cached, and returns the top of its sources.
    pub fn build(&self) -> Result<PathBuf> {
        let home = shell::tools_dir().join("gains/builds").join(&self.name);
        self.recipe().build_in(&home)
    }
}

impl Member for Case {
    const VARIABLE: &str = "BENCH_GAINS";

    fn name(&self) -> &str {
        &self.definition.name
    }

    fn group(&self) -> Group {
        self.definition.group
    }
}

fn directory() -> PathBuf {
    shell::root().join("xtask/gains")
}

/// Returns all the cases, by name.
pub fn read_all() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for entry in fs::read_dir(directory())? {
        let path = entry?.path();
        if path.extension() != Some("toml".as_ref()) {
            continue;
        }
        let project = Project::read(&path);
        let project = Rc::new(project.with_context(|| format!("cannot read {}", path.display()))?);
        cases.extend(project.cases.iter().map(|definition| Case {
            definition: definition.clone(),
            project: Rc::clone(&project),
        }));
    }
    cases.sort_by(|left, right| left.name().cmp(right.name()));
    Ok(cases)
}

/// Returns the number of the one line of `source` that has `marker` in quotes.
pub fn marked_line(source: &str, marker: &str) -> Result<usize> {
    let quoted = format!("(\"{marker}\"");
    let numbers: Vec<usize> = std::iter::zip(1.., source.lines())
        .filter(|(_, line)| line.contains(&quoted))
        .map(|(number, _)| number)
        .collect();
    match numbers[..] {
        [number] => Ok(number),
        _ => bail!("{} lines have the marker {marker:?}", numbers.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_must_be_on_exactly_one_line() {
        let source = "f(\"a-b\");\nf(\"a\", 1);\nf(\"c\");\nf(\"c\");";
        assert_eq!(marked_line(source, "a").unwrap(), 2);
        assert!(marked_line(source, "b").is_err());
        assert!(marked_line(source, "c").is_err());
    }

    #[test]
    fn names_are_unique_and_a_third_are_held_out() {
        let cases = read_all().unwrap();
        assert!(cases.is_sorted_by(|left, right| left.name() < right.name()));
        let held_out = cases.iter().filter(|case| case.group() == Group::HeldOut);
        assert!(held_out.count() >= cases.len() / 3);
    }
}
