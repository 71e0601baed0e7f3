//! The messages of pprof's `profile.proto`, which the export writes and the import reads, and lineheat's comments in them.
//!
//! Only the fields that lineheat uses are listed. Ids count from 1. A field that holds text is an index into
//! [`Profile::strings`].

use prost::Message;

#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub strings: Vec<Vec<u8>>,
    #[prost(uint64, tag = "9")]
    pub time_nanos: u64,
    #[prost(uint64, tag = "10")]
    pub duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    pub period: u64,
    #[prost(uint64, repeated, tag = "13")]
    pub comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    pub default_sample_type: u64,
}

#[derive(Message)]
pub struct ValueType {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(Message)]
pub struct Sample {
    /// The ids of the stack's locations, innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
}

#[derive(Message)]
pub struct Label {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(uint64, tag = "2")]
    pub text: u64,
    #[prost(int64, tag = "3")]
    pub number: i64,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(uint64, tag = "5")]
    pub file_name: u64,
    #[prost(uint64, tag = "6")]
    pub build_id: u64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_file_names: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// One line for each inlined frame, innermost first.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function: u64,
    #[prost(uint64, tag = "2")]
    pub line: u64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    /// The linkage name, such as a mangled C++ name.
    #[prost(uint64, tag = "3")]
    pub system_name: u64,
    #[prost(uint64, tag = "4")]
    pub file_name: u64,
    #[prost(uint64, tag = "5")]
    pub start_line: u64,
}

/// The sample type of CPU time, in nanoseconds.
pub const CPU: &str = "cpu";

/// A fact that the format has no field for. The export writes it as a comment, and the import reads it back.
#[derive(Debug, PartialEq)]
pub enum Comment {
    /// A metric, and its amounts that have no stack: in the kernel, unknown, and lost.
    Unplaced(String, [u64; 3]),
    /// A metric, its sampling period, and whether that period is in nanoseconds and not in events.
    Sampled(String, u64, bool),
    /// A heap metric, and the number of allocated bytes for each sample.
    ByBytes(String, u64),
    /// A metric whose values are estimated from samples of varying weight.
    Estimated(String),
    Warning(String),
    /// Part of the target is missing from every total.
    Incomplete,
}

const INCOMPLETE: &str = "incomplete: part of the target is missing from every total";

impl Comment {
    /// Returns `None` for a comment that lineheat did not write.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(warning) = text.strip_prefix("warning: ") {
            return Some(Self::Warning(warning.to_owned()));
        }
        if text == INCOMPLETE {
            return Some(Self::Incomplete);
        }
        let (name, rest) = text
            .rsplit_once(" also had ")
            .or_else(|| text.rsplit_once(" is "))?;
        let name = name.to_owned();
        let numbers = Vec::from_iter(rest.split(' ').filter_map(|word| word.parse().ok()));
        let comment = match numbers[..] {
            [kernel, unknown, lost] => Self::Unplaced(name, [kernel, unknown, lost]),
            [bytes] if rest.ends_with("bytes") => Self::ByBytes(name, bytes),
            [period] if period != 0 => Self::Sampled(name, period, rest.ends_with("nanoseconds")),
            _ => Self::Estimated(name),
        };
        // The variant was only guessed from the numbers. Writing it again checks the words.
        (comment.to_string() == text).then_some(comment)
    }
}

impl std::fmt::Display for Comment {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Unplaced(name, [kernel, unknown, lost]) => {
                write!(
                    out,
                    "{name} also had {kernel} in the kernel, {unknown} unknown and {lost} lost"
                )
            }
            Self::Sampled(name, period, is_time) => {
                let unit = if *is_time { "nanoseconds" } else { "events" };
                write!(out, "{name} is sampled every {period} {unit}")
            }
            Self::ByBytes(name, bytes) => {
                write!(out, "{name} is estimated from one sample in {bytes} bytes")
            }
            Self::Estimated(name) => write!(out, "{name} is estimated from samples"),
            Self::Warning(warning) => write!(out, "warning: {warning}"),
            Self::Incomplete => out.write_str(INCOMPLETE),
        }
    }
}
