//! The hot call path, the structure of a flat profile, and the commands that show more of them.

use super::{Size, assert_fits, first_line, row_with, share_of, slow_line};
use crate::support::Sandbox;

const SCREEN: Size = Size {
    columns: 100,
    rows: 40,
};

fn reloads() -> Sandbox {
    Sandbox::built("reloads.c", "gcc -g -O1 reloads.c -o p")
}

fn place(sandbox: &Sandbox, marker: &str) -> String {
    format!("reloads.c:{}", sandbox.line_of("reloads.c", marker))
}

#[test]
fn a_caller_without_self_time_is_shown_and_only_calls_in_loops_are_marked() {
    let sandbox = reloads();
    let screen = sandbox.sh("lineheat record -- ./p").stderr;
    let (_, path) = screen.split_once("Hot call path").expect(&screen);
    let loads = row_with(
        path,
        &[
            "load_settings",
            &format!("in a loop at {}", place(&sandbox, "// loads")),
        ],
    );
    assert!(share_of(loads) > 70.0, "{screen}");
    let scans = row_with(path, &["scan", &place(&sandbox, "// scans")]);
    assert!(!scans.contains("loop"), "{screen}");
}

#[test]
fn the_suggested_command_is_short_and_has_the_caller() {
    let sandbox = reloads();
    let screen = sandbox.sh("lineheat record -- ./p").stderr;
    let command = row_with(&screen, &["More: "]).trim_start_matches("More: ");
    let listing = sandbox.sh(command).stdout;
    let has_cost =
        row_with(&listing, &["// loads"]).starts_with(|first: char| first.is_ascii_digit());
    assert!(has_cost && listing.lines().count() < 80, "{listing}");
}

#[test]
fn the_tree_has_each_call_under_its_caller_in_every_format() {
    let sandbox = reloads();
    sandbox.sh("lineheat record --metric user_ns -- ./p");
    let document = sandbox
        .sh("lineheat report --tree --format json")
        .stdout_json();
    let main = &document["tree"][0];
    let call = &main["callees"][0];
    assert_eq!(
        [&main["function"], &call["function"]],
        ["main", "load_settings"]
    );
    assert_eq!(call["line"], sandbox.line_of("reloads.c", "// loads"));
    assert_eq!(call["in_loop"], true);
    for format in ["text", "markdown", "quickfix"] {
        let tree = sandbox
            .sh(&format!("lineheat report --tree --format {format}"))
            .stdout;
        row_with(&tree, &["scan", &place(&sandbox, "// scans")]);
    }
}

#[test]
fn a_deep_path_fits_and_keeps_its_loop_and_both_its_ends() {
    let sandbox = Sandbox::with(&[]);
    let mut source = "volatile long sink;\nvoid level_0(void) { for (long i = 0; i < 2000000; i++) sink += i; }\n".to_owned();
    for level in 1..=60 {
        let repeat = if level == 40 {
            "for (int i = 0; i < 100; i++) "
        } else {
            ""
        };
        source += &format!(
            "void level_{level}(void) {{ {repeat}level_{}(); }}\n",
            level - 1
        );
    }
    sandbox.write("deep.c", source + "int main(void) { level_60(); }\n");
    let screen = sandbox
        .sh("gcc -g deep.c -o p; lineheat record -- ./p")
        .stderr;
    assert_fits(&screen, SCREEN);
    row_with(&screen, &["level_39", "in a loop at deep.c:42"]);
    row_with(&screen, &["main → level_60"]);
    row_with(&screen, &["level_0", "at deep.c:3"]);
}

#[test]
fn a_flat_profile_is_divided_among_files_and_phases() {
    let sandbox = Sandbox::with(&[]);
    for phase in ["parse", "check", "emit"] {
        let mut source = "extern volatile long sink;\n".to_owned();
        let mut calls = String::new();
        for step in 0..20 {
            source += &format!(
                "static void step_{step}(void) {{ for (long i = 0; i < 4000000; i++) sink += i; }}\n"
            );
            calls += &format!("step_{step}(); ");
        }
        sandbox.write(
            &format!("{phase}.c"),
            format!("{source}void {phase}(void) {{ {calls}}}\n"),
        );
    }
    sandbox.write(
        "main.c",
        "volatile long sink;\nvoid parse(void), check(void), emit(void);\nint main(void) { parse(); check(); emit(); }\n",
    );
    let screen = sandbox
        .sh("gcc -g *.c -o p; lineheat record --metric user_ns -- ./p")
        .stderr;
    assert_fits(&screen, SCREEN);
    for phase in ["parse", "check", "emit"] {
        assert!(
            share_of(row_with(&screen, &[&format!(" {phase} "), "at main.c:3"])) > 10.0,
            "{screen}"
        );
        row_with(&screen, &[&format!("% in {phase}.c")]);
    }
    row_with(&screen, &["More: lineheat report --tree"]);
}

#[test]
fn functions_that_the_compiler_wrote_go_to_their_caller() {
    for (source, build, callee) in [
        ("implicit.cpp", "g++ -g -O2 implicit.cpp -o p", "Row::Row"),
        (
            "implicit.cpp",
            "clang++-19 -g -O1 implicit.cpp -o p",
            "Row::Row",
        ),
        ("derived.rs", "rustc -g -O derived.rs -o p", "Row::clone"),
    ] {
        let sandbox = Sandbox::built(source, build);
        let screen = sandbox.sh("lineheat record -- ./p");
        assert_eq!(first_line(&screen), slow_line(&sandbox, source), "{screen}");
        row_with(&screen.stderr, &["↳", callee]);
    }
}

#[test]
fn heap_and_memtrace_have_the_same_kind_of_screen() {
    let sandbox = reloads();
    let heap = sandbox.sh("lineheat heap -g --metric allocations -- ./p");
    assert_eq!(
        row_with(&heap.stderr, &[" in load_settings"])
            .split_whitespace()
            .nth(1),
        Some("150")
    );
    row_with(
        &heap.stderr,
        &[&format!("in a loop at {}", place(&sandbox, "// loads"))],
    );
    assert_fits(&heap.stderr, SCREEN);

    let memtrace = sandbox.sh("sed -i s/150/2/ reloads.c; gcc -g -O1 reloads.c -o p; lineheat memtrace --metric writes -- ./p");
    row_with(&memtrace.stderr, &["%", "reloads.c:12 in scan"]);
    let answer = memtrace
        .stderr
        .lines()
        .filter(|row| !row.starts_with("lineheat: "));
    assert_fits(&Vec::from_iter(answer).join("\n"), SCREEN);
}

#[test]
fn times_leads_with_the_slowest_line_and_shortens_a_long_function() {
    let sandbox = Sandbox::with(&[]);
    let quick = "    sink++;\n".repeat(30);
    let source = format!(
        "#include <unistd.h>\nvolatile long sink;\nvoid serve(void) {{\n{quick}    usleep(50000); // slow\n{quick}}}\nint main(void) {{ serve(); }}\n"
    );
    sandbox.write("long.c", source);
    let screen = sandbox.sh("gcc -g long.c -o p; lineheat times -f serve -- ./p");
    assert_eq!(
        first_line(&screen),
        slow_line(&sandbox, "long.c"),
        "{screen}"
    );
    row_with(&screen.stderr, &["│", "usleep"]);
    assert_fits(&screen.stderr, SCREEN);
}
