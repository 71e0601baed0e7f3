//! lineheat is a program; this library exists for its `main` and its fuzz
//! targets. `docs/architecture.md` describes the modules.

mod apps;
mod code;
mod commands;
mod console;
mod elf;
mod export;
mod files;
#[cfg(fuzzing)]
pub mod fuzzing;
mod kernel;
mod locate;
mod network;
mod ownership;
mod pprof;
mod probes;
mod process;
mod recording;
mod render;
mod runtimes;
mod session;
mod signals;
mod sources;
mod stacks;
mod status;
mod symbolize;
mod unwind;

/// Runs the command line. It must be called before any thread is started.
pub fn main() -> std::process::ExitCode {
    let status = match commands::run() {
        Ok(status) => status,
        Err(error) => {
            console::message("", &format!("{error:#}"));
            let failure = error.downcast_ref::<status::Failure>();
            failure.map_or(status::FAILURE, |failure| failure.status)
        }
    };
    status.into()
}

/// The configuration of property tests, which has a fixed seed so that every run tries the same cases.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}
