//! The pipeline that commands share: record or open a profile, resolve it, and write the answer.

pub mod answer;
pub mod cargo;
pub mod instructions;
pub mod live;
pub mod lsp;
mod output_file;
pub mod overwriting;
mod own_code;
pub mod pager;
mod prepare;
pub mod resolve;
pub mod saved;
pub mod series;
pub mod serve;
pub mod slicer;
pub mod top;

pub use output_file::OutputFile;

use crate::{
    locate::{Finder, SearchPaths},
    render::paint::Screen,
    signals::Signals,
    symbolize::Symbolizer,
};
use std::sync::Arc;

/// What every command is given. It runs without privilege.
pub struct Context {
    pub screen: Screen,
    pub signals: Signals,
}

impl Context {
    pub fn symbolizer(&self, search: SearchPaths) -> Arc<Symbolizer> {
        Symbolizer::new(Finder::new(search, self.signals.clone()))
    }
}
