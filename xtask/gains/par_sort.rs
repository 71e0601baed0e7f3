//! Sorts scrambled numbers with rayon.

use rayon::slice::ParallelSliceMut;

fn main() {
    let scramble = |number: u32| number.wrapping_mul(2_654_435_761).rotate_left(13);
    let mut numbers: Vec<u32> = (0..4_000_000).map(scramble).collect();
    numbers.par_sort();
    assert!(numbers.is_sorted());
}
