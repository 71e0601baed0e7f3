//! Sources of Rust's standard library, which DWARF places under `/rustc/HASH/`.

use bstr::{BString, ByteSlice};
use lineheat_model::profile::path::as_path;
use rustc_hash::FxHashMap;
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const RUST_SRC: &str = "lib/rustlib/src/rust";
/// Where DWARF places the crates that the standard library uses, as `NAME-VERSION/`.
const DEPENDENCIES: &[u8] = b"/rust/deps/";

/// Splits a path of the standard library into the compiler's commit and the rest.
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let (commit, rest) = path.strip_prefix(b"/rustc/")?.split_once_str("/")?;
    (commit.len() == 40).then_some((commit, rest))
}

/// Toolchains by their compiler's commit.
#[derive(Default)]
pub struct Toolchains(FxHashMap<BString, Option<PathBuf>>);

impl Toolchains {
    pub fn source(&mut self, path: &[u8]) -> Option<PathBuf> {
        if let Some(in_crate) = path.strip_prefix(DEPENDENCIES) {
            return dependency(as_path(in_crate));
        }
        let (commit, rest) = split(path)?;
        Some(self.find(commit)?.join(RUST_SRC).join(as_path(rest)))
    }

    /// How to get the sources for `commit`, unless they are there.
    pub fn advice(&mut self, commit: &[u8]) -> Option<String> {
        let Some(toolchain) = self.find(commit) else {
            let commit = commit[..9].as_bstr();
            return Some(format!(
                "install the toolchain of rustc commit {commit} with its rust-src component"
            ));
        };
        let name = toolchain.file_name()?.display();
        (!toolchain.join(RUST_SRC).is_dir())
            .then(|| format!("run `rustup component add rust-src --toolchain {name}`"))
    }

    fn find(&mut self, commit: &[u8]) -> Option<&Path> {
        let find = || {
            let mut toolchains = rustup_toolchains();
            toolchains.sort_by_key(|toolchain| !toolchain.join(RUST_SRC).is_dir());
            toolchains
                .into_iter()
                .find(|toolchain| has_commit(toolchain, commit))
                .or_else(|| {
                    let sysroot = PathBuf::from(as_path(
                        ask_rustc(Path::new("rustc"), "--print=sysroot")?.trim_ascii(),
                    ));
                    has_commit(&sysroot, commit).then_some(sysroot)
                })
        };
        self.0.entry(commit.into()).or_insert_with(find).as_deref()
    }
}

/// A published version never changes, so any copy of the crate is the right one.
fn dependency(in_crate: &Path) -> Option<PathBuf> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))?;
    let registries = fs::read_dir(home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let vendored = rustup_toolchains()
        .into_iter()
        .map(|toolchain| toolchain.join(RUST_SRC).join("library/vendor"));
    registries
        .chain(vendored)
        .map(|crates| crates.join(in_crate))
        .find(|path| path.is_file())
}

/// How to get the crate that a path under `/rust/deps` names.
pub fn dependency_advice(path: &[u8]) -> Option<String> {
    let (name, version) = path
        .strip_prefix(DEPENDENCIES)?
        .split_once_str("/")?
        .0
        .to_str()
        .ok()?
        .rsplit_once('-')?;
    Some(format!(
        "run `cargo info {}`, which downloads it",
        shell_words::quote(&format!("{name}@{version}"))
    ))
}

fn rustup_toolchains() -> Vec<PathBuf> {
    let home = env::var_os("RUSTUP_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".rustup")));
    let entries =
        home.and_then(|home| fs::read_dir(std::path::absolute(home).ok()?.join("toolchains")).ok());
    entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

fn has_commit(toolchain: &Path, commit: &[u8]) -> bool {
    // rustup's manifest is quicker to read than rustc is to start.
    let manifest = fs::read(toolchain.join("lib/rustlib/multirust-channel-manifest.toml"));
    let facts = manifest
        .ok()
        .or_else(|| ask_rustc(&toolchain.join("bin/rustc"), "-vV"));
    // The manifest may give only the short form.
    facts.is_some_and(|facts| {
        facts.contains_str(commit) || facts.contains_str([b"(", &commit[..9], b" "].concat())
    })
}

fn ask_rustc(rustc: &Path, question: &str) -> Option<Vec<u8>> {
    // From `/`, so that no project's toolchain file chooses what runs.
    let mut command = Command::new(rustc);
    command
        .arg(question)
        .current_dir("/")
        .env("RUSTUP_AUTO_INSTALL", "0")
        .stdin(Stdio::null());
    command
        .output()
        .ok()
        .filter(|output| output.status.success())
        .map(|output| output.stdout)
}
