//! Feeding arbitrary bytes to the reader and to every sink, for fuzzing and property tests.

use super::{
    Reader,
    decode::{self, Decoder},
    numbers::Unpacker,
};
use crate::sources::memtrace::{
    Csv, Drafts, Header, Simulator, Window,
    cache::{CacheShape, Geometry},
    event::Both,
};
use std::path::Path;

/// Reads `data` as a file, and also as decompressed contents, where no checksum stops damage early.
/// Returns whether either was read to its end.
pub fn exercise(data: &[u8]) -> bool {
    let as_file = Reader::new(data, String::new()).and_then(|reader| {
        let mut sinks = sinks(&reader.header);
        reader.replay(&mut sinks)
    });
    let mut contents = Unpacker(data);
    let as_contents = decode::header(&mut contents).and_then(|header| {
        let mut sinks = sinks(&header);
        let decoded = Decoder::default().block(&mut contents, &mut sinks);
        assert_eq!(sinks.sink.0.into_recording().profile.validate(), Ok(()));
        decoded
    });
    as_file.or(as_contents).is_ok()
}

fn sinks(header: &Header) -> Window<Both<Simulator, Csv>> {
    let csv = || {
        Csv::new(
            Drafts::default()
                .create(Path::new("/dev/null"))
                .expect("/dev/null is writable"),
            header,
            true,
        )
    };
    let geometry = Geometry {
        levels: [CacheShape {
            bytes: 384,
            ways: 2,
        }; 4],
        line_size: 64,
    };
    Window::new(
        Both(
            Simulator::new(header, geometry, Some(Box::new(csv()))),
            Some(csv()),
        ),
        1,
        Some(100_000),
    )
}

#[cfg(test)]
mod tests {
    use super::exercise;
    use proptest::prelude::*;

    fn stored_contents() -> Vec<u8> {
        let mut rest = &include_bytes!("../../../../../tests/memtrace/format-1.trace")[16..];
        let mut contents = Vec::new();
        while let Some((length, after)) = rest.split_first_chunk() {
            let (block, after) = after.split_at(u32::from_le_bytes(*length) as usize);
            rest = after;
            contents.extend(zstd::decode_all(block).unwrap());
        }
        contents
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_change_to_a_trace_makes_a_sink_panic(changes in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
            let mut contents = stored_contents();
            prop_assert!(exercise(&contents));
            for (at, byte) in changes {
                let at = at % contents.len();
                contents[at] = byte;
                exercise(&contents);
            }
        }
    }
}
