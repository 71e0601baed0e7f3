//! The pipeline that commands share: record or open a profile, give its addresses source lines, and write the outputs.
//!
//! | Step | Modules |
//! |---|---|
//! | Recording | `live` runs one recording, `series` repeats it, and `slicer` never ends it. They use `polling`, `prepare` and `budget` |
//! | Opening | `saved` |
//! | From addresses to lines | `resolve`, as the options in `reading` say, and `instructions` |
//! | Writing | `answer` writes what `outputs` lists, through `saving`, `history`, `directories`, `output_file` and `pager`. `overwriting` guards the inputs |

pub mod answer;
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
mod unsampled_sources;

pub use output_file::OutputFile;

use crate::{
    locate::{Finder, SearchPaths},
    render::paint::Screen,
    signals::Signals,
    symbolize::Symbolizer,
};
use std::sync::Arc;

/// lineheat's own terminal and signals, which every command needs.
#[derive(Clone)]
pub struct Context {
    /// The width and colours of standard output.
    pub screen: Screen,
    /// The same for standard error. A recording's result goes there, to leave standard output to the target.
    pub error_screen: Screen,
    pub signals: Signals,
}

impl Context {
    pub fn symbolizer(&self, search: SearchPaths) -> Arc<Symbolizer> {
        Symbolizer::new(Finder::new(search, self.signals.clone()))
    }
}
