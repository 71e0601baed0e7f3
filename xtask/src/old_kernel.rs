//! Boots the oldest supported kernel under software emulation, and runs
//! `xtask/programs/init.sh` there.

use crate::{
    command, packages,
    shell::{self, read},
};
use anyhow::{Context, Result, ensure};
use std::{fs, path::Path};

const SECONDS_ALLOWED: &str = "300";

pub fn run() -> Result<()> {
    ensure!(std::env::consts::ARCH == "x86_64", "this task needs an x86-64 host");
    packages::install(&["busybox-static", "cpio", "qemu-system-x86"])?;
    let image = packages::unpack("linux-6.1", "bookworm", |apt_cache| {
        let needs = read(apt_cache.args(["depends", "linux-image-cloud-amd64"]))?;
        let package = needs.split_whitespace().find(|word| word.starts_with("linux-image-6.1"));
        Ok(package.context("Debian 12 offers no Linux 6.1")?.to_owned())
    })?;
    let mut boot_files = fs::read_dir(image.join("boot"))?.flatten();
    let kernel =
        boot_files.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz")).context("no kernel")?;

    let work = shell::fresh_dir(shell::target_dir().join("test-kernel"))?;
    fill(&work.join("root"))?;
    shell::run(command!("sh", "-c", "find . | cpio --quiet -o -H newc > ../initramfs").current_dir(work.join("root")))?;
    let console = read(
        command!(
            "timeout",
            SECONDS_ALLOWED,
            "qemu-system-x86_64",
            "-kernel",
            kernel.path(),
            "-initrd",
            work.join("initramfs")
        )
        .args(["-accel", "tcg", "-smp", "3", "-m", "1024", "-nic", "none", "-nographic", "-no-reboot"])
        .args(["-append", "console=ttyS0 quiet panic=-1"])
        .stdin(std::process::Stdio::null()),
    )?;
    // What comes before is the firmware's, and resets the terminal.
    println!("{}", console.find("Linux 6.1").map_or(&*console, |start| &console[start..]));
    ensure!(console.contains("Linux 6.1") && console.contains("every check passed"), "lineheat failed on Linux 6.1");
    Ok(())
}

fn fill(root: &Path) -> Result<()> {
    shell::run(command!("cargo", "build", "--locked", "--package=lineheat"))?;
    let bin = shell::fresh_dir(root.join("bin"))?;
    shell::run(command!("strip", shell::target_dir().join("debug/lineheat"), "-o", bin.join("lineheat")))?;
    fs::copy("/bin/busybox", bin.join("busybox"))?;
    fs::copy("xtask/programs/init.sh", root.join("init"))?;
    let sources = shell::fresh_dir(root.join("src"))?;
    for program in ["shares", "waits"] {
        let source = format!("{program}.c");
        fs::copy(Path::new("tests/programs").join(&source), sources.join(&source))?;
        shell::run(command!("cc", "-g", "-O2", format!("src/{source}"), "-o", bin.join(program)).current_dir(root))?;
    }
    let libraries = read(command!("ldd", bin.join("lineheat")))?;
    for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
        shell::run(command!("cp", "--parents", library, root))?;
    }
    Ok(())
}
