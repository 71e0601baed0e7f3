//! Tables whose indices cannot be mixed up.

use std::{marker::PhantomData, num::NonZeroU32, ops};

/// The index of a row in one kind of [`Table`].
pub trait Id: Copy {
    /// Returns the id of the row at `index`.
    fn new(index: usize) -> Self;
    /// Returns the row's position, counted from 0.
    fn index(self) -> usize;
}

/// Defines id types. An id holds its index plus one, so that an optional id takes no more room.
macro_rules! ids {
    ($($name:ident),*) => {$(
        /// The index of a row in one of a profile's tables.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(NonZeroU32);

        impl Id for $name {
            fn new(index: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(index as u32))
            }

            fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )*};
}

ids!(
    ModuleId, FunctionId, FileId, LocationId, StackId, ThreadId, ProcessId, LabelsId
);

/// A list of rows of type `T`, which only ids of type `I` can index.
#[derive(Clone, Debug, PartialEq)]
pub struct Table<I, T> {
    rows: Vec<T>,
    id: PhantomData<I>,
}

impl<I: Id, T> Table<I, T> {
    /// Adds a row, and returns its id.
    pub fn push(&mut self, row: T) -> I {
        self.rows.push(row);
        I::new(self.rows.len() - 1)
    }

    /// Returns whether there is a row with this id.
    pub fn holds(&self, id: I) -> bool {
        id.index() < self.rows.len()
    }

    /// Returns each row with its id.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        self.rows
            .iter()
            .enumerate()
            .map(|(index, row)| (I::new(index), row))
    }

    /// Returns the rows.
    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.rows.iter()
    }

    /// Returns the rows, for changing them.
    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.rows.iter_mut()
    }

    /// Returns the number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Returns whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Returns a table with the same ids, and each row converted.
    pub fn map<'a, U>(&'a self, convert: impl FnMut(&'a T) -> U) -> Table<I, U> {
        self.rows.iter().map(convert).collect()
    }
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<I, T> FromIterator<T> for Table<I, T> {
    fn from_iter<R: IntoIterator<Item = T>>(rows: R) -> Self {
        Self {
            rows: rows.into_iter().collect(),
            id: PhantomData,
        }
    }
}

impl<I: Id, T> ops::Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.rows[id.index()]
    }
}

impl<I: Id, T> ops::IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.rows[id.index()]
    }
}
