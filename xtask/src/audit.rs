//! Checks the crates that lineheat depends on, for licences, duplicate versions and banned crates.
//!
//! The crates come from `cargo tree --locked`, which lists exactly those that are compiled, for
//! tests and build scripts too. It needs no network once cargo has downloaded them.

use crate::shell;
use anyhow::{Context, Result, ensure};
use std::{
    collections::{BTreeMap, BTreeSet},
    iter::Peekable,
    str::SplitWhitespace,
};

const WORKSPACES: &[Workspace] = &[
    Workspace {
        manifest: "Cargo.toml",
        targets: &["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"],
        duplicates: &[
            AllowedDuplicate {
                name: "getrandom",
                versions: &["0.2", "0.4"],
                reason: "ring needs 0.2, and tempfile needs 0.4",
            },
            SYN,
        ],
    },
    Workspace {
        manifest: "profiler-ebpf/Cargo.toml",
        targets: &["bpfel-unknown-none"],
        duplicates: &[SYN],
    },
];

const SYN: AllowedDuplicate = AllowedDuplicate {
    name: "syn",
    versions: &["2", "3"],
    reason: "some derive macros still need 2, and neither version is linked into lineheat",
};

/// Permissive licences, under which lineheat can be distributed as MIT OR Apache-2.0.
const ALLOWED_LICENCES: &[&str] = &[
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
];

const BANNED: &[Ban] = &[
    Ban {
        name: "bincode",
        reason: "it is unmaintained (RUSTSEC-2025-0141)",
    },
    Ban {
        name: "lzma-rs",
        reason: "it holds a whole block in memory before any limit applies",
    },
    Ban {
        name: "onig_sys",
        reason: "it builds Oniguruma, an unmaintained regex engine in C",
    },
    Ban {
        name: "openssl-sys",
        reason: "lineheat uses rustls, so as to need no system library",
    },
    Ban {
        name: "yaml-rust",
        reason: "it is unmaintained (RUSTSEC-2024-0320)",
    },
];

/// A set of packages with a lock file of its own.
struct Workspace {
    manifest: &'static str,
    targets: &'static [&'static str],
    duplicates: &'static [AllowedDuplicate],
}

/// A crate that may be present in several versions.
struct AllowedDuplicate {
    name: &'static str,
    /// The versions, as [`release_series`] writes them.
    versions: &'static [&'static str],
    reason: &'static str,
}

struct Ban {
    name: &'static str,
    reason: &'static str,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Package<'a> {
    name: &'a str,
    version: &'a str,
    /// An SPDX expression, which is empty if the manifest gives none.
    licence: &'a str,
}

pub fn run() -> Result<()> {
    let mut faults = Vec::new();
    for workspace in WORKSPACES {
        let tree = dependency_tree(workspace)?;
        for fault in audit(&tree, workspace.duplicates)? {
            faults.push(format!("{}: {fault}", workspace.manifest));
        }
    }
    ensure!(
        faults.is_empty(),
        "the dependencies break the rules in {}\n{}",
        file!(),
        faults.join("\n")
    );
    Ok(())
}

/// Returns a line of the form `NAME vVERSION …|LICENCE|…` for each use of a crate.
fn dependency_tree(workspace: &Workspace) -> Result<String> {
    let mut cargo = std::process::Command::new("cargo");
    cargo.args(["tree", "--locked", "--workspace", "--all-features"]);
    cargo.args(["--prefix=none", "--format={p}|{l}|", "--color=never"]);
    cargo.args(["--manifest-path", workspace.manifest]);
    for target in workspace.targets {
        cargo.args(["--target", target]);
    }
    shell::read(&mut cargo)
}

/// Returns a message for each rule that the crates in `tree` break.
fn audit(tree: &str, duplicates: &[AllowedDuplicate]) -> Result<Vec<String>> {
    let mut packages = BTreeSet::new();
    for line in tree.lines().filter(|line| !line.is_empty()) {
        let package = parse_package(line).with_context(|| format!("cannot parse `{line}`"))?;
        packages.insert(package);
    }
    ensure!(!packages.is_empty(), "cargo listed no crates");

    let mut faults = Vec::new();
    for Package {
        name,
        version,
        licence,
    } in &packages
    {
        if !is_licence_allowed(licence) {
            faults.push(format!(
                "{name} {version} has the licence `{licence}`, which is not allowed"
            ));
        }
        if let Some(ban) = BANNED.iter().find(|ban| ban.name == *name) {
            faults.push(format!("{name} is banned: {}", ban.reason));
        }
    }
    faults.extend(duplicate_faults(&packages, duplicates));
    Ok(faults)
}

fn parse_package(line: &str) -> Option<Package<'_>> {
    // The path of a local package may hold a bar, so the fields are taken from the right.
    let (fields, _repeat_mark) = line.rsplit_once('|')?;
    let (package, licence) = fields.rsplit_once('|')?;
    let mut words = package.split(' ');
    Some(Package {
        name: words.next()?,
        version: words.next()?.strip_prefix('v')?,
        licence,
    })
}

/// Finds the duplicates that are not allowed, and the exceptions that no longer apply.
fn duplicate_faults(packages: &BTreeSet<Package>, allowed: &[AllowedDuplicate]) -> Vec<String> {
    let mut versions_by_name = BTreeMap::<&str, BTreeSet<&str>>::new();
    for package in packages {
        let versions = versions_by_name.entry(package.name).or_default();
        versions.insert(release_series(package.version));
    }
    versions_by_name.retain(|_, versions| versions.len() > 1);

    let mut faults = Vec::new();
    for exception in allowed {
        let name = exception.name;
        let listed: BTreeSet<&str> = exception.versions.iter().copied().collect();
        if exception.reason.trim().is_empty() {
            faults.push(format!("the exception for {name} gives no reason"));
        }
        if versions_by_name.get(name) == Some(&listed) {
            versions_by_name.remove(name);
        } else {
            faults.push(format!(
                "the exception for {name} {listed:?} no longer applies; remove or update it"
            ));
        }
    }
    for (name, versions) in versions_by_name {
        faults.push(format!(
            "{name} has the versions {versions:?}; use one, or list them with a reason"
        ));
    }
    faults
}

