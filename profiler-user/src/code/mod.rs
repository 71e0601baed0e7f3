//! Machine code: decoding instructions, and what they do.

mod handling;
mod listing;
pub mod steps;

pub use handling::Handling;
pub use listing::Instruction;
