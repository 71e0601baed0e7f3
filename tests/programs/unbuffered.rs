//! Each piece of each row is a system call, for want of a `BufWriter`.

use std::{fs::File, io::Write};

fn main() -> std::io::Result<()> {
    let squares: Vec<u64> = (0..200_000).map(|n| n * n).collect();
    let mut out = File::create("squares.csv")?;
    for (n, square) in squares.iter().enumerate() {
        writeln!(out, "{n},{square}")?; // slow
    }
    Ok(())
}
