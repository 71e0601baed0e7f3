//! Installs or unpacks the Debian packages that tasks need.

use crate::{
    command,
    shell::{self, read, run},
};
use anyhow::{Context, Result};
use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

/// Installs any of `packages` that are missing. On other distributions, only prints their names.
pub fn install(packages: &[&str]) -> Result<()> {
    if !is_debian() {
        eprintln!(
            "This needs your system's counterparts of these Debian packages: {}",
            packages.join(" ")
        );
        return Ok(());
    }
    let missing: Vec<&str> = packages
        .iter()
        .copied()
        .filter(|package| !is_installed(package))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing these Debian packages: {}", missing.join(" "));
    // `update` fails if any one source is unreachable, though the others may have the packages.
    let _ = run(apt_get_as_root().arg("update"));
    run(apt_get_as_root()
        .args(["install", "--no-install-recommends"])
        .args(missing))
}

fn is_debian() -> bool {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "ID=debian")
}

fn is_installed(package: &str) -> bool {
    let query = command!("dpkg-query", "--show", "--showformat=${db:Status-Status}")
        .arg(package)
        .output();
    query.is_ok_and(|output| output.stdout.starts_with(b"installed"))
}

fn apt_get_as_root() -> Command {
    // Both `env` and `sudo` take variable assignments before the command.
    let mut apt = Command::new(if shell::is_root() { "env" } else { "sudo" });
    apt.arg("DEBIAN_FRONTEND=noninteractive");
    apt.args(["apt-get", "--quiet", "--yes"]);
    apt
}

/// Unpacks a package of a Debian `suite` without installing it, and returns the directory of its
/// files. The files are cached under `label` in the tools directory.
///
/// `choose_package` returns the package's name. It is given an `apt-cache` command for the suite.
pub fn unpack(
    label: &str,
    suite: &str,
    architecture: &str,
    choose_package: impl Fn(&mut Command) -> Result<String>,
) -> Result<PathBuf> {
    let home = shell::tools_dir().join(label);
    let files = home.join("files");
    if files.exists() {
        return Ok(files);
    }
    shell::fresh_dir(home.clone())?;
    update_index(&home, "deb", suite, architecture)?;
    let name = choose_package(&mut apt_within(&home, architecture, "apt-cache"))?;
    run(apt_within(&home, architecture, "apt-get").args(["download", &name]))?;
    run(command!(
        "sh",
        "-c",
        "dpkg-deb --extract ./*.deb unpacking && mv unpacking files"
    )
    .current_dir(&home))?;
    Ok(files)
}

/// Returns the path of upstream's tarball from a source package of a Debian `suite`. The tarball is
/// cached in the tools directory. Its `file_name` has the form `PACKAGE_VERSION.orig.tar.gz`.
#[cfg(feature = "bench")]
pub fn upstream_tarball(suite: &str, file_name: &str) -> Result<PathBuf> {
    let home = shell::tools_dir().join(format!("sources-{suite}"));
    let tarball = home.join(file_name);
    if tarball.exists() {
        return Ok(tarball);
    }
    let architecture = read(command!("dpkg", "--print-architecture"))?;
    update_index(&home, "deb-src", suite, &architecture)?;
    // Downloading aside keeps a partial file from being taken for a cached one.
    let downloads = shell::fresh_dir(home.join("downloads"))?;
    let package = file_name.split('_').next().unwrap_or_default();
    run(apt_within(&home, &architecture, "apt-get")
        .args(["source", "--only-source", "--download-only", "--tar-only"])
        .arg(package)
        .current_dir(&downloads)
        .stdout(io::stderr()))?;
    fs::rename(downloads.join(file_name), &tarball)
        .with_context(|| format!("{suite}'s {package} does not have {file_name}"))?;
    Ok(tarball)
}

/// Downloads the index of a Debian `suite` into `home`. The `kind` of index is `deb` or `deb-src`.
fn update_index(home: &Path, kind: &str, suite: &str, architecture: &str) -> Result<()> {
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
        format!("{kind} [signed-by={keyring}] {mirror} {suite} main\n"),
    )?;
    run(apt_within(home, architecture, "apt-get")
        .arg("update")
        .stdout(io::stderr()))
}

/// Returns a command for an apt tool that knows only the sources and lists under `home`.
fn apt_within(home: &Path, architecture: &str, tool: &str) -> Command {
    let mut apt = Command::new(tool);
    apt.current_dir(home).args([
        "-oAPT::Sandbox::User=root",
        "-oDir::Etc::SourceParts=-",
        "-oDir::State::Status=/dev/null",
    ]);
    apt.arg(format!("-oAPT::Architecture={architecture}"));
    apt.arg(format!("-oAPT::Architectures={architecture}"));
    for (setting, name) in [
        ("Etc::SourceList", "sources.list"),
        ("State::Lists", "lists"),
        ("Cache", ""),
    ] {
        apt.arg(format!("-oDir::{setting}={}", home.join(name).display()));
    }
    apt
}
