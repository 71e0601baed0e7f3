//! Linters and type checkers for what is not Rust.

use crate::{
    command, packages,
    shell::{self, read},
    test,
};
use anyhow::Result;

pub fn run() -> Result<()> {
    packages::install(&[
        "clang-tidy-19",
        "cppcheck",
        "golang-go",
        "mypy",
        "pkgconf",
        "pyflakes3",
        "shellcheck",
        "valgrind",
    ])?;
    test::install_browser()?;
    shell::run(command!("npm", "run", "--silent", "check"))?;
    let checks: [(&[&str], &[&str]); 5] = [
        (
            &["shellcheck"],
            &["*.sh", ".ci/run", "profiler-user/valgrind/check"],
        ),
        (&["pyflakes3"], &["*.py"]),
        (
            &["mypy", "--strict", "--cache-dir=/dev/null"],
            &["xtask/*.py"],
        ),
        // Each is a program of its own.
        (
            &["sh", "-ec", "for file; do go vet \"$file\"; done", "sh"],
            &["*.go"],
        ),
        // The tests' programs leak and misbehave on purpose.
        (
            &[
                "cppcheck",
                "--quiet",
                "--error-exitcode=1",
                "--inline-suppr",
            ],
            &["xtask/*.c", "xtask/*.cpp"],
        ),
    ];
    for (tool, patterns) in checks {
        let files = read(command!("git", "ls-files").args(patterns))?;
        shell::run(command!(tool[0]).args(&tool[1..]).args(files.lines()))?;
    }
    shell::run(&mut command!("profiler-user/valgrind/check"))
}
