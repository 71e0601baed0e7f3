//! `/tmp/perf-PID.map`, in which JIT compilers name the code they make.

use crate::{files, recording::Binary};
use bstr::ByteSlice;
use lineheat_model::limits::PERF_MAP_BYTES;

/// The name at each of the sorted runtime `addresses`.
pub fn names(binary: &Binary, pid: u32, addresses: &[u64]) -> Vec<Option<String>> {
    // Only the first view: outside its container, the process's id is another's.
    let path = binary
        .views_of(format!("/tmp/perf-{pid}.map").as_bytes())
        .next()
        .unwrap_or_default();
    let text =
        files::open_regular(&path).and_then(|file| files::read_limited(&file, PERF_MAP_BYTES));
    if let Err(error) = &text {
        log::info!("names of JIT code: not at {}: {error}", path.display());
    }
    look_up(&text.unwrap_or_default(), addresses)
}

/// Lines read `START SIZE NAME`. A later one replaces an earlier.
pub fn look_up(text: &[u8], addresses: &[u64]) -> Vec<Option<String>> {
    let number =
        |field: &[u8]| u64::from_str_radix(field.to_str().ok()?.trim_start_matches("0x"), 16).ok();
    let mut names = vec![None; addresses.len()];
    for line in text.lines() {
        let mut fields = line.splitn_str(3, " ");
        if let (Some(start), Some(size), Some(name)) = (
            fields.next().and_then(number),
            fields.next().and_then(number),
            fields.next(),
        ) {
            names[super::indices_in(addresses, start..start.saturating_add(size))].fill(Some(name));
        }
    }
    names
        .into_iter()
        .map(|name| Some(name?.trim_ascii().to_str_lossy().into_owned()))
        .collect()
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
