//! The release archive, laid out to be unpacked over `/usr/local`, and the Debian package.

use crate::{
    command, man,
    shell::{self, read},
};
use anyhow::Result;
use std::{
    env::consts::ARCH,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/lineheat"),
    ("zsh", "zsh/site-functions/_lineheat"),
    ("fish", "fish/vendor_completions.d/lineheat.fish"),
];

pub fn run() -> Result<()> {
    let lineheat = shell::release_binary()?;
    let name = format!("lineheat-{}-{ARCH}-linux", env!("CARGO_PKG_VERSION"));
    let dist = shell::fresh_dir(shell::target_dir().join("dist"))?;
    let bin = shell::fresh_dir(dist.join(&name).join("bin"))?;
    for name in ["lineheat", "cargo-lineheat"] {
        shell::run(command!(
            "strip",
            "--strip-debug",
            lineheat.with_file_name(name),
            "-o",
            bin.join(name)
        ))?;
    }
    symlink("lineheat", bin.join("stap-profile-annotate"))?;

    let share = |path: &Path, contents: String| {
        let path = dist.join(&name).join("share").join(path);
        fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(path, contents))
    };
    for (page, text) in man::pages_in(Path::new("man"))? {
        share(&Path::new("man/man1").join(page), text)?;
    }
    for (shell, path) in COMPLETIONS {
        share(
            Path::new(path),
            read(command!(&lineheat, "completions", shell))? + "\n",
        )?;
    }
    let documents = shell::fresh_dir(dist.join(&name).join("share/doc/lineheat"))?;
    shell::run(command!(
        "cp",
        "-r",
        "README.md",
        "CHANGELOG.md",
        "LICENSE-MIT",
        "LICENSE-APACHE",
        "docs",
        documents
    ))?;

    let archive = dist.join(format!("{name}.tar.gz"));
    shell::run(command!(
        "tar",
        "--owner=0",
        "--group=0",
        "--sort=name",
        "-czf",
        &archive,
        "-C",
        &dist,
        &name
    ))?;
    println!("{}", archive.display());
    if command!("dpkg-shlibdeps", "--version").output().is_ok() {
        println!("{}", debian_package(&dist, &dist.join(name))?.display());
    } else {
        eprintln!("There is no .deb, since dpkg-dev is not installed.");
    }
    Ok(())
}

/// `tree` has what goes under `/usr`.
fn debian_package(dist: &Path, tree: &Path) -> Result<PathBuf> {
    let root = shell::fresh_dir(dist.join("debian/lineheat"))?;
    let version = env!("CARGO_PKG_VERSION");
    shell::run(command!("cp", "-a", tree, root.join("usr")))?;
    // SystemTap's package has a file of that name.
    fs::remove_file(root.join("usr/bin/stap-profile-annotate"))?;
    fs::rename(
        root.join("usr/share/zsh/site-functions"),
        root.join("usr/share/zsh/vendor-completions"),
    )?;
    shell::run(command!("gzip", "-9nr", root.join("usr/share/man")))?;
    let units = shell::fresh_dir(root.join("lib/systemd/system"))?;
    fs::copy(
        "xtask/package/lineheat.service",
        units.join("lineheat.service"),
    )?;

    // The tool wants to be in a source package.
    fs::write(
        dist.join("debian/control"),
        "Source: lineheat\n\nPackage: lineheat\nArchitecture: any\n",
    )?;
    let needs =
        read(command!("dpkg-shlibdeps", "-O", root.join("usr/bin/lineheat")).current_dir(dist))?;
    let needs = needs.trim_start_matches("shlibs:Depends=");
    let architecture = read(command!("dpkg", "--print-architecture"))?;
    let fields = format!(
        "Package: lineheat\nVersion: {version}\nArchitecture: {architecture}\nDepends: {needs}\n"
    );
    fs::write(
        shell::fresh_dir(root.join("DEBIAN"))?.join("control"),
        fields + &fs::read_to_string("xtask/package/control")?,
    )?;
    let package = dist.join(format!("lineheat_{version}_{architecture}.deb"));
    shell::run(command!("chmod", "-R", "u=rwX,go=rX", &root))?;
    read(command!(
        "dpkg-deb",
        "--root-owner-group",
        "--build",
        &root,
        &package
    ))
    .map(|_| package)
}
