//! Removing the compiler flags that would leave a program without line numbers.
//!
//! Rustflags win over a profile, and no later flag undoes a linker's `-s`. So lineheat works out the
//! flags that cargo would use, and gives cargo the harmless ones in the variable that replaces all
//! other sources. If all flags are harmless, cargo is left alone.

use super::{
    config::{Config, target_key},
    overrides::Overrides,
    project::{self, Project},
    rustc,
};
use anyhow::Result;
use cargo_platform::{Cfg, CfgExpr};

/// The source of rustflags that has the highest precedence.
const VARIABLE: &str = "CARGO_ENCODED_RUSTFLAGS";
const SEPARATOR: &str = "\x1f";
/// The flags with which a C compiler or a linker strips its output.
const STRIPPING_LINKER_FLAGS: [&str; 4] = ["-s", "-S", "--strip-all", "--strip-debug"];

/// Overrides the user's flags, if any of them loses debuginfo.
pub fn keep_debuginfo(project: &Project, overrides: &mut Overrides) -> Result<()> {
    let mut flags_by_target = Vec::new();
    for target in &project.targets {
        flags_by_target.push(for_target(&project.config, target)?);
    }
    let mut kept: Vec<Vec<String>> = flags_by_target
        .iter()
        .map(|flags| without_stripping(flags))
        .collect();
    if kept == flags_by_target {
        return Ok(());
    }
    kept.dedup();
    match &kept[..] {
        [flags] => overrides.set_variable(VARIABLE, flags.join(SEPARATOR)),
        _ => log::warn!(
            "rustflags remove debuginfo, and differ between the targets; give one --target at a time"
        ),
    }
    Ok(())
}

/// The flags that cargo passes to rustc for `target`.
pub fn for_target(config: &Config, target: &str) -> Result<Vec<String>> {
    if let Some(encoded) = config.variable(VARIABLE) {
        let flags = encoded.split_terminator(SEPARATOR);
        return Ok(flags.map(str::to_owned).collect());
    }
    if let Some(text) = config.variable("RUSTFLAGS") {
        let flags = text.split(' ').map(str::trim);
        let flags = flags.filter(|flag| !flag.is_empty());
        return Ok(flags.map(str::to_owned).collect());
    }
    let unconditional = configured_flags(config, target, None);
    if config.conditions_with("rustflags").is_empty() {
        return Ok(unconditional);
    }
    // Flags such as `--cfg` change which conditions hold, so cargo too asks rustc with the others.
    let cfg = rustc::cfg(config, target, &unconditional)?;
    Ok(configured_flags(config, target, Some(&cfg)))
}

/// The flags of all `target` tables that apply, or else those of the `build` table.
fn configured_flags(config: &Config, target: &str, cfg: Option<&[Cfg]>) -> Vec<String> {
    let mut flags = config.list(&target_key(project::triple_of(target), "rustflags"));
    for name in config.conditions_with("rustflags") {
        if cfg.is_some_and(|cfg| CfgExpr::matches_key(name, cfg)) {
            flags.extend(config.list(&target_key(name, "rustflags")));
        }
    }
    if flags.is_empty() {
        return config.list(&["build", "rustflags"]);
    }
    flags
}

/// Returns `flags` without the codegen options that leave out or strip debuginfo.
fn without_stripping(flags: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut flags = flags.iter().map(String::as_str);
    while let Some(flag) = flags.next() {
        if flag == "-C" || flag == "--codegen" {
            if let Some(option) = flags.next().and_then(harmless_part) {
                kept.push(flag.to_owned());
                kept.push(option);
            }
        } else if let Some(option) = flag.strip_prefix("-C").or(flag.strip_prefix("--codegen=")) {
            let prefix = &flag[..flag.len() - option.len()];
            kept.extend(harmless_part(option).map(|option| format!("{prefix}{option}")));
        } else {
            kept.push(flag.to_owned());
        }
    }
    kept
}

/// Returns the part of a codegen option such as `strip=symbols` that keeps debuginfo, if any does.
fn harmless_part(option: &str) -> Option<String> {
    let Some((name, value)) = option.split_once('=') else {
        return Some(option.to_owned());
    };
    let value = match name.replace('_', "-").as_str() {
        "strip" if value != "none" => return None,
        "debuginfo" if !matches!(value, "1" | "2" | "limited" | "full") => return None,
        "link-arg" => harmless_linker_argument(value)?,
        "link-args" => {
            let arguments = value.split(' ').filter_map(harmless_linker_argument);
            Vec::from_iter(arguments).join(" ")
        }
        _ => value.to_owned(),
    };
    Some(format!("{name}={value}"))
}

fn harmless_linker_argument(argument: &str) -> Option<String> {
    let is_harmless = |flag: &&str| !STRIPPING_LINKER_FLAGS.contains(flag);
    let Some(list) = argument.strip_prefix("-Wl,") else {
        return is_harmless(&argument).then(|| argument.to_owned());
    };
    let kept: Vec<&str> = list.split(',').filter(is_harmless).collect();
    (!kept.is_empty()).then(|| format!("-Wl,{}", kept.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        shell_words::split(line).unwrap()
    }

    #[test]
    fn only_flags_that_lose_lines_are_removed() {
        for (flags, kept) in [
            ("-C strip=symbols -C lto", "-C lto"),
            ("-Cdebuginfo=0 --cfg strip=x", "--cfg strip=x"),
            ("--codegen debuginfo=none --codegen=strip=debuginfo", ""),
            ("-C link_arg=-s -Clink-arg=-static", "-Clink-arg=-static"),
            ("-Clink-arg=-Wl,-s,-z,now", "-Clink-arg=-Wl,-z,now"),
            ("'-Clink-args=-Wl,--strip-all -lm -s'", "-Clink-args=-lm"),
            ("-Cstrip=none -Cdebuginfo=1", "-Cstrip=none -Cdebuginfo=1"),
        ] {
            assert_eq!(without_stripping(&words(flags)), words(kept));
        }
    }

    #[test]
    fn the_first_source_with_flags_is_the_only_one() {
        let file = "build.rustflags = 'build'\n[target]\ntriple.rustflags = ['triple']\n\
                    'cfg(unix)'.rustflags = 'unix'\n'cfg(windows)'.rustflags = 'windows'";
        let config = Config::of(file, &[]);
        let unix = ["unix".parse().unwrap()];
        assert_eq!(configured_flags(&config, "other", Some(&[])), ["build"]);
        assert_eq!(
            configured_flags(&config, "specs/triple.json", Some(&unix)),
            ["triple", "unix"]
        );
        let plain = Config::of(file, &[("RUSTFLAGS", " a  b")]);
        assert_eq!(for_target(&plain, "triple").unwrap(), ["a", "b"]);
        let encoded = Config::of(file, &[("RUSTFLAGS", "a"), (VARIABLE, "b c\x1fd")]);
        assert_eq!(for_target(&encoded, "triple").unwrap(), ["b c", "d"]);
    }
}
