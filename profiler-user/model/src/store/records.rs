//! The stored records that are the same in both formats. A stored id is an index into a list.

use crate::profile::{self as model, Id, LocationId};
use bstr::{BStr, BString};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

pub fn id<I: Id>(index: u32) -> I {
    I::new(index as usize)
}

pub fn index(id: impl Id) -> u32 {
    id.index() as u32
}

/// Defines a stored enum whose variants are those of the model's, and converts both ways.
macro_rules! stored_enum {
    ($name:ident { $($variant:ident $(($field:ident: $type:ty))?),* }) => {
        #[derive(Clone, Copy, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variant $(($type))?),* }

        impl From<$name> for model::$name {
            fn from(stored: $name) -> Self {
                match stored { $($name::$variant $(($field))? => Self::$variant $(($field))?),* }
            }
        }

        impl From<model::$name> for $name {
            fn from(value: model::$name) -> Self {
                match value { $(model::$name::$variant $(($field))? => Self::$variant $(($field))?),* }
            }
        }
    };
}
pub(super) use stored_enum;

stored_enum!(Origin {
    Local,
    Debuginfod,
    Missing,
    Stale
});
stored_enum!(Truncation {
    CopySize,
    Unwind,
    Unreadable,
    Switch
});
stored_enum!(Period { Nanoseconds(period: u64), Events(period: u64), Hertz(rate: u64) });

#[derive(Serialize, Deserialize)]
pub struct SourceFile<'a> {
    module: u32,
    path: BString,
    spelling: BString,
    md5: Option<BString>,
    origin: Origin,
    found_at: Option<BString>,
    text: Option<Cow<'a, BStr>>,
    #[serde(default)]
    is_own: Option<bool>,
    #[serde(default)]
    is_unoptimised: bool,
}

impl<'a> From<&'a model::SourceFile> for SourceFile<'a> {
    fn from(file: &'a model::SourceFile) -> Self {
        Self {
            module: index(file.module),
            path: file.path.clone(),
            spelling: file.spelling.clone(),
            md5: file.md5.clone(),
            origin: file.origin.into(),
            found_at: file.found_at.clone(),
            text: file.text.as_ref().map(Cow::from),
            is_own: file.is_own,
            is_unoptimised: file.is_unoptimised,
        }
    }
}

