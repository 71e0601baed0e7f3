//! The live tests of lineheat's measurements, and the tests that load the CPUs on purpose. Each runs alone.
//!
//! Tests start in alphabetical order, so these come first, and none has to wait for a long test to end.

mod contention;
mod counts;
mod durations;
