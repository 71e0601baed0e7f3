//! End-to-end tests of the built binary. `cargo xtask test` gets what they need and runs them.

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
mod times;
mod wall;
