//! Builds the BPF objects with stable Rust. The build is reproducible, so that a check can tell
//! whether the committed objects match their source.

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

/// The version is fixed because the objects' bytes depend on the compiler, and bpf-linker must
/// match the compiler's LLVM.
const RUST_VERSION: &str = "1.95.0";
const LINKER: &str = "bpf-linker@0.13.0";
const LINKER_FEATURE: &str = "llvm-22";
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const TARGET: &str = "bpfel-unknown-none";

/// Rebuilds the committed objects, or with `check` fails if they would change.
pub fn build(check: bool) -> Result<()> {
    let toolchain = Toolchain::get()?;
    // `cargo metadata` unpacks the dependencies, so that `rustc_flags` finds their directory.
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
                ensure_matches(&committed, &object)?;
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

fn ensure_matches(committed: &Path, object: &[u8]) -> Result<()> {
    ensure!(
        fs::read(committed).is_ok_and(|bytes| bytes == object),
        "{} does not match its source; run `cargo xtask build-ebpf`",
        committed.display()
    );
    Ok(())
}

/// Returns the names of the BPF objects. Each file or directory beside `lib.rs` builds one.
fn programs() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir("profiler-ebpf/src")? {
        let file_name = entry?.file_name().to_string_lossy().into_owned();
        let name = file_name.trim_end_matches(".rs");
        if name != "lib" {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

struct Toolchain {
    sysroot: PathBuf,
    /// The `library` directory of rust-src, from which `core` is built.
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

    /// The flags remap every absolute path, so that the objects do not depend on where they are built.
    fn rustc_flags(&self, architecture: &str) -> Vec<String> {
        let mut flags = vec![
            format!("--cfg=bpf_target_arch=\"{architecture}\""),
            format!("-Clinker={}", self.linker.display()),
            "-Clink-arg=--btf".to_owned(),
            format!("--remap-path-prefix={}=.", shell::root().display()),
            format!("--remap-path-prefix={}=library", self.library.display()),
        ];
        // The directory under `registry/src` is named after the mirror in use.
        if let Ok(registries) = fs::read_dir(shell::cargo_home().join("registry/src")) {
            for registry in registries.flatten() {
                flags.push(format!(
                    "--remap-path-prefix={}=registry",
                    registry.path().display()
                ));
            }
        }
        flags
    }

    fn cargo(&self, subcommand: &str, architecture: &str) -> Command {
        let flags = self.rustc_flags(architecture);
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
            // These two let stable cargo take `-Zbuild-std`, and say where the source of `core` is.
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

/// Returns the `library` directory of rust-src. If rust-src is missing, it is installed with
/// rustup, or failing that from conda-forge.
pub fn rust_src(sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let prefix = shell::tools_dir().join(format!("rust-src-{RUST_VERSION}"));
    let installed = || {
        [sysroot, &prefix]
            .map(|root| root.join(LIBRARY))
            .into_iter()
            .find(|path| path.is_dir())
    };
    if installed().is_none() {
        let by_rustup = run(command!("rustup", "component", "add", "rust-src"));
        if by_rustup.is_err() {
            run(command!("micromamba", "create", "-y", "-p", &prefix)
                .args(["-c", "conda-forge"])
                .arg(format!("rust-src={RUST_VERSION}")))?;
        }
    }
    installed().context("rust-src is missing; run `rustup component add rust-src`")
}

/// Finds or builds bpf-linker, against the LLVM that comes with rustc.
fn linker(sysroot: &Path) -> Result<PathBuf> {
    let tools = shell::tools_dir();
    let linker = tools.join("bin/bpf-linker");
    let version = command!(&linker, "--version").output();
    if version.is_ok_and(|output| output.status.success()) {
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
    // bpf-linker looks for `lib/libLLVM.so` under `LLVM_PREFIX`, and rustc has no file of that name.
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
