//! A run's values, summed by where and under what circumstances they were counted.

use super::{LabelsId, StackId, ThreadId};

/// Everything that values are summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// Where the values were counted.
    pub place: Place,
    /// The thread. It is always known if the place is a stack.
    pub thread: Option<ThreadId>,
    /// Why the stack stops short of the thread's entry, if it does.
    pub truncation: Option<Truncation>,
    /// Further circumstances, such as the thread's state.
    pub labels: Option<LabelsId>,
}

impl Key {
    /// Returns the key of a whole stack with no labels.
    pub fn at(stack: StackId, thread: ThreadId) -> Self {
        Self::of(Place::Stack(stack), Some(thread))
    }

    /// Returns a key with no labels and no truncation.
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
    /// The thread was on this stack.
    Stack(StackId),
    /// The thread was in the kernel, and its user stack was not taken.
    Kernel,
    /// The thread was in user code that no known mapping holds.
    Unknown,
    /// The record was lost, so only its amount is known.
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
    /// The stack is deeper than the part of it that was copied.
    CopySize,
    /// Some code on the stack has no usable unwind information.
    Unwind,
    /// A page of the stack could not be read.
    Unreadable,
    /// The frames go on in another stack, as they do for a signal handler on an alternate stack.
    Switch,
}

/// A circumstance of a sample, like a label in pprof.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// The label's name.
    pub name: String,
    /// The label's value.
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
    /// A text, such as the name of a system call.
    Text(String),
    /// A number.
    Number(i64),
    /// A stack, such as that of the thread that ended a wait.
    Stack(StackId),
}

/// A table with a row for each key, and a column for each of the run's metrics.
/// A *cell* is an index into `values`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    /// The key of each row.
    pub keys: Vec<Key>,
    /// The values, row after row.
    pub values: Vec<u64>,
    /// The variance of each value. The list is empty if no metric [has
    /// variances](super::Accuracy::has_variances).
    pub variances: Vec<f64>,
}

/// One row of [`Samples`].
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// The row's key.
    pub key: Key,
    /// One value for each of the run's metrics.
    pub values: &'a [u64],
    /// One variance for each value, or none at all.
    pub variances: &'a [f64],
}

impl Samples {
    /// Returns the number of columns, or 0 if there are no rows.
    pub fn columns(&self) -> usize {
        self.values.len().checked_div(self.keys.len()).unwrap_or(0)
    }

    /// Returns the rows.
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

    /// Returns the sum of one column.
    pub fn total(&self, column: usize) -> u64 {
        self.iter().map(|sample| sample.values[column]).sum()
    }
}
