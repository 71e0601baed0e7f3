//! Makes frames from Go's own table, for a program that has no DWARF.

use super::dwarf::{DwarfFrame, FileName};
use crate::elf::{
    ElfAddr,
    go::{GoFrame, GoTable},
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The files that have been met so far, by path, so that frames can share them.
type FileCache<'a> = FxHashMap<&'a [u8], Arc<FileName>>;

/// Returns the frames at each address, innermost first. An address outside Go code has none.
pub fn frames(table: &GoTable, addresses: &[u64]) -> Vec<Vec<DwarfFrame>> {
    let mut files = FileCache::default();
    addresses
        .iter()
        .map(|&address| frames_at(table, ElfAddr(address), &mut files))
        .collect()
}

fn frames_at<'a>(
    table: &GoTable<'a>,
    address: ElfAddr,
    files: &mut FileCache<'a>,
) -> Vec<DwarfFrame> {
    let Some(function) = table.function_at(address) else {
        return Vec::new();
    };
    let frames = function.frames_at(address);
    frames.iter().map(|frame| convert(frame, files)).collect()
}

fn convert<'a>(frame: &GoFrame<'a>, files: &mut FileCache<'a>) -> DwarfFrame {
    let mut converted = DwarfFrame::named(&String::from_utf8_lossy(frame.name));
    if let Some(path) = frame.path {
        let file = files.entry(path).or_insert_with(|| {
            Arc::new(FileName {
                spelling: path.into(),
                md5: None,
            })
        });
        converted.file = Some(Arc::clone(file));
        converted.line = frame.line.unwrap_or(0);
    }
    converted
}
