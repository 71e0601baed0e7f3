//! Two functions with one name stay two functions in callers, exports and comparisons.

use crate::support::Sandbox;
use serde_json::Value;
use std::fs;

const FIRST: &str = "
void enter();
static void run() { enter(); }
int main() { run(); }
";

const SECOND: &str = "
volatile long sum;
void area(int) { for (long i = 0; i < 30000000; i++) sum = sum + i; }
void area(double) { for (long i = 0; i < 30000000; i++) sum = sum + i; }
static void run() { area(1); area(1.0); }
void enter() { run(); }
";

/// Builds the program in `directory`, with `blank_lines` before each source, and saves `directory/saved`.
fn record(sandbox: &Sandbox, directory: &str, blank_lines: usize) {
    fs::create_dir(sandbox.path(directory)).unwrap();
    for (name, text) in [("a.cpp", FIRST), ("b.cpp", SECOND)] {
        let path = sandbox.path(directory).join(name);
        fs::write(path, "\n".repeat(blank_lines) + text).unwrap();
    }
    sandbox.sh(&format!(
        "cd {directory}; g++ -g -O0 a.cpp b.cpp -o app; lineheat -g --save saved -- ./app"
    ));
}

#[test]
fn callers_and_exports_tell_them_apart() {
    let sandbox = Sandbox::with(&[]);
    record(&sandbox, "build", 0);
    sandbox
        .sh("lineheat report build/saved --callers area")
        .prints("area(int)")
        .prints("area(double)")
        .prints("a.cpp:3")
        .prints("b.cpp:5");
    sandbox.sh("lineheat export build/saved --format pprof -o exported");
    for profile in ["build/saved", "exported"] {
        sandbox
            .sh(&format!("lineheat export {profile} --format folded -o -"))
            .prints(";main;run (a.cpp);enter;run (b.cpp);area(int) ")
            .prints(";main;run (a.cpp);enter;run (b.cpp);area(double) ");
    }
}

#[test]
fn a_comparison_matches_them_after_they_moved() {
    let sandbox = Sandbox::with(&[]);
    record(&sandbox, "before", 0);
    record(&sandbox, "after", 1);
    sandbox.sh("lineheat view before/saved after/saved -o page.html");
    let page = sandbox.read("page.html");
    let (_, data) = page.split_once(r#"type="application/json">"#).unwrap();
    let (data, _) = data.split_once("</script>").unwrap();
    let data: Value = serde_json::from_str(data).unwrap();
    let calls = data["scopes"][0]["calls"].as_array().unwrap();
    for name in ["run (a.cpp)", "run (b.cpp)", "area(int)", "area(double)"] {
        let is_on_both_sides = |call: &Value| {
            call["name"] == name && call["change"]["before"] != 0 && call["change"]["after"] != 0
        };
        assert!(calls.iter().any(is_on_both_sides), "{name} in {calls:?}");
    }
}
