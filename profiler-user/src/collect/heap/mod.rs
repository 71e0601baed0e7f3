//! Heap profiling.

mod ledger;
mod timeline;
mod uprobe;

pub use ledger::METRICS;
pub use uprobe::{Settings, record};
