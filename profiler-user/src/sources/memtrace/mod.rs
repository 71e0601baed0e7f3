//! Memory traces. A source, [`live`] or a stored [`file`], makes a stream of
//! events, and a [`Sink`] takes them: the [`Simulator`], a file, or [`Csv`].
//! So a replay sees exactly what the live run saw.

pub mod cache;
mod costs;
mod csv;
mod event;
pub mod file;
pub mod live;
mod memory;
mod output;
mod pages;
#[cfg(test)]
mod properties;
mod simulator;
mod window;

pub use costs::METRICS;
pub use csv::Csv;
pub use event::{Both, Content, Event, Header, Sink};
pub use output::{Drafts, Output};
pub use simulator::Simulator;
pub use window::Window;

/// Reads `data` as a trace file, and as the unpacked contents of one.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    file::exercise(data);
}
