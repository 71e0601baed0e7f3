//! A long list of whole numbers as text, which is a third the size of JSON's and quicker to read.

use serde::Serialize;

/// Each character holds five bits, lowest first, and a sixth that says whether more follow.
#[derive(Default, Serialize)]
pub struct Column(String);

/// The 64 characters from here on have no `<` among them.
const FIRST: u8 = b'?';

impl Column {
    pub fn push(&mut self, mut number: u64) {
        while number >= 32 {
            self.0.push((FIRST + 32 + (number % 32) as u8).into());
            number /= 32;
        }
        self.0.push((FIRST + number as u8).into());
    }

    /// Each index is stored plus one, and none as 0.
    pub fn of_indices(indices: impl Iterator<Item = Option<usize>>) -> Self {
        indices
            .map(|index| index.map_or(0, |index| index as u64 + 1))
            .collect()
    }
}

impl FromIterator<u64> for Column {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut column = Self::default();
        numbers.into_iter().for_each(|number| column.push(number));
        column
    }
}
