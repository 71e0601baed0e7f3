//! Builds the BPF objects on stable Rust, byte for byte the same anywhere.

use crate::{
    command,
    shell::{self, read, run},
};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

/// The objects depend on the compiler, and bpf-linker on the compiler's LLVM.
const RUST_VERSION: &str = "1.95.0";
const LINKER: &str = "bpf-linker@0.13.0";
const LINKER_FEATURE: &str = "llvm-22";
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const TARGET: &str = "bpfel-unknown-none";

/// Rebuilds the committed objects, or with `check` fails if they would change.
pub fn build(check: bool) -> Result<()> {
    let toolchain = Toolchain::get()?;
    // Unpacks the crates, whose directory the flags have to name.
    read(
        command!("cargo", "metadata", "--locked", "--format-version=1")
            .current_dir("profiler-ebpf"),
    )?;
    for architecture in ARCHITECTURES {
        run(&mut toolchain.cargo("build", architecture))?;
        let built = toolchain
            .target_dir(architecture)
            .join(TARGET)
            .join("release/examples");
        for program in programs()? {
            let stripped = built.join(format!("{program}.o"));
            toolchain.strip(&built.join(&program), &stripped)?;
            let object = fs::read(&stripped)?;
            let committed = PathBuf::from(format!("profiler-user/bpf/{architecture}/{program}.o"));
            if check {
                ensure!(
                    fs::read(&committed).is_ok_and(|bytes| bytes == object),
                    "{} does not match its source; run `cargo xtask build-ebpf`",
                    committed.display()
                );
            } else {
                fs::create_dir_all(format!("profiler-user/bpf/{architecture}"))?;
                fs::write(&committed, object)?;
            }
        }
    }
    if check {
        run(toolchain
            .cargo("clippy", ARCHITECTURES[0])
            .args(["--", "-D", "warnings"]))?;
    }
    Ok(())
}

/// Each file or directory beside the library is one object.
fn programs() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir("profiler-ebpf/src")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        names.extend(
            Some(name.trim_end_matches(".rs"))
                .filter(|&name| name != "lib")
                .map(str::to_owned),
        );
    }
    Ok(names)
}

struct Toolchain {
    sysroot: PathBuf,
    /// rust-src's `library` directory.
    library: PathBuf,
    linker: PathBuf,
}

impl Toolchain {
    fn get() -> Result<Self> {
        let version = read(command!("rustc", "--version"))?;
        ensure!(
            version.split(' ').nth(1) == Some(RUST_VERSION),
            "the BPF objects are built with Rust {RUST_VERSION}, not {version}; \
             run `cargo +{RUST_VERSION} xtask build-ebpf`"
        );
        let sysroot = PathBuf::from(read(command!("rustc", "--print", "sysroot"))?);
        Ok(Self {
            library: rust_src(&sysroot)?,
            linker: linker(&sysroot)?,
            sysroot,
        })
    }

    fn target_dir(&self, architecture: &str) -> PathBuf {
        shell::target_dir().join("bpf").join(architecture)
    }

    fn cargo(&self, subcommand: &str, architecture: &str) -> Command {
        let mut flags = vec![
            format!("--cfg=bpf_target_arch=\"{architecture}\""),
            format!("-Clinker={}", self.linker.display()),
            "-Clink-arg=--btf".to_owned(),
            format!("--remap-path-prefix={}=.", shell::root().display()),
            format!("--remap-path-prefix={}=library", self.library.display()),
        ];
        // The directory under `registry/src` is named after the mirror in use.
        for registry in fs::read_dir(shell::cargo_home().join("registry/src"))
            .into_iter()
            .flatten()
            .flatten()
        {
            flags.push(format!(
                "--remap-path-prefix={}=registry",
                registry.path().display()
            ));
        }
        let mut cargo = Command::new("cargo");
        cargo
            .args([
                subcommand,
                "--release",
                "--locked",
                "--lib",
                "--examples",
                "-Zbuild-std=core",
            ])
            .args(["--target", TARGET])
            .current_dir("profiler-ebpf")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library)
            .env("CARGO_TARGET_DIR", self.target_dir(architecture))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo
    }

    /// Drops the DWARF and keeps the BTF.
    fn strip(&self, from: &Path, to: &Path) -> Result<()> {
        let libraries = PathBuf::from(read(command!("rustc", "--print", "target-libdir"))?);
        let objcopy = libraries.with_file_name("bin").join("rust-objcopy");
        run(command!(objcopy, "--strip-debug", from, to)
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib")))
    }
}

/// Finds or installs rust-src: from rustup, else from conda-forge.
pub fn rust_src(sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let prefix = shell::tools_dir().join(format!("rust-src-{RUST_VERSION}"));
    let installed = || {
        [sysroot, &prefix]
            .map(|root| root.join(LIBRARY))
            .into_iter()
            .find(|path| path.is_dir())
    };
    if installed().is_none() && run(command!("rustup", "component", "add", "rust-src")).is_err() {
        let package = format!("rust-src={RUST_VERSION}");
        run(command!(
            "micromamba",
            "create",
            "-y",
            "-p",
            &prefix,
            "-c",
            "conda-forge",
            package
        ))?;
    }
    installed().context("rust-src is missing; run `rustup component add rust-src`")
}

/// Finds or builds bpf-linker, against the LLVM that comes with rustc.
fn linker(sysroot: &Path) -> Result<PathBuf> {
    let tools = shell::tools_dir();
    let linker = tools.join("bin/bpf-linker");
    if command!(&linker, "--version")
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return Ok(linker);
    }
    let llvm = fs::read_dir(sysroot.join("lib"))?
        .flatten()
        .find(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with("libLLVM.so.")
        })
        .context("this Rust toolchain has no libLLVM.so; use one from rustup")?;
    let lib = shell::fresh_dir(tools.join("llvm/lib"))?;
    symlink(llvm.path(), lib.join(llvm.file_name()))?;
    symlink(llvm.path(), lib.join("libLLVM.so"))?;
    run(command!(
        "cargo",
        "install",
        LINKER,
        "--locked",
        "--force",
        "--no-default-features"
    )
    .args(["--features", LINKER_FEATURE, "--root"])
    .arg(&tools)
    .env("LLVM_PREFIX", tools.join("llvm")))?;
    Ok(linker)
}
