//! The programs that are profiled, and the peer tools. Each is built once, and is then cached
//! in the tools directory.

use crate::{
    command, packages,
    shell::{self, read, run},
};
use anyhow::{Context, Result};
use std::{
    ffi::OsString,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

const RIPGREP_VERSION: &str = "15.2.0";
const PADDING_FUNCTIONS: usize = 1500;

/// A command to profile.
pub struct Workload {
    pub name: &'static str,
    pub command: Vec<OsString>,
    /// The file that has the program's DWARF.
    pub debuginfo: PathBuf,
}

/// Returns the directory `name` under the tools directory, and has `make` fill it if it is missing.
/// `make` works in a draft directory, so that an interrupted build is never taken for a whole one.
fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = shell::tools_dir().join(name);
    let draft = shell::tools_dir().join(format!("{name}.draft"));
    if !path.exists() {
        make(&shell::fresh_dir(draft.clone())?)?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}

/// Returns the path of a perf of version 6.12 or later, which can use llvm-addr2line.
pub fn perf() -> Result<PathBuf> {
    let installed = read(command!("perf", "--version")).unwrap_or_default();
    let version: Vec<u32> = installed
        .split([' ', '.'])
        .filter_map(|number| number.parse().ok())
        .collect();
    if version[..] >= [6, 12][..] {
        return Ok("perf".into());
    }
    // The newer perf needs these libraries, which Debian 12's perf does not bring in.
    packages::install(&["libdebuginfod1", "libpfm4", "libtraceevent1"])?;
    let architecture = read(command!("dpkg", "--print-architecture"))?;
    let files = packages::unpack("perf", "bookworm-backports", &architecture, |_| {
        Ok("linux-perf".to_owned())
    })?;
    Ok(files.join("usr/bin/perf"))
}

/// Returns the path of the addr2line crate's binary.
pub fn addr2line() -> Result<PathBuf> {
    let install = |root: &Path| {
        run(command!(
            "cargo",
            "install",
            "--quiet",
            "addr2line@0.27.1",
            "--features=bin",
            "--root",
            root
        ))
    };
    Ok(cached("addr2line", install)?.join("bin/addr2line"))
}

/// Returns a Python script that does mixed work for the given time.
pub fn python(seconds: u32) -> Result<Workload> {
    const PYTHON: &str = "/usr/bin/python3.11";
    let notes = read(command!("readelf", "--notes", PYTHON))?;
    let id = notes
        .split("Build ID: ")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next())
        .context("no build-id")?;
    Ok(Workload {
        name: "py",
        command: vec![
            PYTHON.into(),
            shell::root().join("xtask/programs/mixed.py").into(),
            seconds.to_string().into(),
        ],
        debuginfo: format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]).into(),
    })
}

/// Returns ripgrep, searching glibc's source.
pub fn ripgrep() -> Result<Workload> {
    search("rg", &cached("rg", |home| build_ripgrep(home, &[]))?)
}

/// Returns ripgrep with ten times the DWARF, which comes from compilation units that never run.
pub fn big() -> Result<Workload> {
    let padding_bytes = 9 * fs::metadata(ripgrep()?.debuginfo)?.len();
    let home = cached("big", |home| build_padded_ripgrep(home, padding_bytes))?;
    search("big", &home)
}

fn build_padded_ripgrep(home: &Path, padding_bytes: u64) -> Result<()> {
    fs::write(home.join("padding.c"), padding_source()?)?;
    run(command!("cc", "-g", "-O1", "-c", "padding.c").current_dir(home))?;
    let object = home.join("padding.o");
    let copies = padding_bytes.div_ceil(linked_dwarf_bytes(&object)?) as usize;
    let link_one_copy = format!("-Clink-arg={}", object.display());
    build_ripgrep(home, &vec![link_one_copy; copies])
}

fn padding_source() -> Result<String> {
    let mut source =
        String::from("static inline long step(long x, long y) { return x * y + (x >> 3); }\n");
    for n in 0..PADDING_FUNCTIONS {
        writeln!(
            source,
            "struct s{n} {{ long a, b; struct s{n} *next; }};\n\
             __attribute__((used, retain)) static long f{n}(struct s{n} *p) {{ long sum = {n};\n\
             for (; p; p = p->next)\n\
             sum += step(p->a, sum) ^ step(p->b, step(sum, {n}));\n\
             return sum; }}"
        )?;
    }
    Ok(source)
}

/// Returns how much DWARF each copy of `object` adds to a program. The linker drops relocations
/// and merges equal strings, so neither counts.
fn linked_dwarf_bytes(object: &Path) -> Result<u64> {
    let sections = read(command!("size", "-A", object))?;
    let sizes = sections
        .lines()
        .filter(|line| line.starts_with(".debug_") && !line.contains("str"))
        .filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
    Ok(sizes.sum())
}

/// Downloads a crate, and returns its directory in cargo's registry. Cargo runs in
/// `working_directory`, which must be outside the workspace.
pub fn crate_source(name: &str, version: &str, working_directory: &Path) -> Result<PathBuf> {
    // Outside a workspace, `cargo info` downloads and unpacks the crate.
    let release = format!("{name}@{version}");
    read(command!("cargo", "info", "--quiet", &release).current_dir(working_directory))?;
    fs::read_dir(shell::cargo_home().join("registry/src"))?
        .flatten()
        .map(|registry| registry.path().join(format!("{name}-{version}")))
        .find(|source| source.exists())
        .with_context(|| format!("cargo did not unpack {release}"))
}

/// Builds ripgrep with debuginfo, as `rg` in `home`.
fn build_ripgrep(home: &Path, rustc_flags: &[String]) -> Result<()> {
    let source = crate_source("ripgrep", RIPGREP_VERSION, home)?;
    let target = shell::tools_dir().join("rg-target");
    run(
        command!("cargo", "rustc", "--quiet", "--release", "--locked")
            .args(["--bin=rg", "--target-dir"])
            .arg(&target)
            .arg("--")
            .args(rustc_flags)
            .env("CARGO_PROFILE_RELEASE_DEBUG", "true")
            .current_dir(source),
    )?;
    fs::copy(target.join("release/rg"), home.join("rg"))?;
    Ok(())
}

/// Returns a directory that holds glibc's unpacked source.
pub fn glibc_source() -> Result<PathBuf> {
    cached("glibc", |tree| {
        run(command!("sh", "-c", "tar xf /usr/src/glibc/glibc-*.tar.xz").current_dir(tree))
    })
}

/// Returns the workload in which the `rg` in `home` searches glibc's source eight times.
fn search(name: &'static str, home: &Path) -> Result<Workload> {
    let tree = glibc_source()?;
    let mut command: Vec<OsString> = vec![
        home.join("rg").into(),
        "-in".into(),
        r"\w{4,}\s+\w+\s*\(\w+\s+\*?\w{3}".into(),
    ];
    command.extend(vec![tree.into(); 8]);
    Ok(Workload {
        name,
        command,
        debuginfo: home.join("rg"),
    })
}
