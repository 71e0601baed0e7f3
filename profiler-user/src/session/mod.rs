//! The pipeline that commands share: record or open a profile, resolve it, and write the answer.

pub mod answer;
mod budget;
mod directories;
pub mod history;
pub mod instructions;
pub mod live;
mod output_file;
mod outputs;
pub mod overwriting;
pub mod pager;
mod polling;
mod prepare;
mod reading;
pub mod resolve;
pub mod saved;
mod saving;
pub mod series;
pub mod slicer;

pub use output_file::OutputFile;

use crate::{
    locate::{Finder, SearchPaths},
    render::paint::Screen,
    signals::Signals,
    symbolize::Symbolizer,
};
use std::sync::Arc;

/// The state of the process that every command needs.
#[derive(Clone)]
pub struct Context {
    /// The capabilities of standard output.
    pub screen: Screen,
    /// The capabilities of standard error, which gets the result when standard output is a target's.
    pub error_screen: Screen,
    pub signals: Signals,
}

impl Context {
    pub fn symbolizer(&self, search: SearchPaths) -> Arc<Symbolizer> {
        Symbolizer::new(Finder::new(search, self.signals.clone()))
    }
}
