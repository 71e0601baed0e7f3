//! Asking the project's compiler about this machine and about targets.

use super::{config::Config, project::tool};
use crate::status::Failure;
use anyhow::{Context, Result};
use cargo_platform::Cfg;

pub fn host_triple(config: &Config) -> Result<String> {
    let version = ask(config, &["-vV"])?;
    let host = version
        .lines()
        .find_map(|line| line.strip_prefix("host: "))
        .context("`rustc -vV` names no host; check that the toolchain is installed")?;
    Ok(host.to_owned())
}

/// The conditions that hold for `target` under the rustflags `flags`. If rustc refuses the target or
/// the flags, the list is empty, and the build will report the cause.
pub fn cfg(config: &Config, target: &str, flags: &[String]) -> Result<Vec<Cfg>> {
    let mut arguments = vec!["--print=cfg", "--target", target];
    arguments.extend(flags.iter().map(String::as_str));
    let text = ask(config, &arguments)?;
    Ok(text.lines().filter_map(|line| line.parse().ok()).collect())
}

fn ask(config: &Config, arguments: &[&str]) -> Result<String> {
    let program = match (config.variable("RUSTC"), config.get(&["build", "rustc"])) {
        (Some(program), _) => program.into(),
        (None, Some(setting)) => setting.program(&setting.text()),
        (None, None) => "rustc".into(),
    };
    let output = tool(&program).args(arguments).output().with_context(|| {
        let name = program.display();
        Failure::not_found(format!("cannot run {name}; install it, or put it in PATH"))
    })?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
