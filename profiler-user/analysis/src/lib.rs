//! lineheat's arithmetic. It takes values and returns values, so it is tested exactly and without privilege.
//!
//! - [`derive`](mod@derive) turns the events of a recording into the values of a profile.
//! - [`tasks`] comes before that for a program with goroutines or async tasks, and makes each task an actor.
//! - [`query`] answers questions about a profile: which lines cost the most, why, and what changed.
//!
//! `derive` and `query` use `history`, which reads from a run's event log what each thread did and whom it waited for.

#![warn(missing_docs)]

pub mod derive;
mod history;
pub mod query;
#[cfg(test)]
mod script;
pub mod tasks;
pub mod workers;

/// A fixed seed makes property tests check the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}
