//! The programs that are profiled, and the peers. Each is made once and kept.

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

const RIPGREP: &str = "15.2.0";
const PADDING_FUNCTIONS: usize = 1500;

pub struct Workload {
    pub name: &'static str,
    pub command: Vec<OsString>,
    /// The file that has the program's DWARF.
    pub debuginfo: PathBuf,
}

/// Makes `name` under the tools directory, unless it is there. `make` is given a draft's path.
fn kept(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = shell::tools_dir().join(name);
    let draft = shell::tools_dir().join(format!("{name}.draft"));
    if !path.exists() {
        make(&shell::fresh_dir(draft.clone())?)?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}

/// perf 6.12 or later, which can use llvm-addr2line.
pub fn perf() -> Result<PathBuf> {
    let installed = read(command!("perf", "--version")).unwrap_or_default();
    let version: Vec<u32> = installed
        .split([' ', '.'])
        .filter_map(|number| number.parse().ok())
        .collect();
    if version[..] >= [6, 12][..] {
        return Ok("perf".into());
    }
    // What the newer perf links to and Debian 12's does not.
    packages::install(&["libdebuginfod1", "libpfm4", "libtraceevent1"])?;
    let architecture = crate::shell::read(command!("dpkg", "--print-architecture"))?;
    Ok(
        packages::unpack("perf", "bookworm-backports", &architecture, |_| {
            Ok("linux-perf".to_owned())
        })?
        .join("usr/bin/perf"),
    )
}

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
    Ok(kept("addr2line", install)?.join("bin/addr2line"))
}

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

pub fn ripgrep() -> Result<Workload> {
    search("rg", &kept("rg", |home| build_ripgrep(home, &[]))?)
}

/// ripgrep again, linked with units that are never hit until it has ten times the DWARF.
pub fn big() -> Result<Workload> {
    let wanted = 9 * fs::metadata(ripgrep()?.debuginfo)?.len();
    let make = |home: &Path| {
        let mut source =
            String::from("static inline long step(long x, long y) { return x * y + (x >> 3); }\n");
        for n in 0..PADDING_FUNCTIONS {
            writeln!(source, "struct s{n} {{ long a, b; struct s{n} *next; }};")?;
            writeln!(
                source,
                "__attribute__((used, retain)) static long f{n}(struct s{n} *p) {{ long sum = {n};"
            )?;
            writeln!(
                source,
                "for (; p; p = p->next)\nsum += step(p->a, sum) ^ step(p->b, step(sum, {n}));\nreturn sum; }}"
            )?;
        }
        fs::write(home.join("padding.c"), source)?;
        run(command!("cc", "-g", "-O1", "-c", "padding.c").current_dir(home))?;
        // The linker drops relocations and merges strings, so count only what stays.
        let sizes = read(command!("size", "-A", home.join("padding.o")))?;
        let debug_sections = sizes
            .lines()
            .filter(|line| line.starts_with(".debug_") && !line.contains("str"));
        let size: u64 = debug_sections
            .filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok())
            .sum();
        build_ripgrep(
            home,
            &vec![
                format!("-Clink-arg={}", home.join("padding.o").display());
                wanted.div_ceil(size) as usize
            ],
        )
    };
    search("big", &kept("big", make)?)
}

fn build_ripgrep(home: &Path, rustc_flags: &[String]) -> Result<()> {
    // Outside the workspace, this downloads and unpacks the crate.
    read(command!("cargo", "info", "--quiet", format!("ripgrep@{RIPGREP}")).current_dir(home))?;
    let registries = fs::read_dir(shell::cargo_home().join("registry/src"))?.flatten();
    let mut sources = registries.map(|registry| registry.path().join(format!("ripgrep-{RIPGREP}")));
    let target = shell::tools_dir().join("rg-target");
    run(command!(
        "cargo",
        "rustc",
        "--quiet",
        "--release",
        "--locked",
        "--bin=rg",
        "--target-dir",
        &target,
        "--"
    )
    .args(rustc_flags)
    .env("CARGO_PROFILE_RELEASE_DEBUG", "true")
    .current_dir(
        sources
            .find(|source| source.exists())
            .context("cargo did not unpack ripgrep")?,
    ))?;
    Ok(fs::copy(target.join("release/rg"), home.join("rg")).map(drop)?)
}

pub fn glibc_source() -> Result<PathBuf> {
    kept("glibc", |tree| {
        run(command!("sh", "-c", "tar xf /usr/src/glibc/glibc-*.tar.xz").current_dir(tree))
    })
}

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
