//! Reads `/tmp/perf-PID.map`, in which JIT compilers name the code that they generate.

use super::address_ranges::indices_in;
use crate::{files, recording::Binary};
use bstr::ByteSlice;
use lineheat_model::limits::PERF_MAP_BYTES;
use std::ops::Range;

/// One line of a perf map, which reads `START SIZE NAME`.
struct MapEntry<'a> {
    addresses: Range<u64>,
    name: &'a [u8],
}

/// Returns the name at each of the sorted runtime `addresses`, from the map of process `pid`.
pub fn names(binary: &Binary, pid: u32, addresses: &[u64]) -> Vec<Option<String>> {
    // Only the process's own root is tried. Outside its container, `pid` means another process.
    let path = binary
        .local_paths_of(format!("/tmp/perf-{pid}.map").as_bytes())
        .next()
        .unwrap_or_default();
    let text =
        files::open_regular(&path).and_then(|file| files::read_limited(&file, PERF_MAP_BYTES));
    if let Err(error) = &text {
        log::info!("names of JIT code: not at {}: {error}", path.display());
    }
    look_up(&text.unwrap_or_default(), addresses)
}

/// Returns the name at each of the sorted `addresses`, from the text of a map.
/// A later line overrides an earlier one, because JIT compilers reuse memory.
pub fn look_up(text: &[u8], addresses: &[u64]) -> Vec<Option<String>> {
    let mut names = vec![None; addresses.len()];
    for entry in text.lines().filter_map(parse_line) {
        names[indices_in(addresses, entry.addresses)].fill(Some(entry.name));
    }
    names
        .into_iter()
        .map(|name| Some(name?.to_str_lossy().into_owned()))
        .collect()
}

fn parse_line(line: &[u8]) -> Option<MapEntry<'_>> {
    let mut fields = line.splitn_str(3, " ");
    let start = parse_hexadecimal(fields.next()?)?;
    let size = parse_hexadecimal(fields.next()?)?;
    Some(MapEntry {
        addresses: start..start.saturating_add(size),
        name: fields.next()?.trim_ascii(),
    })
}

fn parse_hexadecimal(field: &[u8]) -> Option<u64> {
    let digits = field.to_str().ok()?.trim_start_matches("0x");
    u64::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn later_lines_win_and_bad_ones_are_skipped() {
        let text = b"10 10 old\nrubbish\n0x18 0x4 JS:*new one\r\nffffffffffffffff ff wraps";
        let names = super::look_up(text, &[0x10, 0x19, 0x20]);
        assert_eq!(
            names,
            [Some("old".to_owned()), Some("JS:*new one".to_owned()), None]
        );
    }
}
