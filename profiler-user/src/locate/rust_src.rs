//! Finds the sources of Rust's standard library, which DWARF places under `/rustc/COMMIT/`.

use bstr::{BString, ByteSlice};
use lineheat_model::profile::path::as_path;
use rustc_hash::FxHashMap;
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// The directory of the rust-src component within a toolchain.
const RUST_SRC: &str = "lib/rustlib/src/rust";
/// DWARF places each dependency of the standard library here, in a directory `NAME-VERSION`.
const DEPENDENCIES: &[u8] = b"/rust/deps/";
const COMMIT_LENGTH: usize = 40;
/// The length of a commit as `rustc --version` abbreviates it.
const SHORT_COMMIT_LENGTH: usize = 9;

/// The parts of a path of the form `/rustc/COMMIT/RELATIVE`.
pub struct StandardLibraryPath<'a> {
    pub commit: &'a [u8],
    pub relative: &'a [u8],
}

impl<'a> StandardLibraryPath<'a> {
    pub fn parse(path: &'a [u8]) -> Option<Self> {
        let (commit, relative) = path.strip_prefix(b"/rustc/")?.split_once_str("/")?;
        (commit.len() == COMMIT_LENGTH).then_some(Self { commit, relative })
    }
}

/// Remembers the installed toolchain, if any, for each commit of the compiler.
#[derive(Default)]
pub struct Toolchains(FxHashMap<BString, Option<PathBuf>>);

impl Toolchains {
    /// Returns the local path for a source of the standard library or of one of its dependencies.
    pub fn source(&mut self, path: &[u8]) -> Option<PathBuf> {
        if let Some(relative) = path.strip_prefix(DEPENDENCIES) {
            return dependency_source(as_path(relative));
        }
        let path = StandardLibraryPath::parse(path)?;
        let toolchain = self
            .0
            .entry(path.commit.into())
            .or_insert_with(|| find_toolchain(path.commit));
        Some(
            toolchain
                .as_ref()?
                .join(RUST_SRC)
                .join(as_path(path.relative)),
        )
    }
}

/// Returns how to get a missing source, if it belongs to the standard library or its dependencies.
pub fn advice(path: &[u8]) -> Option<String> {
    match StandardLibraryPath::parse(path) {
        Some(path) => toolchain_advice(path.commit),
        None => dependency_advice(path),
    }
}

/// Returns how to get the rust-src component for `commit`, unless it is installed.
fn toolchain_advice(commit: &[u8]) -> Option<String> {
    let Some(toolchain) = find_toolchain(commit) else {
        let commit = commit[..SHORT_COMMIT_LENGTH].as_bstr();
        return Some(format!(
            "install the toolchain of rustc commit {commit} with its rust-src component"
        ));
    };
    if has_rust_src(&toolchain) {
        return None;
    }
    let name = toolchain.file_name()?.display();
    Some(format!(
        "run `rustup component add rust-src --toolchain {name}`"
    ))
}

/// Returns how to get the crate that a path under [`DEPENDENCIES`] names.
fn dependency_advice(path: &[u8]) -> Option<String> {
    let (directory, _) = path.strip_prefix(DEPENDENCIES)?.split_once_str("/")?;
    let (name, version) = directory.to_str().ok()?.rsplit_once('-')?;
    Some(format!(
        "run `cargo info {}`, which downloads it",
        shell_words::quote(&format!("{name}@{version}"))
    ))
}

/// Finds the toolchain that was built from `commit`, and prefers one that has rust-src.
fn find_toolchain(commit: &[u8]) -> Option<PathBuf> {
    let mut toolchains = rustup_toolchains();
    toolchains.sort_by_key(|toolchain| !has_rust_src(toolchain));
    for toolchain in toolchains {
        if has_commit(&toolchain, commit) {
            return Some(toolchain);
        }
    }
    // The compiler on the PATH may have been installed without rustup.
    let output = run_rustc(Path::new("rustc"), "--print=sysroot")?;
    let sysroot = as_path(output.trim_ascii());
    has_commit(sysroot, commit).then(|| sysroot.to_owned())
}

fn has_rust_src(toolchain: &Path) -> bool {
    toolchain.join(RUST_SRC).is_dir()
}

/// Finds `NAME-VERSION/FILE` in cargo's registries or among a toolchain's vendored crates.
/// A published version never changes, so any copy of the crate is the right one.
fn dependency_source(relative: &Path) -> Option<PathBuf> {
    let cargo_home = tool_home("CARGO_HOME", ".cargo")?;
    let mut directories = directory_entries(&cargo_home.join("registry/src"));
    for toolchain in rustup_toolchains() {
        directories.push(toolchain.join(RUST_SRC).join("library/vendor"));
    }
    directories
        .iter()
        .map(|directory| directory.join(relative))
        .find(|path| path.is_file())
}

fn rustup_toolchains() -> Vec<PathBuf> {
    // The paths must be absolute, because `run_rustc` changes the directory.
    match tool_home("RUSTUP_HOME", ".rustup").map(std::path::absolute) {
        Some(Ok(home)) => directory_entries(&home.join("toolchains")),
        _ => Vec::new(),
    }
}

/// Returns the directory that `variable` names, or else `default` in the user's home.
fn tool_home(variable: &str, default: &str) -> Option<PathBuf> {
    match env::var_os(variable) {
        Some(directory) => Some(directory.into()),
        None => Some(env::home_dir()?.join(default)),
    }
}

fn directory_entries(directory: &Path) -> Vec<PathBuf> {
    match fs::read_dir(directory) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Vec::new(),
    }
}

fn has_commit(toolchain: &Path, commit: &[u8]) -> bool {
    // rustup's manifest is quicker to read than rustc is to start.
    let manifest = fs::read(toolchain.join("lib/rustlib/multirust-channel-manifest.toml"));
    let description = manifest
        .ok()
        .or_else(|| run_rustc(&toolchain.join("bin/rustc"), "-vV"));
    // The manifest may give only a version line, such as `1.95.0 (0123abcde 2026-01-01)`.
    let abbreviated = [b"(", &commit[..SHORT_COMMIT_LENGTH], b" "].concat();
    description.is_some_and(|text| text.contains_str(commit) || text.contains_str(abbreviated))
}

/// Returns the standard output of `rustc` with one argument, if it succeeds.
fn run_rustc(rustc: &Path, argument: &str) -> Option<Vec<u8>> {
    // rustc runs in `/`, so that no project's toolchain file can choose which program runs.
    let output = Command::new(rustc)
        .arg(argument)
        .current_dir("/")
        .env("RUSTUP_AUTO_INSTALL", "0")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output.status.success().then_some(output.stdout)
}
