//! Makes the release archive, which unpacks over `/usr/local`, and the Debian package.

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

/// Each shell's name, and the path of its completion script under `share`.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/lineheat"),
    ("zsh", "zsh/site-functions/_lineheat"),
    ("fish", "fish/vendor_completions.d/lineheat.fish"),
];

pub fn run() -> Result<()> {
    let lineheat = shell::release_binary()?;
    let name = format!("lineheat-{}-{ARCH}-linux", env!("CARGO_PKG_VERSION"));
    let dist = shell::fresh_dir(shell::target_dir().join("dist"))?;
    let tree = dist.join(&name);
    install_programs(&lineheat, &tree.join("bin"))?;
    install_documents(&lineheat, &tree.join("share"))?;

    let archive = dist.join(format!("{name}.tar.gz"));
    shell::run(
        command!("tar", "--owner=0", "--group=0", "--sort=name")
            .arg("-czf")
            .arg(&archive)
            .arg("-C")
            .arg(&dist)
            .arg(&name),
    )?;
    println!("{}", archive.display());
    if command!("dpkg-shlibdeps", "--version").output().is_ok() {
        println!("{}", debian_package(&dist, &tree)?.display());
    } else {
        eprintln!("There is no .deb, since dpkg-dev is not installed.");
    }
    Ok(())
}

fn install_programs(lineheat: &Path, bin: &Path) -> Result<()> {
    fs::create_dir_all(bin)?;
    for name in ["lineheat", "cargo-lineheat"] {
        let built = lineheat.with_file_name(name);
        let installed = bin.join(name);
        shell::run(command!("strip", "--strip-debug", built, "-o", installed))?;
    }
    symlink("lineheat", bin.join("stap-profile-annotate"))?;
    Ok(())
}

/// Installs the manual pages, the completion scripts and the Markdown manual.
fn install_documents(lineheat: &Path, share: &Path) -> Result<()> {
    for (page, text) in man::pages_in(Path::new("man"))? {
        write_with_parents(&share.join("man/man1").join(page), &text)?;
    }
    for (shell, path) in COMPLETIONS {
        let script = read(command!(lineheat, "completions", shell))? + "\n";
        write_with_parents(&share.join(path), &script)?;
    }
    let documents = [
        "README.md",
        "CHANGELOG.md",
        "LICENSE-MIT",
        "LICENSE-APACHE",
        "docs",
    ];
    let destination = shell::fresh_dir(share.join("doc/lineheat"))?;
    shell::run(command!("cp", "-r").args(documents).arg(destination))
}

fn write_with_parents(path: &Path, contents: &str) -> Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(path, contents)?;
    Ok(())
}

/// Makes a package in `dist` that installs `tree` as `/usr`, and returns the package's path.
fn debian_package(dist: &Path, tree: &Path) -> Result<PathBuf> {
    let root = shell::fresh_dir(dist.join("debian/lineheat"))?;
    install_in_debian_layout(tree, &root)?;

    let version = env!("CARGO_PKG_VERSION");
    let architecture = read(command!("dpkg", "--print-architecture"))?;
    let depends = library_dependencies(dist, &root.join("usr/bin/lineheat"))?;
    let fixed_fields = fs::read_to_string("xtask/package/control")?;
    let control = format!(
        "Package: lineheat\n\
         Version: {version}\n\
         Architecture: {architecture}\n\
         Depends: {depends}\n\
         {fixed_fields}"
    );
    write_with_parents(&root.join("DEBIAN/control"), &control)?;

    let package = dist.join(format!("lineheat_{version}_{architecture}.deb"));
    shell::run(command!("chmod", "-R", "u=rwX,go=rX", &root))?;
    read(command!("dpkg-deb", "--root-owner-group", "--build").args([&root, &package]))?;
    Ok(package)
}

fn install_in_debian_layout(tree: &Path, root: &Path) -> Result<()> {
    shell::run(command!("cp", "-a", tree, root.join("usr")))?;
    // SystemTap's package already owns this path.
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
    Ok(())
}

/// Returns the packages whose libraries `binary` needs, as the value of a `Depends` field.
fn library_dependencies(dist: &Path, binary: &Path) -> Result<String> {
    // dpkg-shlibdeps runs only in a directory that looks like a source package.
    fs::write(
        dist.join("debian/control"),
        "Source: lineheat\n\nPackage: lineheat\nArchitecture: any\n",
    )?;
    let output = read(command!("dpkg-shlibdeps", "-O", binary).current_dir(dist))?;
    Ok(output.trim_start_matches("shlibs:Depends=").to_owned())
}
