//! The `Name: value` lines of `DEBUGINFOD_HEADERS_FILE`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::text::printable;

/// This is more than servers accept in a request, and it bounds the read of an endless file.
const MAX_FILE_BYTES: usize = 64 << 10;

pub(crate) fn read(path: &Path, warnings: &mut Vec<String>) -> HeaderMap {
    let mut text = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut text));
    let problem = match read {
        Ok(..=MAX_FILE_BYTES) => return parse(&text, warnings),
        Ok(_) => "it is over 64 KiB".to_owned(),
        Err(error) => error.to_string(),
    };
    let path = printable(path.display());
    warnings.push(format!(
        "ignoring DEBUGINFOD_HEADERS_FILE={path}: {problem}"
    ));
    HeaderMap::new()
}

pub(crate) fn parse(text: &[u8], warnings: &mut Vec<String>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    for (line, number) in lines.zip(1u64..) {
        let added = parse_line(line).and_then(|(name, value)| headers.try_append(name, value).ok());
        if added.is_none() && !line.is_empty() {
            // The line may hold a secret, so it is not quoted.
            warnings.push(format!(
                "ignoring line {number} of DEBUGINFOD_HEADERS_FILE; write it as `Name: value`"
            ));
        }
    }
    headers
}

fn parse_line(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut parts = line.splitn(2, |&byte| byte == b':');
    let name = HeaderName::from_bytes(parts.next()?).ok()?;
    let mut value = HeaderValue::from_bytes(parts.next()?.trim_ascii()).ok()?;
    value.set_sensitive(true);
    Some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_lines_are_skipped_without_being_quoted() {
        let mut warnings = Vec::new();
        let headers = parse(b"A: b:c\r\n\nsecret\nbad name: secret\nD:e", &mut warnings);
        assert_eq!(headers.len(), 2);
        assert_eq!(headers["a"], "b:c");
        assert_eq!(warnings.len(), 2);
        assert!(warnings[0].contains("line 3") && !warnings.concat().contains("secret"));
    }
}
