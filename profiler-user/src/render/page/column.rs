//! A long list of whole numbers, packed into text. The text is a third the size of a JSON array, and quicker to parse.
//! `viewer/profile/data.js` unpacks it.

use serde::Serialize;

/// Each character holds five bits of a number, lowest first, and a sixth bit that says whether more follow.
#[derive(Default, Serialize)]
pub struct Column(String);

/// The character for 0. None of the 64 characters from here on is `<`, which the page would have to escape.
const FIRST: u8 = b'?';

impl Column {
    pub fn push(&mut self, mut number: u64) {
        while number >= 32 {
            self.0.push((FIRST + 32 + (number % 32) as u8).into());
            number /= 32;
        }
        self.0.push((FIRST + number as u8).into());
    }

    /// Stores each index plus one, and `None` as 0.
    pub fn of_indices(indices: impl Iterator<Item = Option<usize>>) -> Self {
        indices
            .map(|index| index.map_or(0, |index| index as u64 + 1))
            .collect()
    }
}

impl FromIterator<u64> for Column {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut column = Self::default();
        for number in numbers {
            column.push(number);
        }
        column
    }
}
