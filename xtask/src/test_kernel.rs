//! Boots Debian's build of the oldest supported kernel under software
//! emulation, and runs the checks in `xtask/guest/` there.

use crate::{
    command, ebpf, packages,
    shell::{self, read},
};
use anyhow::{Context, Result, bail, ensure};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const SECONDS_ALLOWED: &str = "900";

struct Machine {
    architecture: &'static str,
    /// Debian's name for the architecture.
    debian: &'static str,
    packages: &'static [&'static str],
    /// Where the C library is, as the guest needs it.
    libraries: &'static str,
    qemu: &'static [&'static str],
    console: &'static str,
    /// Each is a name, a source under `tests/programs` and more flags.
    programs: &'static [(&'static str, &'static str, &'static [&'static str])],
}

const MACHINES: [Machine; 2] = [
    Machine {
        architecture: "x86_64",
        debian: "amd64",
        packages: &["libcap2-bin", "qemu-system-x86"],
        libraries: "/lib/x86_64-linux-gnu",
        qemu: &["-smp", "3"],
        console: "ttyS0",
        programs: &[
            ("shares", "shares.c", &[]),
            ("waits", "waits.c", &[]),
            ("split", "split.c", &[]),
            ("forks", "forks.c", &[]),
        ],
    },
    Machine {
        architecture: "aarch64",
        debian: "arm64",
        packages: &[
            "gcc-aarch64-linux-gnu",
            "libc6-dev-arm64-cross",
            "qemu-system-arm",
        ],
        libraries: "/usr/aarch64-linux-gnu/lib",
        // Only while it counts instructions does qemu emulate the event of that name. The
        // CPU signs return addresses, by the algorithm that is quick to emulate.
        qemu: &[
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
            ("waits", "waits.c", &[]),
            ("split", "split.c", &[]),
            ("app", "launches.c", &[]),
            (
                "signed",
                "split.c",
                &["-mbranch-protection=standard", "-fomit-frame-pointer"],
            ),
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
    packages::install(&[&["cpio"], machine.packages].concat())?;
    let linux = machine.linux()?;
    let work = shell::fresh_dir(shell::target_dir().join("test-kernel").join(architecture))?;
    machine.fill(&work.join("root"), &linux)?;
    shell::run(
        command!(
            "sh",
            "-c",
            "find . | cpio --quiet -o -H newc > ../initramfs"
        )
        .current_dir(work.join("root")),
    )?;

    let mut qemu = Command::new("timeout");
    qemu.args([SECONDS_ALLOWED, &format!("qemu-system-{architecture}")])
        .args(machine.qemu);
    qemu.args([
        "-accel",
        "tcg",
        "-m",
        "1536",
        "-nic",
        "none",
        "-nographic",
        "-no-reboot",
    ]);
    qemu.arg("-kernel")
        .arg(find(&linux, "vmlinuz*")?)
        .arg("-initrd")
        .arg(work.join("initramfs"));
    qemu.args([
        "-append",
        &format!("console={} quiet panic=-1", machine.console),
    ])
    .stdin(Stdio::null());
    let mut guest = qemu
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start qemu")?;
    let mut has_booted = false;
    let mut passed = false;
    for line in BufReader::new(guest.stdout.take().context("qemu has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        // What comes before is the firmware's, and resets the terminal.
        if let Some(start) = if has_booted {
            Some(0)
        } else {
            line.find("Linux 6.1")
        } {
            println!("{}", &line[start..]);
            has_booted = true;
        }
        passed |= line.contains(&format!("every check passed on Linux 6.1 {architecture}"));
    }
    guest.wait()?;
    ensure!(passed, "lineheat failed on Linux 6.1 for {architecture}");
    Ok(())
}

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

    fn tool(&self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.architecture)
    }

    fn linux(&self) -> Result<PathBuf> {
        packages::unpack(
            &format!("linux-6.1-{}", self.debian),
            "bookworm",
            self.debian,
            |apt_cache| {
                let needs = read(
                    apt_cache.args(["depends", &format!("linux-image-cloud-{}", self.debian)]),
                )?;
                let package = needs
                    .split_whitespace()
                    .find(|word| word.starts_with("linux-image-6.1"));
                Ok(package.context("Debian 12 offers no Linux 6.1")?.to_owned())
            },
        )
    }

    fn lineheat(&self) -> Result<PathBuf> {
        let build = |package: &str| {
            let mut cargo = Command::new("cargo");
            cargo.args(["build", "--locked", "--package", package]);
            cargo
        };
        if self.is_native() {
            shell::run(&mut build("lineheat"))?;
            return Ok(shell::target_dir().join("debug/lineheat"));
        }
        // The standard library is built from the sources that the BPF objects need anyway.
        let sysroot = PathBuf::from(read(command!("rustc", "--print", "sysroot"))?);
        let target = format!("{}-unknown-linux-gnu", self.architecture);
        let directory = shell::target_dir().join("cross");
        // The preloaded library is compiled outside cargo, so a small package has to bring `core` first.
        for package in ["lineheat-records", "lineheat"] {
            let mut cargo = build(package);
            cargo.args([
                "-Zbuild-std",
                "--target",
                &target,
                "--config",
                "profile.dev.debug=false",
            ]);
            cargo
                .env("RUSTC_BOOTSTRAP", "1")
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", ebpf::rust_src(&sysroot)?);
            cargo.env(
                format!(
                    "CARGO_TARGET_{}_LINKER",
                    target.to_uppercase().replace('-', "_")
                ),
                self.tool("gcc"),
            );
            cargo.env(
                "LINEHEAT_PRELOAD_FLAGS",
                format!("-L{}", directory.join(&target).join("debug/deps").display()),
            );
            shell::run(cargo.env("CARGO_TARGET_DIR", &directory))?;
        }
        Ok(directory.join(target).join("debug/lineheat"))
    }

    fn fill(&self, root: &Path, linux: &Path) -> Result<()> {
        let bin = shell::fresh_dir(root.join("bin"))?;
        shell::run(command!(
            self.tool("strip"),
            self.lineheat()?,
            "-o",
            bin.join("lineheat")
        ))?;
        let label = format!("busybox-{}", self.debian);
        let busybox = packages::unpack(&label, "bookworm", self.debian, |_| {
            Ok("busybox-static".to_owned())
        })?;
        fs::copy(find(&busybox.join("bin"), "busybox")?, bin.join("busybox"))?;
        fs::copy("xtask/guest/init.sh", root.join("init"))?;
        fs::copy(
            format!("xtask/guest/{}.sh", self.architecture),
            root.join("checks.sh"),
        )?;

        let sources = shell::fresh_dir(root.join("src"))?;
        // Programs share sources, and one that is copied again after a build would be stale.
        for &(_, source, _) in self.programs {
            fs::copy(
                Path::new("tests/programs").join(source),
                sources.join(source),
            )?;
        }
        for &(program, source, flags) in self.programs {
            let mut compiler = Command::new(self.tool("gcc"));
            compiler
                .args(["-g", "-O2", &format!("src/{source}"), "-o"])
                .arg(bin.join(program))
                .args(flags);
            shell::run(compiler.current_dir(root))?;
        }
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
        if self.is_native() {
            fs::copy("/sbin/setcap", bin.join("setcap"))?;
            fs::copy(
                Path::new(self.libraries).join("libcap.so.2"),
                lib.join("libcap.so.2"),
            )?;
            fs::copy(find(linux, "overlay.ko")?, root.join("overlay.ko"))?;
        }
        Ok(())
    }
}
