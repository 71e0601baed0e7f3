//! Debian packages that tasks need.

use crate::{
    command,
    shell::{self, read, run},
};
use anyhow::{Context, Result};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Says which of `packages` are missing, then installs them. Away from Debian, it names them.
pub fn install(packages: &[&str]) -> Result<()> {
    if !fs::read_to_string("/etc/os-release")
        .is_ok_and(|release| release.lines().any(|line| line == "ID=debian"))
    {
        eprintln!(
            "This needs your system's counterparts of these Debian packages: {}",
            packages.join(" ")
        );
        return Ok(());
    }
    let is_installed = |package: &str| {
        let status = command!(
            "dpkg-query",
            "--show",
            "--showformat=${db:Status-Status}",
            package
        )
        .output();
        status.is_ok_and(|status| status.stdout.starts_with(b"installed"))
    };
    let missing: Vec<&str> = packages
        .iter()
        .copied()
        .filter(|package| !is_installed(package))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing these Debian packages: {}", missing.join(" "));
    let apt = || {
        let mut apt = Command::new(if shell::is_root() { "env" } else { "sudo" });
        apt.args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "--quiet",
            "--yes",
        ]);
        apt
    };
    // One source that cannot be reached should not stop the others.
    let _ = run(apt().arg("update"));
    run(apt()
        .args(["install", "--no-install-recommends"])
        .args(missing))
}

/// Unpacks a package of a Debian `suite` without installing it, and returns
/// where. `name_from` is given a way to ask `apt-cache` about that suite.
pub fn unpack(
    label: &str,
    suite: &str,
    architecture: &str,
    name_from: impl Fn(&mut Command) -> Result<String>,
) -> Result<PathBuf> {
    let home = shell::tools_dir().join(label);
    let files = home.join("files");
    if files.exists() {
        return Ok(files);
    }
    shell::fresh_dir(home.clone())?;
    fs::create_dir_all(home.join("lists/partial"))?;
    let mirrors = read(command!(
        "apt-get",
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)"
    ))?;
    let mirror = mirrors
        .lines()
        .find(|uri| uri.ends_with("/debian/"))
        .context("apt has no Debian mirror")?;
    let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
    fs::write(
        home.join("sources.list"),
        format!("deb [signed-by={keyring}] {mirror} {suite} main\n"),
    )?;
    run(apt_within(&home, architecture, "apt-get").arg("update"))?;
    let name = name_from(&mut apt_within(&home, architecture, "apt-cache"))?;
    run(apt_within(&home, architecture, "apt-get").args(["download", &name]))?;
    run(command!(
        "sh",
        "-c",
        "dpkg-deb --extract ./*.deb unpacking && mv unpacking files"
    )
    .current_dir(&home))?;
    Ok(files)
}

/// An apt tool that knows only the sources and lists under `home`.
fn apt_within(home: &Path, architecture: &str, tool: &str) -> Command {
    let mut apt = Command::new(tool);
    apt.current_dir(home).args([
        "-oAPT::Sandbox::User=root",
        "-oDir::Etc::SourceParts=-",
        "-oDir::State::Status=/dev/null",
    ]);
    apt.args(
        ["Architecture", "Architectures"].map(|setting| format!("-oAPT::{setting}={architecture}")),
    );
    for (setting, name) in [
        ("Etc::SourceList", "sources.list"),
        ("State::Lists", "lists"),
        ("Cache", ""),
    ] {
        apt.arg(format!("-oDir::{setting}={}", home.join(name).display()));
    }
    apt
}
