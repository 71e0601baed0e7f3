//! A run's values, summed by where and under what circumstances they were counted.

use super::{LabelsId, StackId, ThreadId};

/// What values are summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub place: Place,
    /// Present whenever the place is a stack.
    pub thread: Option<ThreadId>,
    /// Why the stack stops short of the thread's entry, if it does.
    pub truncation: Option<Truncation>,
    pub labels: Option<LabelsId>,
}

impl Key {
    pub fn at(stack: StackId, thread: ThreadId) -> Self {
        Self::of(Place::Stack(stack), Some(thread))
    }

    pub fn of(place: Place, thread: Option<ThreadId>) -> Self {
        Self {
            place,
            thread,
            truncation: None,
            labels: None,
        }
    }
}

/// A stack, or the reason for having none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Stack(StackId),
    Kernel,
    /// In user code that no known mapping holds.
    Unknown,
    Lost,
}

impl Place {
    /// Returns the stack, if this place is one.
    pub fn stack(self) -> Option<StackId> {
        match self {
            Self::Stack(stack) => Some(stack),
            _ => None,
        }
    }
}

/// Why a stack stops short of its thread's entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Truncation {
    /// The stack is deeper than what was copied of it.
    CopySize,
    /// Some code on it has no usable unwind information.
    Unwind,
    /// A page of it could not be read.
    Unreadable,
    /// It goes on in another stack, as after a signal on an alternate one.
    Switch,
}

/// A circumstance of a sample, as pprof has them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub name: String,
    pub value: LabelValue,
}

impl Label {
    /// Returns a label whose value is a text.
    pub fn text(name: &str, value: &str) -> Self {
        Self {
            name: name.to_owned(),
            value: LabelValue::Text(value.to_owned()),
        }
    }
}

/// The value of a [`Label`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LabelValue {
    Text(String),
    Number(i64),
    Stack(StackId),
}

/// A table with a row for each key, and a column for each of the run's metrics.
/// A *cell* is an index into `values`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    pub keys: Vec<Key>,
    /// Row after row.
    pub values: Vec<u64>,
    /// One for each value, or none if no metric [has variances](super::Accuracy::has_variances).
    pub variances: Vec<f64>,
}

/// One row.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub key: Key,
    pub values: &'a [u64],
    pub variances: &'a [f64],
}

impl Samples {
    pub fn columns(&self) -> usize {
        self.values.len().checked_div(self.keys.len()).unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = Sample<'_>> {
        let columns = self.columns();
        self.keys.iter().enumerate().map(move |(row, &key)| {
            let cells = row * columns..(row + 1) * columns;
            Sample {
                key,
                values: &self.values[cells.clone()],
                variances: self.variances.get(cells).unwrap_or_default(),
            }
        })
    }

    pub fn total(&self, column: usize) -> u64 {
        self.iter().map(|sample| sample.values[column]).sum()
    }
}
