//! Making lineheat cargo's runner, without losing the user's own runners.
//!
//! The user's runner for each target is worked out as cargo would do it. Cargo is then given
//! lineheat in its place, with the number under which lineheat finds the user's again.

use super::{
    config::{Config, Source, target_key, variable_name},
    overrides::Overrides,
    project::{Project, triple_of},
    rustc, rustflags,
};
use anyhow::Result;
use cargo_platform::CfgExpr;
use std::{collections::BTreeSet, ffi::OsString};

/// A program and its first arguments. The list is empty for a target that has no runner.
pub type Runner = Vec<OsString>;

/// Overrides the runner of each target, and returns the user's runners in the order of their
/// numbers. `lineheat` is the command line that goes before a number.
pub fn replace(
    project: &Project,
    lineheat: &str,
    overrides: &mut Overrides,
) -> Result<Vec<Runner>> {
    // The tests of procedural macros run on the host, whatever the target is.
    let targets: BTreeSet<&String> = project.targets.iter().chain([&project.host]).collect();
    let mut runners = Vec::new();
    for target in targets {
        let mut candidates = runners_for(&project.config, target)?;
        if candidates.len() > 1 {
            // Cargo will refuse this configuration, and name the files.
            continue;
        }
        let line = format!("{lineheat} {} --", runners.len());
        set_runner(&project.config, triple_of(target), line, overrides);
        runners.push(candidates.pop().unwrap_or_default());
    }
    Ok(runners)
}

/// The runner of the target's triple, or else the runners of all conditions that hold.
fn runners_for(config: &Config, target: &str) -> Result<Vec<Runner>> {
    if let Some(runner) = runner_in(config, triple_of(target)) {
        return Ok(vec![runner]);
    }
    let mut conditions = config.conditions_with("runner");
    if !conditions.is_empty() {
        let cfg = rustc::cfg(config, target, &rustflags::for_target(config, target)?)?;
        conditions.retain(|condition| CfgExpr::matches_key(condition, &cfg));
    }
    let runners = conditions.iter().filter_map(|name| runner_in(config, name));
    Ok(runners.collect())
}

/// The runner in the table `target.NAME`.
fn runner_in(config: &Config, name: &str) -> Option<Runner> {
    let definition = config.get(&target_key(name, "runner"))?;
    let words = definition.words();
    let (program, arguments) = words.split_first()?;
    let mut runner = vec![definition.program(program)];
    runner.extend(arguments.iter().map(OsString::from));
    Some(runner)
}

/// Makes `line` the runner for `triple`, in a way that wins over the user's setting.
fn set_runner(config: &Config, triple: &str, line: String, overrides: &mut Overrides) {
    let key = target_key(triple, "runner");
    let source = config.get(&key).map(|definition| definition.source);
    if !config.is_array(&key) {
        overrides.set(&key, line);
    } else if source == Some(Source::CommandLine) {
        // Cargo refuses to merge a string with an array.
        overrides.set(&key, Vec::from_iter(line.split(' ')));
    } else {
        // Cargo may append an array from `--config` to a file's, where it ought to replace it. Cargo
        // 1.95 does so when other keys are merged too. The variable always replaces the array.
        overrides.set_variable(&variable_name(&key), line);
    }
}
