//! tokio's tasks.

use super::Recognition;
use crate::{elf::ElfFile, locate::DebugFiles};

/// Whether the program has tokio's runtime. This is quick enough to ask of every program.
pub fn is_in(_program: &ElfFile) -> bool {
    false
}

pub fn recognise(_files: &DebugFiles) -> Recognition {
    Recognition::Absent
}
