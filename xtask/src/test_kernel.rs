//! Boots Debian's build of the oldest supported kernel under software
//! emulation, and runs the checks in `xtask/guest/` there.

use crate::{
    command, ebpf, packages,
    shell::{self, read},
    test::current_go,
};
use anyhow::{Context, Result, bail, ensure};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{ChildStdout, Command, Stdio},
};

const SECONDS_ALLOWED: &str = "900";

/// A guest that qemu emulates.
struct Machine {
    architecture: &'static str,
    /// Debian's name for the architecture.
    debian_architecture: &'static str,
    /// The packages that the host needs to build for this guest and to run it.
    packages: &'static [&'static str],
    /// The host's directory that has the guest's C library.
    libraries: &'static str,
    qemu_flags: &'static [&'static str],
    console: &'static str,
    programs: &'static [Program],
}

/// A program that the guest's checks profile.
struct Program {
    name: &'static str,
    /// A file in `tests/programs`.
    source: &'static str,
    compiler_flags: &'static [&'static str],
}

impl Program {
    const fn new(name: &'static str, source: &'static str) -> Self {
        Self {
            name,
            source,
            compiler_flags: &[],
        }
    }
}

/// A Go program that both guests profile.
struct GoProgram {
    name: &'static str,
    /// Files in `tests/programs`.
    sources: &'static [&'static str],
    has_c: bool,
}

const GO_PROGRAMS: [GoProgram; 3] = [
    GoProgram {
        name: "go",
        sources: &["switches.go"],
        has_c: false,
    },
    GoProgram {
        name: "cgo",
        sources: &["switches.go", "switches_cgo.go"],
        has_c: true,
    },
    GoProgram {
        name: "tasks",
        sources: &["tasks.go"],
        has_c: false,
    },
];

const MACHINES: [Machine; 2] = [
    Machine {
        architecture: "x86_64",
        debian_architecture: "amd64",
        packages: &["libcap2-bin", "qemu-system-x86"],
        libraries: "/lib/x86_64-linux-gnu",
        qemu_flags: &["-smp", "3"],
        console: "ttyS0",
        programs: &[
            Program::new("shares", "shares.c"),
            Program::new("waits", "waits.c"),
            Program::new("split", "split.c"),
            Program::new("forks", "forks.c"),
        ],
    },
    Machine {
        architecture: "aarch64",
        debian_architecture: "arm64",
        packages: &[
            "gcc-aarch64-linux-gnu",
            "libc6-dev-arm64-cross",
            "qemu-system-arm",
        ],
        libraries: "/usr/aarch64-linux-gnu/lib",
        // qemu emulates the `instructions` event only under `-icount`. The CPU signs return
        // addresses, and `pauth-impdef` picks an algorithm that is quick to emulate.
        qemu_flags: &[
            "-M",
            "virt",
            "-cpu",
            "max,pauth-impdef=on,sve=off",
            "-icount",
            "shift=0,sleep=off",
            "-smp",
            "2",
        ],
        console: "ttyAMA0",
        programs: &[
            Program::new("waits", "waits.c"),
            Program::new("split", "split.c"),
            Program::new("app", "launches.c"),
            Program {
                name: "signed",
                source: "split.c",
                compiler_flags: &["-mbranch-protection=standard", "-fomit-frame-pointer"],
            },
        ],
    },
];

pub fn run(architecture: &str) -> Result<()> {
    ensure!(
        std::env::consts::ARCH == "x86_64",
        "this task needs an x86-64 host"
    );
    let Some(machine) = MACHINES
        .iter()
        .find(|machine| machine.architecture == architecture)
    else {
        bail!("there is no guest for {architecture}; name x86_64 or aarch64");
    };
    packages::install(&[&["cpio", "golang-go"], machine.packages].concat())?;
    let linux = machine.unpack_kernel()?;
    let work = shell::fresh_dir(shell::target_dir().join("test-kernel").join(architecture))?;
    machine.fill_root(&work.join("root"), &linux)?;
    shell::run(
        command!(
            "sh",
            "-c",
            "find . | cpio --quiet -o -H newc > ../initramfs"
        )
        .current_dir(work.join("root")),
    )?;

    let mut guest = machine
        .qemu(&find(&linux, "vmlinuz*")?, &work.join("initramfs"))
        .spawn()
        .context("cannot start qemu")?;
    let console = guest.stdout.take().context("qemu has no output")?;
    let passed = follow_console(console, architecture)?;
    guest.wait()?;
    ensure!(passed, "lineheat failed on Linux 6.1 for {architecture}");
    Ok(())
}

