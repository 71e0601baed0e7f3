//! The public API against the real `debuginfod`, and against scripted faults.
//!
//! The tests that need other programs are marked `#[ignore]`, and `cargo xtask test` runs them.

mod cache;
mod elfutils;
mod faults;
mod network;
mod signatures;
mod support;
