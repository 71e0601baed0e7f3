//! Turns the addresses and stack copies that a source reads into the stacks of a profile.
//!
//! An [`UnwindContext`] unwinds a copy with the mappings of its process. The [`Recorder`] stores each
//! module, location and stack once, and hands the source's events to the sinks.

pub mod completion;
mod context;
pub mod live;
pub mod live_goroutine;
mod recorder;

pub use context::{Callers, UnwindContext};
pub use recorder::{Recorder, RetiredModule};

use crate::{
    locate::Finder,
    process::Code,
    unwind::{CopyEnd, Unwinder},
};
use std::sync::Arc;

impl CopyEnd {
    /// Returns why a copy into a buffer of fixed size ended. One that did not fill its buffer has
    /// reached a page that could not be read.
    pub fn of_fixed_size_copy(is_full: bool) -> Self {
        if is_full {
            Self::Limit
        } else {
            Self::Unreadable
        }
    }
}

/// Returns an unwinder that also uses the unwind tables in separate debug files.
pub fn unwinder(finder: &Arc<Finder>) -> Unwinder {
    let finder = Arc::clone(finder);
    Unwinder::new(Box::new(move |code: &Code| {
        let (module, binary) = code.describe();
        finder.debug_files(&module, &binary).dwarf
    }))
}
