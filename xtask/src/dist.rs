//! The release archive, laid out to be unpacked over `/usr/local`.

use crate::{
    command, man,
    shell::{self, read},
};
use anyhow::Result;
use std::{env::consts::ARCH, fs, os::unix::fs::symlink, path::Path};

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
        shell::run(command!("strip", "--strip-debug", lineheat.with_file_name(name), "-o", bin.join(name)))?;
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
        share(Path::new(path), read(command!(&lineheat, "completions", shell))? + "\n")?;
    }
    let documents = shell::fresh_dir(dist.join(&name).join("share/doc/lineheat"))?;
    shell::run(command!("cp", "-r", "README.md", "LICENSE-MIT", "LICENSE-APACHE", "docs", documents))?;

    let archive = dist.join(format!("{name}.tar.gz"));
    shell::run(command!("tar", "--owner=0", "--group=0", "--sort=name", "-czf", &archive, "-C", &dist, name))?;
    println!("{}", archive.display());
    Ok(())
}
