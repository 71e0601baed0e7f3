//! Questions about a profile. Nothing here reads or writes a file.
//!
//! An answer is made in two steps:
//!
//! 1. A [`View`] selects samples and attributes each to a frame.
//! 2. A [`QueryEngine`] runs a [`Query`] on the view, and returns a [`Table`] of ranked rows.
//!
//! Every output takes its rows, shares and wait reasons from a [`Table`], so a line has the same figure in all of them.
//! [`Lines`] groups the same samples more finely, by binary too, for the files and the JSON that `annotate` writes. The
//! public modules answer questions that need more than a table, such as [`callers`] and [`diff`], from the same view.

mod breakdown;
pub mod cache_rates;
pub mod call_tree;
pub mod callers;
mod costs;
pub mod diff;
mod engine;
pub mod evidence;
#[cfg(test)]
mod examples;
pub mod gains;
pub mod heap;
pub mod hit_counts;
pub mod hot_path;
pub mod hotspots;
pub mod line_times;
mod lines;
pub mod load;
mod merge;
mod names;
pub mod namesakes;
pub mod neighbours;
pub mod on_behalf;
pub mod outline;
pub mod own_code;
pub mod resolution;
pub mod slices;
mod source_files;
pub mod steps;
mod table;
mod tally;
pub mod top_down;
mod view;
mod wait_reasons;

pub use breakdown::{Breakdown, Callee, NamedPart, NamingRule, Waker, WakerRole};
pub use costs::{Cost, costs_by, percent};
pub use engine::QueryEngine;
pub use lines::{Coverage, FileCosts, Lines, Row};
pub use merge::Merger;
pub use names::short_paths;
pub use source_files::{LineKey, SourceFiles};
pub use table::{GroupBy, Order, Query, RankedRow, Subject, Table};
pub use tally::Tally;
pub use view::{
    Amounts, AttributedFrame, AttributedSample, Attributor, Focus, LiveBytesChange, Part,
    Selection, Site, StacklessSample, Suffix, Unplaced, View,
};
pub use wait_reasons::{DetailedState, WaitReason};
