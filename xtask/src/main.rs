//! `cargo xtask`: the tasks that build, test, measure and package lineheat.

mod audit;
#[cfg(feature = "bench")]
mod bench;
mod demo;
mod dist;
mod ebpf;
mod layers;
mod lint;
mod man;
mod packages;
mod shell;
mod test;
mod test_kernel;

use anyhow::{Result, bail};
use std::process::ExitCode;

const USAGE: &str = "usage: cargo xtask TASK

  demo                  build lineheat, and show record's screen for a small program
  test [ARGUMENTS]      install what the tests need, and run them; ARGUMENTS go to `cargo test`
  test-kernel [ARCH]    run lineheat on Debian's Linux 6.1 in qemu; ARCH is x86_64 or aarch64
  bench [SECTION]...    measure lineheat beside its peers
  build-ebpf [--check]  rebuild the committed BPF objects, or fail if they are stale
  man [--check]         rebuild the manual pages, or fail if they are stale
  audit                 fail on a disallowed licence, a duplicate crate or a banned crate
  layers                fail if a module imports from a higher layer
  lint                  check the JavaScript, CSS, C, Python, Go and shell sources
  dist                  make a release archive";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    std::env::set_current_dir(shell::root())?;
    // Cargo set these variables for xtask itself. Build scripts watch them, so passing them on would
    // make every build differ from a plain `cargo build`.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    match arguments[..] {
        ["demo"] => demo::run(),
        ["test", ref rest @ ..] => test::run(rest),
        ["test-kernel"] => test_kernel::run("x86_64"),
        ["test-kernel", architecture] => test_kernel::run(architecture),
        #[cfg(feature = "bench")]
        ["bench", ref sections @ ..] => bench::run(sections),
        #[cfg(not(feature = "bench"))]
        ["bench", ..] => {
            let cargo = [
                "run",
                "--quiet",
                "--package=xtask",
                "--example=xtask",
                "--features=bench",
                "--",
            ];
            shell::run(command!("cargo").args(cargo).args(&arguments))
        }
        ["build-ebpf"] | ["build-ebpf", "--check"] => ebpf::build(arguments.len() > 1),
        ["man"] | ["man", "--check"] => man::build(arguments.len() > 1),
        ["audit"] => audit::run(),
        ["layers"] => layers::run(),
        ["lint"] => lint::run(),
        ["dist"] => dist::run(),
        _ => bail!(USAGE),
    }
}
