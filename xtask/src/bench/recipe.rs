//! Fetches and builds a project in the tools directory.
//!
//! Debuginfo records where the sources were, so a project cannot be built in a draft directory and
//! then moved, as the other workloads are. Instead, a stamp file is written after a whole build.

use super::workloads;
use crate::{
    command, packages,
    shell::{self, run},
};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

/// A release of a real project.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub name: String,
    pub version: String,
    /// The release's source in Debian. Without it, the project is a crate on crates.io.
    pub debian: Option<DebianSource>,
}

/// Upstream's tarball in a Debian source package. Debian's patches are not applied, because they
/// might hold a fix that is being looked for.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DebianSource {
    pub suite: String,
    pub tarball: String,
}

/// All that decides a build.
pub struct Recipe<'a> {
    /// The release to unpack. Without one, the project is only its `files`.
    pub upstream: Option<Upstream>,
    /// Files to copy to the top of the sources.
    pub files: Vec<PathBuf>,
    /// The program that calls the project, which the commands find in `DRIVER`.
    pub driver: Option<PathBuf>,
    /// Shell commands, which can call the functions of `xtask/fixes/build.sh`.
    pub commands: &'a str,
}

impl Recipe<'_> {
    /// Builds the project under `home` unless the same build is cached there, and returns the top
    /// of its sources.
    pub fn build_in(&self, home: &Path) -> Result<PathBuf> {
        let directory = home.join(match &self.upstream {
            Some(upstream) => format!("{}-{}", upstream.name, upstream.version),
            None => "sources".to_owned(),
        });
        let stamp = home.join("stamp");
        let text = self.text()?;
        if !fs::read_to_string(&stamp).is_ok_and(|built| built == text) {
            eprintln!("Building {}", directory.display());
            shell::fresh_dir(home.to_owned())?;
            fs::create_dir(&directory)?;
            if let Some(upstream) = &self.upstream {
                upstream.unpack(&directory)?;
            }
            for file in &self.files {
                fs::copy(file, directory.join(file.file_name().unwrap_or_default()))?;
            }
            self.run_commands(&directory, &home.join("build.log"))?;
            fs::write(stamp, text)?;
        }
        Ok(directory)
    }

    /// Returns the whole recipe as text, so that a change to any of it causes a new build.
    pub fn text(&self) -> Result<String> {
        let mut parts = Vec::new();
        if let Some(upstream) = &self.upstream {
            parts.extend([upstream.name.clone(), upstream.version.clone()]);
        }
        parts.push(self.script()?);
        if let Some(source) = self.upstream.as_ref().and_then(|up| up.debian.as_ref()) {
            parts.push(source.tarball.clone());
        }
        for file in self.driver.iter().chain(&self.files) {
            let contents = fs::read_to_string(file);
            parts.push(contents.with_context(|| format!("cannot read {}", file.display()))?);
        }
        Ok(parts.join("\n"))
    }

    /// Returns the build commands, after the functions that they can call.
    fn script(&self) -> Result<String> {
        let functions = fs::read_to_string(shell::root().join("xtask/fixes/build.sh"))?;
        Ok(functions + self.commands)
    }

    fn run_commands(&self, directory: &Path, log_path: &Path) -> Result<()> {
        let log = File::create(log_path)?;
        let project = self.upstream.as_ref().map_or("", |upstream| &upstream.name);
        let status = command!("sh", "-ec", self.script()?)
            .current_dir(directory)
            .env("PROJECT", project)
            .env("DRIVER", self.driver.clone().unwrap_or_default())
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
}

impl Upstream {
    fn unpack(&self, directory: &Path) -> Result<()> {
        if let Some(source) = &self.debian {
            let tarball = packages::upstream_tarball(&source.suite, &source.tarball)?;
            return run(command!("tar", "--extract", "--file", tarball)
                .args(["--strip-components=1", "--no-same-owner"])
                .current_dir(directory));
        }
        // lineheat takes code in cargo's registry for a dependency's, so the crate is copied out.
        let source = workloads::crate_source(&self.name, &self.version, directory)?;
        run(command!("cp", "--recursive", "--no-target-directory").args([&source, directory]))
    }
}
