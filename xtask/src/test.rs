//! Installs what the full test suite needs, and runs it as root.

use crate::{
    command, ebpf, packages,
    shell::{self, read},
};
use anyhow::Result;
use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    thread,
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

/// Every test target, with `end-to-end`, which a plain `cargo test` leaves out. xtask itself is an example.
const TARGETS: &[&str] = &["--lib", "--bins", "--examples", "--test", "*"];

/// The end-to-end tests often sleep or wait for the kernel, so one thread for each CPU would leave the CPUs idle.
const THREADS_PER_CPU: usize = 2;

/// Runs the tests. `arguments` go to `cargo test`, and those after `--` go on to the test harness.
pub fn run(arguments: &[&str]) -> Result<()> {
    packages::install(PACKAGES)?;
    install_browser()?;

    let mut tests = cargo_test()?;
    tests.args(TARGETS).args(arguments);
    if !arguments.contains(&"--") {
        tests.arg("--");
    }
    // The tests that need root or other programs are marked `#[ignore]`, for the sake of a plain `cargo test`.
    shell::run(tests.arg("--include-ignored"))?;

    // Cargo cannot run doctests together with other targets, and refuses `--doc` beside options such as `--no-run`.
    let has_cargo_option = arguments
        .iter()
        .take_while(|&&argument| argument != "--")
        .any(|argument| argument.starts_with('-'));
    if has_cargo_option {
        return Ok(());
    }
    shell::run(command!("cargo", "test", "--locked", "--workspace", "--doc").args(arguments))
}

/// Returns a `cargo test` command that runs its tests as root, and tells them where their prerequisites are.
fn cargo_test() -> Result<Command> {
    let sysroot = read(command!("rustc", "--print", "sysroot"))?;
    let mut cargo = Command::new("cargo");
    cargo.args(["test", "--locked", "--workspace"]);
    cargo.env(
        "LINEHEAT_TEST_RUST_SRC",
        ebpf::rust_src(Path::new(&sysroot))?,
    );
    cargo.env("LINEHEAT_TEST_NEOVIM", neovim()?);
    cargo.env("LINEHEAT_TEST_CURRENT_GO", current_go()?);
    // The path has a variable of its own, because sudo replaces PATH.
    cargo.env("LINEHEAT_TEST_PATH", search_path()?);
    if env::var_os("RUST_TEST_THREADS").is_none() {
        let threads = THREADS_PER_CPU * thread::available_parallelism()?.get();
        cargo.env("RUST_TEST_THREADS", threads.to_string());
    }
    if !shell::is_root() {
        eprintln!("The tests load BPF programs, so they run under sudo.");
        let host = read(command!("rustc", "--print", "host-tuple"))?
            .to_uppercase()
            .replace('-', "_");
        cargo.env(format!("CARGO_TARGET_{host}_RUNNER"), "sudo --preserve-env");
    }
    Ok(cargo)
}

/// Returns the Neovim to test with. Debian 12's is too old for inlay hints.
fn neovim() -> Result<PathBuf> {
    let nvim = from_conda_forge("neovim", "nvim>=0.11")?.join("nvim");
    Ok(if nvim.exists() { nvim } else { "nvim".into() })
}

/// Returns a recent Go toolchain. Go's runtime has changed much since Debian 12's version, so tests use both.
pub fn current_go() -> Result<PathBuf> {
    let go = from_conda_forge("go", "go-nocgo>=1.26")?.join("go");
    Ok(if go.exists() { go } else { "go".into() })
}

/// Returns the `PATH` for the tests. It ends with a directory that has nextest, which Debian 12 does not package.
fn search_path() -> Result<OsString> {
    let mut directories =
        Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    directories.push(from_conda_forge("nextest", "cargo-nextest")?);
    Ok(env::join_paths(directories)?)
}

/// Fetches `package` into the tool directory `name`, if micromamba is installed. Returns where its programs would be.
fn from_conda_forge(name: &str, package: &str) -> Result<PathBuf> {
    let home = shell::tools_dir().join(name);
    let programs = home.join("bin");
    if !programs.exists() && command!("micromamba", "--version").output().is_ok() {
        shell::run(command!(
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--channel=conda-forge",
            "--prefix",
            &home,
            package
        ))?;
    }
    Ok(programs)
}

/// Installs Chromium and Firefox, and the npm packages that drive them and check the viewer.
pub fn install_browser() -> Result<()> {
    // Node.js often comes from elsewhere, and Debian's would then conflict with it.
    let has_npm = command!("npm", "--version").output().is_ok();
    let mut wanted = vec!["chromium", "firefox-esr", "fonts-dejavu-core"];
    if !has_npm {
        wanted.push("npm");
    }
    packages::install(&wanted)?;
    if !Path::new("node_modules/puppeteer-core").exists() {
        shell::run(command!("npm", "ci", "--no-audit", "--no-fund"))?;
    }
    Ok(())
}
