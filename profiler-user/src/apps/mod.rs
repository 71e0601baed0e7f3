//! What each command does once its flags are parsed.
//!
//! A module here takes plain values from `commands`, drives the `session` pipeline, and returns the exit status.

pub mod annotate;
pub mod cargo;
pub mod compare;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod heap;
pub mod lsp;
pub mod memtrace;
pub mod merge;
pub mod probes;
pub mod record;
pub mod report;
pub mod sample;
pub mod serve;
pub mod times;
pub mod top;
pub mod view;
