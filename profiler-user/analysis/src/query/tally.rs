//! Summing amounts by key, and ranking the sums.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::{cmp::Reverse, hash::Hash};

/// Amounts summed by key.
pub struct Tally<K>(IndexMap<K, u64, FxBuildHasher>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq> Tally<K> {
    /// Adds `amount` to the sum of `key`.
    pub fn add(&mut self, key: K, amount: u64) {
        *self.0.entry(key).or_default() += amount;
    }

    /// Returns the sums, largest first. Equal sums stay in the order in which their keys were first added.
    pub fn ranked(mut self) -> Vec<(K, u64)> {
        self.0.sort_by_key(|_, &sum| Reverse(sum));
        self.0.into_iter().collect()
    }
}

impl<K: Hash + Eq> FromIterator<(K, u64)> for Tally<K> {
    fn from_iter<I: IntoIterator<Item = (K, u64)>>(amounts: I) -> Self {
        let mut tally = Self::default();
        for (key, amount) in amounts {
            tally.add(key, amount);
        }
        tally
    }
}
