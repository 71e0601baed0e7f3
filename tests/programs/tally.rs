//! Spends its time in the standard library, inlined into one line.

use std::{collections::HashMap, hint::black_box};

#[inline(never)]
fn count_keys(counts: &mut HashMap<u64, u64>) {
    for key in 0..100_000 {
        *counts.entry(black_box(key % 1000)).or_insert(0) += 1; // calling line
    }
}

fn main() {
    let mut counts = HashMap::new();
    for _ in 0..300 {
        count_keys(&mut counts);
    }
    println!("{}", counts.len());
}
