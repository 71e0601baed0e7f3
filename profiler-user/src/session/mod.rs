//! The pipeline that commands share: record or open a profile, resolve it, and write the answer.

pub mod answer;
mod budget;
mod directories;
pub mod history;
pub mod instructions;
pub mod live;
mod output_file;
pub mod overwriting;
pub mod pager;
mod polling;
mod prepare;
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

/// What every command is given. It runs without privilege.
#[derive(Clone)]
pub struct Context {
    /// What standard output can show.
    pub screen: Screen,
    /// What standard error can show. The answer goes there when standard output belongs to a target.
    pub error_screen: Screen,
    pub signals: Signals,
}

impl Context {
    pub fn symbolizer(&self, search: SearchPaths) -> Arc<Symbolizer> {
        Symbolizer::new(Finder::new(search, self.signals.clone()))
    }
}