/// Returns the start of a version up to its first number that is not 0: `2` for 2.0.5, and `0.4`
/// for 0.4.1. Cargo picks one version from each such series.
fn release_series(version: &str) -> &str {
    for (dot, _) in version.match_indices('.') {
        let series = &version[..dot];
        if !matches!(series, "0" | "0.0") {
            return series;
        }
    }
    version
}

/// Whether an SPDX expression can be met with allowed licences alone. A malformed one cannot.
fn is_licence_allowed(expression: &str) -> bool {
    // Older manifests write `/` for `OR`.
    let spaced = expression
        .replace('/', " OR ")
        .replace('(', " ( ")
        .replace(')', " ) ");
    let mut tokens = spaced.split_whitespace().peekable();
    evaluate_or(&mut tokens) == Some(true) && tokens.next().is_none()
}

type Tokens<'a> = Peekable<SplitWhitespace<'a>>;

/// Evaluates `A OR B …`. This function and the two below return `None` on a syntax error.
fn evaluate_or(tokens: &mut Tokens) -> Option<bool> {
    let mut is_allowed = evaluate_and(tokens)?;
    while tokens.next_if_eq(&"OR").is_some() {
        is_allowed |= evaluate_and(tokens)?;
    }
    Some(is_allowed)
}

/// Evaluates `A AND B …`, which binds more tightly than `OR`.
fn evaluate_and(tokens: &mut Tokens) -> Option<bool> {
    let mut is_allowed = evaluate_term(tokens)?;
    while tokens.next_if_eq(&"AND").is_some() {
        is_allowed &= evaluate_term(tokens)?;
    }
    Some(is_allowed)
}

/// Evaluates `LICENCE`, `LICENCE WITH EXCEPTION` or an expression in parentheses.
fn evaluate_term(tokens: &mut Tokens) -> Option<bool> {
    let first = tokens.next()?;
    if first == "(" {
        let is_allowed = evaluate_or(tokens)?;
        tokens.next_if_eq(&")")?;
        return Some(is_allowed);
    }
    let licence = match tokens.next_if_eq(&"WITH") {
        Some(_) => format!("{first} WITH {}", tokens.next()?),
        None => first.to_owned(),
    };
    Some(ALLOWED_LICENCES.contains(&licence.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_SYNS: &str = "syn v2.0.1|MIT|\nsyn v3.0.0|MIT|";

    fn faults(tree: &str, duplicates: &[AllowedDuplicate]) -> String {
        audit(tree, duplicates).unwrap().join("\n")
    }

    #[test]
    fn a_clean_tree_passes() {
        let tree = "app v0.1.0 (/a|b)|MIT|\nlog v0.4.1|MIT|\n\nlog v0.4.1|MIT| (*)";
        assert_eq!(faults(tree, &[]), "");
        assert_eq!(faults(TWO_SYNS, &[SYN]), "");
    }

    #[test]
    fn a_disallowed_or_missing_licence_fails() {
        assert!(faults("a v1.0.0|GPL-3.0|", &[]).contains("a 1.0.0 has the licence `GPL-3.0`"));
        assert!(faults("a v1.0.0||", &[]).contains("not allowed"));
    }

    #[test]
    fn licence_expressions_follow_spdx() {
        for (expression, is_allowed) in [
            ("GPL-3.0 OR MIT", true),
            ("Unlicense/MIT", true),
            ("(MIT OR GPL-3.0) AND Zlib", true),
            ("MIT OR Zlib AND GPL-3.0", true),
            ("Apache-2.0 WITH LLVM-exception OR MIT", true),
            ("MIT AND GPL-3.0", false),
            ("(MIT OR Zlib) AND GPL-3.0", false),
            ("MIT WITH unknown-terms", false),
            ("MIT GPL-3.0", false),
            ("(MIT", false),
            ("MIT OR", false),
        ] {
            assert_eq!(is_licence_allowed(expression), is_allowed, "{expression}");
        }
    }

    #[test]
    fn a_duplicate_fails_unless_its_versions_are_listed_with_a_reason() {
        assert!(faults(TWO_SYNS, &[]).contains(r#"syn has the versions {"2", "3"}"#));
        assert!(faults("a v0.1.0|MIT|\na v0.10.0|MIT|", &[]).contains(r#"{"0.1", "0.10"}"#));
        let three_syns = format!("{TWO_SYNS}\nsyn v1.0.0|MIT|");
        assert!(faults(&three_syns, &[SYN]).contains(r#"syn has the versions {"1", "2", "3"}"#));
        let unexplained = AllowedDuplicate { reason: "", ..SYN };
        assert!(faults(TWO_SYNS, &[unexplained]).contains("gives no reason"));
    }

    #[test]
    fn an_exception_that_no_longer_applies_fails() {
        assert!(faults("syn v3.0.0|MIT|", &[SYN]).contains("no longer applies"));
        assert!(faults("log v0.4.1|MIT|", &[SYN]).contains("no longer applies"));
    }

    #[test]
    fn a_banned_crate_fails() {
        assert!(faults("bincode v1.3.3|MIT|", &[]).contains("bincode is banned"));
    }

    #[test]
    fn output_that_lists_no_crates_is_an_error() {
        assert!(audit("", &[]).is_err());
        assert!(audit("unexpected words", &[]).is_err());
    }
}
