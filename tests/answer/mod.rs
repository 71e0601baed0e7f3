//! The main commands: `record`, `cargo lineheat`, `compare`, and reading what they saved.

mod call_path;
mod cargo;
mod edits;
mod evidence;
mod gains;
mod gate;
mod ownership;
mod reading;
mod screen;
mod steps;

use crate::support::{Outcome, Sandbox};

/// Returns the `FILE:LINE` of the screen's first entry that has a line.
#[track_caller]
fn first_line(screen: &Outcome) -> &str {
    match screen.stderr.lines().find_map(place_of_entry) {
        Some(place) => place,
        None => panic!("no line in {screen}"),
    }
}

/// Returns the place in a row such as `87.5%  ~1.2 s  a.c:10 in step`.
fn place_of_entry(row: &str) -> Option<&str> {
    let (share, rest) = row.trim_start().split_once("% ")?;
    let is_entry = share.contains('.') && share.parse::<f64>().is_ok();
    let place = rest.split_whitespace().nth(2)?;
    (is_entry && place.contains(':')).then_some(place)
}

/// Returns the first row of `text` that has all of `parts`.
#[track_caller]
fn row_with<'a>(text: &'a str, parts: &[&str]) -> &'a str {
    match text
        .lines()
        .find(|row| parts.iter().all(|part| row.contains(part)))
    {
        Some(row) => row,
        None => panic!("no row has {parts:?} in {text}"),
    }
}

/// Returns the screen's first entry, whatever it is about.
#[track_caller]
fn first_entry(screen: &Outcome) -> &str {
    row_with(&screen.stderr, &["%  ", "s  "])
}

/// Returns the share that a row starts with.
#[track_caller]
fn share_of(row: &str) -> f64 {
    let (share, _) = row.trim_start().split_once('%').expect(row);
    share.parse().expect(row)
}

/// Returns the `FILE:LINE` of the line that is marked `// slow`.
fn slow_line(sandbox: &Sandbox, file: &str) -> String {
    format!("{file}:{}", sandbox.line_of(file, "// slow"))
}

fn copies() -> Sandbox {
    Sandbox::built("copies.cpp", "g++ -g -O1 copies.cpp -o p")
}

#[derive(Clone, Copy)]
struct Size {
    columns: usize,
    rows: usize,
}

/// Runs a command on a terminal. All that the terminal shows is in the outcome's standard output.
fn on_terminal(sandbox: &Sandbox, size: Size, command: &str) -> Outcome {
    let script = format!("stty cols {} rows {}; {command}", size.columns, size.rows);
    let quoted = shell_words::quote(&script);
    sandbox.sh(&format!(
        "NO_COLOR=1 script -qec {quoted} /dev/null | tr -d '\\r'"
    ))
}

#[track_caller]
fn assert_fits(text: &str, size: Size) {
    assert!(text.lines().count() <= size.rows, "{text}");
    for row in text.lines() {
        assert!(row.chars().count() <= size.columns, "{row:?} in {text}");
    }
}
