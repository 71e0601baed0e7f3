//! The program that cargo runs for `cargo lineheat`.
//!
//! It only execs the `lineheat` in the same directory, so that file capabilities need to be set on one file alone.

use std::{env, os::unix::process::CommandExt, process};

fn main() -> process::ExitCode {
    let lineheat =
        env::current_exe().map_or("lineheat".into(), |path| path.with_file_name("lineheat"));
    let mut arguments = env::args_os().skip(1).peekable();
    // Cargo passes the subcommand's name as the first argument.
    arguments.next_if(|first| first == "lineheat");
    let error = process::Command::new(&lineheat)
        .arg("cargo")
        .args(arguments)
        .exec();
    eprintln!(
        "cargo-lineheat: cannot run {}: {error}; install lineheat beside it",
        lineheat.display()
    );
    process::ExitCode::from(127)
}
