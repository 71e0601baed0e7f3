// Known allocations, marked as in blocks.c, and run in the same two ways.
use std::{collections::BTreeMap, hint::black_box, mem::forget};

const SIGKILL: i32 = 9;
const SIGUSR1: i32 = 10;
const SIG_BLOCK: i32 = 0;

extern "C" {
    fn sigprocmask(how: i32, signals: &[u64; 16], earlier: usize) -> i32;
    fn sigwait(signals: &[u64; 16], number: &mut i32) -> i32;
    fn raise(number: i32) -> i32;
}

#[repr(align(128))]
struct Wide(#[allow(dead_code)] [u8; 256]);

fn allocate() {
    for number in 0..500u64 {
        drop(black_box(Box::new(number))); // = 500 4000 0 500
    }
    let mut numbers = Vec::new();
    for number in 0..1024u32 {
        black_box(&mut numbers).push(number); // = 9 8176 0 8
    }
    forget(black_box(vec![0u8; 3000])); // = 1 3000 3000 0
    forget(black_box(String::from(black_box("eleven long")))); // = 1 11 11 0
    drop(black_box(Box::new(Wide([0; 256])))); // = 1 256 0 1
    let squares: Vec<u64> = (0..black_box(100)).map(|number| number * number).collect(); // = 1 800 0 0
    forget(black_box(squares.clone())); // = 1 800 800 0
    let mut map = BTreeMap::new();
    black_box(&mut map).insert(1u64, 2u64); // = 1 192 0 1
}

fn main() {
    let waits = std::env::args().len() > 1; // unchecked
    if waits {
        let mut signals = [0; 16];
        signals[0] = 1 << (SIGUSR1 - 1);
        unsafe { sigprocmask(SIG_BLOCK, &signals, 0) };
        println!("ready");
        unsafe { sigwait(&signals, &mut 0) };
    }
    allocate();
    if waits {
        unsafe { raise(SIGKILL) };
    }
}