/// Prints the guest's output until it ends, and returns whether every check passed.
fn follow_console(console: ChildStdout, architecture: &str) -> Result<bool> {
    let success = format!("every check passed on Linux 6.1 {architecture}");
    let mut has_booted = false;
    let mut passed = false;
    for line in BufReader::new(console).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if has_booted {
            println!("{line}");
        } else if let Some(start) = line.find("Linux 6.1") {
            // The firmware's output before this point is dropped, since it resets the terminal.
            println!("{}", &line[start..]);
            has_booted = true;
        }
        passed |= line.contains(&success);
    }
    Ok(passed)
}

/// Returns the first file under `directory` whose name matches `pattern`.
fn find(directory: &Path, pattern: &str) -> Result<PathBuf> {
    let found = read(command!(
        "find", directory, "-name", pattern, "-print", "-quit"
    ))?;
    ensure!(
        !found.is_empty(),
        "{} holds no {pattern}",
        directory.display()
    );
    Ok(found.into())
}

impl Machine {
    fn is_native(&self) -> bool {
        self.architecture == std::env::consts::ARCH
    }

    fn qemu(&self, kernel: &Path, initramfs: &Path) -> Command {
        let mut qemu = Command::new("timeout");
        qemu.arg(SECONDS_ALLOWED)
            .arg(format!("qemu-system-{}", self.architecture))
            .args(self.qemu_flags)
            .args(["-accel", "tcg", "-m", "1536", "-nic", "none"])
            .args(["-nographic", "-no-reboot"])
            .arg("-kernel")
            .arg(kernel)
            .arg("-initrd")
            .arg(initramfs)
            .arg("-append")
            .arg(format!("console={} quiet panic=-1", self.console))
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        qemu
    }

