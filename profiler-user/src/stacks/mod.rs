//! Turns the addresses and stack copies that a source reads into the stacks of a profile.

pub mod completion;
pub mod context;
mod recorder;

pub use recorder::Recorder;
