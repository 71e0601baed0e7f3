//! Gets what the tests need, and runs them as root.

use crate::{
    command, ebpf, packages,
    shell::{self, read},
};
use anyhow::Result;
use std::{
    env,
    path::{Path, PathBuf},
};

const PACKAGES: &[&str] = &[
    "binutils",
    "bsdutils",
    "build-essential",
    "clang-19",
    "debuginfod",
    "dwz",
    "elfutils",
    "gfortran",
    "glibc-source",
    "golang-go",
    "graphviz",
    "gzip",
    "heaptrack",
    "ima-evm-utils",
    "libc6-dbg",
    "libcap2-bin",
    "libclang-rt-19-dev",
    "libgoogle-perftools4",
    "libjemalloc2",
    "libmimalloc2.0",
    "libsqlite3-dev",
    "libtbbmalloc2",
    "libtcmalloc-minimal4",
    "linux-perf",
    "lld-19",
    "llvm-19",
    "mold",
    "mount",
    "musl-tools",
    "nlohmann-json3-dev",
    "openssl",
    "python3",
    "python3.11-dbg",
    "strace",
    "stress",
    "sudo",
    "tmux",
    "util-linux",
    "valgrind",
    "xz-utils",
];

pub fn run(arguments: &[&str]) -> Result<()> {
    packages::install(PACKAGES)?;
    install_browser()?;
    let sysroot = read(command!("rustc", "--print", "sysroot"))?;
    let mut cargo = std::process::Command::new("cargo");
    cargo
        .args(["test", "--locked", "--workspace"])
        .args(arguments);
    cargo.env(
        "LINEHEAT_TEST_RUST_SRC",
        ebpf::rust_src(Path::new(&sysroot))?,
    );
    cargo.env("LINEHEAT_TEST_NEOVIM", neovim()?);
    if !shell::is_root() {
        eprintln!("The tests load BPF programs, so they run under sudo.");
        let host = read(command!("rustc", "--print", "host-tuple"))?
            .to_uppercase()
            .replace('-', "_");
        cargo.env(format!("CARGO_TARGET_{host}_RUNNER"), "sudo --preserve-env");
        // sudo replaces PATH, and the tests run rustc.
        cargo.env(
            "LINEHEAT_TEST_PATH",
            env::var_os("PATH").unwrap_or_default(),
        );
    }
    shell::run(&mut cargo)
}

/// Debian 12's is too old for inlay hints, so conda-forge's is fetched where micromamba is at hand.
fn neovim() -> Result<PathBuf> {
    let home = shell::tools_dir().join("neovim");
    let nvim = home.join("bin/nvim");
    if !nvim.exists() && command!("micromamba", "--version").output().is_ok() {
        shell::run(command!(
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--channel=conda-forge",
            "--prefix",
            &home,
            "nvim>=0.11"
        ))?;
    }
    Ok(if nvim.exists() { nvim } else { "nvim".into() })
}

/// Chromium and Firefox, and the npm packages that drive them and check the viewer.
pub fn install_browser() -> Result<()> {
    // Node.js often comes from elsewhere, and Debian's would then conflict with it.
    let has_npm = command!("npm", "--version").output().is_ok();
    let wanted = ["chromium", "firefox-esr", "fonts-dejavu-core"]
        .into_iter()
        .chain((!has_npm).then_some("npm"));
    packages::install(&Vec::from_iter(wanted))?;
    if !Path::new("node_modules/puppeteer-core").exists() {
        shell::run(command!("npm", "ci", "--no-audit", "--no-fund"))?;
    }
    Ok(())
}