impl From<SourceFile<'_>> for model::SourceFile {
    fn from(file: SourceFile) -> Self {
        Self {
            module: id(file.module),
            path: file.path,
            spelling: file.spelling,
            md5: file.md5,
            origin: file.origin.into(),
            found_at: file.found_at,
            text: file.text.map(Cow::into_owned),
            is_own: file.is_own,
            is_unoptimised: file.is_unoptimised,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    function: Option<u32>,
    file: Option<u32>,
    line: u32,
}

impl From<&model::Frame> for Frame {
    fn from(frame: &model::Frame) -> Self {
        Self {
            function: frame.function.map(index),
            file: frame.file.map(index),
            line: frame.line,
        }
    }
}

impl From<&Frame> for model::Frame {
    fn from(frame: &Frame) -> Self {
        Self {
            function: frame.function.map(id),
            file: frame.file.map(id),
            line: frame.line,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Flow {
    calls: u64,
    edges: Vec<Edge>,
    longest: Vec<(u32, u64)>,
    #[serde(default)]
    resolution: Vec<(u32, u64)>,
    #[serde(default)]
    untimed: Vec<(u32, u64)>,
    #[serde(default)]
    durations: Vec<(u32, u64, u64)>,
    #[serde(default)]
    doubtful: Vec<u32>,
    #[serde(default)]
    functions: Vec<Calls>,
    /// A location, its time in timed functions, and the resolution of that time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nested: Vec<(u32, u64, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Calls {
    function: String,
    is_resumed: bool,
    count: u64,
    is_doubtful: bool,
    untimed: u64,
    time: u64,
    resolution: u64,
    longest: u64,
    durations: Vec<(u64, u64)>,
}

impl From<&model::flow::Calls> for Calls {
    fn from(calls: &model::flow::Calls) -> Self {
        let runs = &calls.runs;
        Self {
            function: calls.function.clone(),
            is_resumed: calls.is_resumed,
            count: runs.count,
            is_doubtful: runs.is_doubtful,
            untimed: runs.untimed,
            time: runs.time,
            resolution: runs.bound,
            longest: runs.longest_piece,
            durations: runs.durations.clone().into_iter().collect(),
        }
    }
}

impl From<Calls> for model::flow::Calls {
    fn from(calls: Calls) -> Self {
        Self {
            function: calls.function,
            is_resumed: calls.is_resumed,
            runs: model::flow::LineFlow {
                count: calls.count,
                is_doubtful: calls.is_doubtful,
                untimed: calls.untimed,
                time: calls.time,
                bound: calls.resolution,
                longest_piece: calls.longest,
                durations: calls.durations.into_iter().collect(),
                ..Default::default()
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Edge {
    from: u32,
    to: u32,
    count: u64,
}

impl From<&model::Flow> for Flow {
    fn from(flow: &model::Flow) -> Self {
        let pairs = |pairs: &Vec<(LocationId, u64)>| {
            pairs
                .iter()
                .map(|&(at, amount)| (index(at), amount))
                .collect()
        };
        let edge = |edge: &model::flow::Edge| Edge {
            from: index(edge.from),
            to: index(edge.to),
            count: edge.count,
        };
        let durations = flow
            .durations
            .iter()
            .map(|&(at, length, runs)| (index(at), length, runs))
            .collect();
        Self {
            calls: flow.calls,
            functions: flow.functions.iter().map(Into::into).collect(),
            doubtful: flow.doubtful.iter().copied().map(index).collect(),
            edges: flow.edges.iter().map(edge).collect(),
            nested: flow
                .nested
                .iter()
                .map(|nested| (index(nested.location), nested.time, nested.resolution))
                .collect(),
            longest: pairs(&flow.longest),
            resolution: pairs(&flow.resolution),
            untimed: pairs(&flow.untimed),
            durations,
        }
    }
}

impl From<Flow> for model::Flow {
    fn from(flow: Flow) -> Self {
        let pairs = |pairs: Vec<(u32, u64)>| {
            pairs
                .into_iter()
                .map(|(at, amount)| (id(at), amount))
                .collect()
        };
        let edge = |Edge { from, to, count }| model::flow::Edge {
            from: id(from),
            to: id(to),
            count,
        };
        let nested = |(at, time, resolution)| model::flow::Nested {
            location: id(at),
            time,
            resolution,
        };
        let durations = flow
            .durations
            .into_iter()
            .map(|(at, length, runs)| (id(at), length, runs))
            .collect();
        Self {
            calls: flow.calls,
            functions: flow.functions.into_iter().map(Into::into).collect(),
            doubtful: flow.doubtful.into_iter().map(id).collect(),
            edges: flow.edges.into_iter().map(edge).collect(),
            nested: flow.nested.into_iter().map(nested).collect(),
            longest: pairs(flow.longest),
            resolution: pairs(flow.resolution),
            untimed: pairs(flow.untimed),
            durations,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct HeapHistory {
    live_bytes: Vec<(u64, u64)>,
    sizes: Vec<u64>,
}

impl From<&model::HeapHistory> for HeapHistory {
    fn from(history: &model::HeapHistory) -> Self {
        Self {
            live_bytes: history.live_bytes.clone(),
            sizes: history.sizes.clone(),
        }
    }
}

impl From<HeapHistory> for model::HeapHistory {
    fn from(HeapHistory { live_bytes, sizes }: HeapHistory) -> Self {
        Self { live_bytes, sizes }
    }
}
