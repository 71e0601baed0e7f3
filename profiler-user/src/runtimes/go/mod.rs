//! Goroutines.

pub mod threads;
pub mod types;

use super::Recognition;
use crate::elf::ElfFile;
use std::sync::Arc;

pub fn recognise(_program: &Arc<ElfFile>) -> Recognition {
    Recognition::Absent
}
