//! The data that the rest of lineheat passes around.
//!
//! - An [`event`] is one thing that a thread did, as a source reports it.
//! - A [`profile`] holds sums of costs, with the code, threads and processes that they belong to.
//! - [`store`] turns a profile into bytes and back, in every format that was ever released.
//!
//! This crate opens no file and knows no kernel interface.

#![warn(missing_docs)]

pub mod event;
pub mod limits;
pub mod numbers;
pub mod profile;
pub mod store;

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
