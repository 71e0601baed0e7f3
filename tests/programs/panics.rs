//! Panics through a generic function, and a line whose loop is all inlined.

use std::{hint::black_box, panic};

#[inline(never)]
fn risky<T: Into<u64>>(value: T, numbers: &[u64]) -> u64 {
    let value = black_box(value.into()); // every call
    if value % 4 == 0 {
        panic!("fourth"); // panics
    }
    let sum: u64 = numbers.iter().map(|&number| black_box(number)).sum(); // long sum
    black_box(sum + value) // survives
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let numbers: Vec<u64> = (0..200_000).collect();
    let attempts = (0..50u8).flat_map(|n| {
        [
            panic::catch_unwind(|| risky(n, &numbers)),
            panic::catch_unwind(|| risky(u32::from(n) + 50, &numbers)),
        ]
    });
    println!("caught {}", attempts.filter(Result::is_err).count());
}
