//! End-to-end tests of the built binary. `cargo xtask test` installs what they need and runs them.
//!
//! `support` says how a test stays independent of the load on the machine.

mod accuracy;
mod agreement;
mod answer;
mod foreign;
mod harmless;
mod heap;
mod live;
mod memtrace;
mod sampling;
mod saved;
mod support;
mod tasks;
mod times;
mod wall;
