//! Makes frames from Go's own table, for a program that has no DWARF.

use super::dwarf::{DwarfFrame, FileName};
use crate::elf::{ElfAddr, go::GoTable};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The files that have been met so far, by path, so that frames can share them.
type FileCache<'a> = FxHashMap<&'a [u8], Arc<FileName>>;

/// Returns one frame for each address, or none if the address is not in Go code.
pub fn frames(table: &GoTable, addresses: &[u64]) -> Vec<Vec<DwarfFrame>> {
    let mut files = FileCache::default();
    addresses
        .iter()
        .map(|&address| Vec::from_iter(frame(table, ElfAddr(address), &mut files)))
        .collect()
}

fn frame<'a>(
    table: &GoTable<'a>,
    address: ElfAddr,
    files: &mut FileCache<'a>,
) -> Option<DwarfFrame> {
    let function = table.function_at(address)?;
    let mut frame = DwarfFrame::named(&String::from_utf8_lossy(function.name));
    if let Some(path) = function.path_at(address) {
        let file = files.entry(path).or_insert_with(|| {
            Arc::new(FileName {
                spelling: path.into(),
                md5: None,
            })
        });
        frame.file = Some(Arc::clone(file));
        frame.line = function.line_at(address).unwrap_or(0);
    }
    Some(frame)
}
