//! The messages of pprof's format, and what lineheat says in its comments. Ids count from 1, and a text is an
//! index into `strings`.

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
    /// Innermost first.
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
    /// Innermost first.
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
    #[prost(uint64, tag = "4")]
    pub file_name: u64,
    #[prost(uint64, tag = "5")]
    pub start_line: u64,
}

/// The sample type of CPU time, in nanoseconds.
pub const CPU: &str = "cpu";

/// What the format has no field for.
#[derive(Debug, PartialEq)]
pub enum Comment {
    /// What a metric had in the kernel, unknown and lost.
    Unplaced(String, [u64; 3]),
    /// With the period, and whether that is in nanoseconds.
    Sampled(String, u64, bool),
    /// From one sample in so many bytes.
    ByBytes(String, u64),
    Estimated(String),
    Warning(String),
    /// Part of the target is missing from every total.
    Incomplete,
}

const INCOMPLETE: &str = "incomplete: part of the target is missing from every total";

impl Comment {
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
                write!(
                    out,
                    "{name} is sampled every {period} {}",
                    if *is_time { "nanoseconds" } else { "events" }
                )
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
