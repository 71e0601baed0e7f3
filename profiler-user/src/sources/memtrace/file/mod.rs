//! Trace files. `docs/trace-format.md` describes the format.

mod decode;
mod encode;
#[cfg(any(test, fuzzing))]
mod exercise;
mod numbers;
mod reader;
mod writer;

#[cfg(fuzzing)]
pub use exercise::exercise;
pub use reader::Reader;
pub use writer::Writer;

const MAGIC: &[u8] = b"lineheat trace";
const VERSION: u16 = 1;

/// The number that starts each kind of event.
mod tag {
    pub const END: u64 = 0;
    pub const SPACE: u64 = 1;
    pub const SPACE_ENDED: u64 = 2;
    pub const MODULE: u64 = 3;
    pub const REGION: u64 = 4;
    pub const PATH: u64 = 5;
    pub const PAGE: u64 = 6;
    pub const RUNS: u64 = 7;
    pub const TRANSFERS: u64 = 8;
}
