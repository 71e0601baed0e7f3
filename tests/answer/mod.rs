//! The everyday commands: `record`, `cargo lineheat`, `compare`, and reading what they saved.

mod cargo;
mod gate;
mod own;
mod reading;
mod screen;

use crate::support::{Outcome, Sandbox};

/// The first of the screen's entries that is a line: its share, and its `FILE:LINE`.
#[track_caller]
fn first_line(screen: &Outcome) -> (f64, &str) {
    let entry = |row| {
        let (share, rest) = str::trim_start(row)
            .split_once("% ")
            .filter(|(share, _)| share.contains('.'))?;
        Some((
            share.parse().ok()?,
            rest.split_whitespace()
                .nth(2)
                .filter(|place| place.contains(':'))?,
        ))
    };
    screen
        .stderr
        .lines()
        .find_map(entry)
        .unwrap_or_else(|| panic!("no line in {screen}"))
}

/// The line of `file` that is marked `// slow`.
fn slow_line(sandbox: &Sandbox, file: &str) -> String {
    format!("{file}:{}", sandbox.line_of(file, "// slow"))
}

fn copies() -> Sandbox {
    Sandbox::built("copies.cpp", "g++ -g -O1 copies.cpp -o p")
}

/// Runs a command on a terminal of this size. Standard error is there too.
fn on_terminal(sandbox: &Sandbox, (columns, rows): (usize, usize), command: &str) -> Outcome {
    let script =
        shell_words::quote(&format!("stty cols {columns} rows {rows}; {command}")).into_owned();
    sandbox.sh(&format!(
        "NO_COLOR=1 script -qec {script} /dev/null | tr -d '\\r'"
    ))
}

#[track_caller]
fn assert_fits(text: &str, (columns, rows): (usize, usize)) {
    assert!(
        text.lines().count() <= rows && text.lines().all(|row| row.chars().count() <= columns),
        "{text}"
    );
}