    /// Returns the name of a GNU tool for the guest's architecture.
    fn tool(&self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.architecture)
    }

    /// Returns a directory that has the files of Debian's kernel package.
    fn unpack_kernel(&self) -> Result<PathBuf> {
        let architecture = self.debian_architecture;
        let label = format!("linux-6.1-{architecture}");
        packages::unpack(&label, "bookworm", architecture, |apt_cache| {
            // The kernel's package has its version in its name, which this metapackage gives.
            let metapackage = format!("linux-image-cloud-{architecture}");
            let dependencies = read(apt_cache.args(["depends", &metapackage]))?;
            let package = dependencies
                .split_whitespace()
                .find(|word| word.starts_with("linux-image-6.1"))
                .context("Debian 12 offers no Linux 6.1")?;
            Ok(package.to_owned())
        })
    }

    /// Builds lineheat for the guest, and returns the binary's path.
    fn build_lineheat(&self) -> Result<PathBuf> {
        if !self.is_native() {
            return self.cross_build_lineheat();
        }
        shell::run(command!("cargo", "build", "--locked", "--package=lineheat"))?;
        Ok(shell::target_dir().join("debug/lineheat"))
    }

    fn cross_build_lineheat(&self) -> Result<PathBuf> {
        // The standard library is built from rust-src, which the BPF objects need anyway.
        let sysroot = PathBuf::from(read(command!("rustc", "--print", "sysroot"))?);
        let rust_src = ebpf::rust_src(&sysroot)?;
        let target = format!("{}-unknown-linux-gnu", self.architecture);
        let target_in_variables = target.to_uppercase().replace('-', "_");
        let linker_variable = format!("CARGO_TARGET_{target_in_variables}_LINKER");
        let directory = shell::target_dir().join("cross");
        let output = directory.join(&target).join("debug");
        let preload_flags = format!("-L{}", output.join("deps").display());
        // The preloaded library is compiled outside cargo, and needs `core` for the target to be
        // there already. Building a small package first provides it.
        for package in ["lineheat-records", "lineheat"] {
            shell::run(
                command!("cargo", "build", "--locked", "--package", package)
                    .args(["-Zbuild-std", "--target", &target])
                    .args(["--config", "profile.dev.debug=false"])
                    .env("RUSTC_BOOTSTRAP", "1")
                    .env("__CARGO_TESTS_ONLY_SRC_ROOT", &rust_src)
                    .env(&linker_variable, self.tool("gcc"))
                    .env("LINEHEAT_PRELOAD_FLAGS", &preload_flags)
                    .env("CARGO_TARGET_DIR", &directory),
            )?;
        }
        Ok(output.join("lineheat"))
    }

    /// Fills the guest's root file system. `linux` has the files of the kernel's package.
    fn fill_root(&self, root: &Path, linux: &Path) -> Result<()> {
        let bin = shell::fresh_dir(root.join("bin"))?;
        let lineheat = self.build_lineheat()?;
        shell::run(command!(self.tool("strip"), lineheat, "-o").arg(bin.join("lineheat")))?;
        fs::copy(self.unpack_busybox()?, bin.join("busybox"))?;
        fs::copy("xtask/guest/init.sh", root.join("init"))?;
        let checks = format!("xtask/guest/{}.sh", self.architecture);
        fs::copy(checks, root.join("checks.sh"))?;
        self.build_programs(root)?;
        self.build_go_programs(root)?;
        self.copy_libraries(root)?;
        // Only the native guest's checks use capabilities and overlayfs.
        if self.is_native() {
            fs::copy("/sbin/setcap", bin.join("setcap"))?;
            let libcap = Path::new(self.libraries).join("libcap.so.2");
            fs::copy(libcap, root.join("lib/libcap.so.2"))?;
            fs::copy(find(linux, "overlay.ko")?, root.join("overlay.ko"))?;
        }
        Ok(())
    }

    fn unpack_busybox(&self) -> Result<PathBuf> {
        let label = format!("busybox-{}", self.debian_architecture);
        let files = packages::unpack(&label, "bookworm", self.debian_architecture, |_| {
            Ok("busybox-static".to_owned())
        })?;
        find(&files.join("bin"), "busybox")
    }

    fn build_programs(&self, root: &Path) -> Result<()> {
        // All sources are copied before any is built. Two programs can share a source, and a
        // second copy would make it newer than the first program, so lineheat would call it stale.
        let sources = shell::fresh_dir(root.join("src"))?;
        for program in self.programs {
            let original = Path::new("tests/programs").join(program.source);
            fs::copy(original, sources.join(program.source))?;
        }
        for program in self.programs {
            shell::run(
                Command::new(self.tool("gcc"))
                    .args(["-g", "-O2", &format!("src/{}", program.source), "-o"])
                    .arg(root.join("bin").join(program.name))
                    .args(program.compiler_flags)
                    .current_dir(root),
            )?;
        }
        Ok(())
    }

    /// Builds each of [`GO_PROGRAMS`] with Debian's Go and with a current one.
    fn build_go_programs(&self, root: &Path) -> Result<()> {
        let sources = root.join("src");
        for source in GO_PROGRAMS.iter().flat_map(|program| program.sources) {
            let original = Path::new("tests/programs").join(source);
            fs::copy(original, sources.join(source))?;
        }
        for (age, go) in [("old", PathBuf::from("go")), ("new", current_go()?)] {
            for program in GO_PROGRAMS {
                shell::run(
                    command!(&go, "build", "-o", format!("../bin/{age}-{}", program.name))
                        .args(program.sources)
                        .env("GOARCH", self.debian_architecture)
                        .env("CGO_ENABLED", if program.has_c { "1" } else { "0" })
                        .env("CC", self.tool("gcc"))
                        .current_dir(&sources),
                )?;
            }
        }
        Ok(())
    }

    fn copy_libraries(&self, root: &Path) -> Result<()> {
        let lib = shell::fresh_dir(root.join("lib"))?;
        let loader = if self.is_native() {
            "ld-linux-x86-64.so.2"
        } else {
            "ld-linux-aarch64.so.1"
        };
        for library in [loader, "libc.so.6", "libm.so.6", "libgcc_s.so.1"] {
            fs::copy(Path::new(self.libraries).join(library), lib.join(library))?;
        }
        std::os::unix::fs::symlink("lib", root.join("lib64"))?;
        Ok(())
    }
}
