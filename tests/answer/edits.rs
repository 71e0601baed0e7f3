//! `diff` and `compare` lead with the lines that were edited.

use super::row_with;
use crate::support::Sandbox;

const BUILD: &str = "gcc -g -O1 reloads.c -o p";

#[test]
fn an_edit_in_a_caller_comes_before_the_lines_whose_cost_changed() {
    let sandbox = Sandbox::built("reloads.c", BUILD);
    sandbox.sh(&format!(
        "lineheat record --metric user_ns -- ./p; mkdir old; cp reloads.c old; (cd old; {BUILD})
         sed -i 's/sum += \\*load/if (job % 10 == 0) &/' reloads.c; {BUILD}; lineheat record --metric user_ns -- ./p"
    ));
    let line = sandbox.line_of("reloads.c", "// loads");
    for command in [
        "lineheat diff",
        "lineheat diff --format markdown",
        "lineheat compare --repeat 2 --metric user_ns old/p ./p",
    ] {
        let output = sandbox.sh(command).stdout;
        let first = row_with(&output, &["reloads.c:"]);
        assert!(
            first.contains(&format!("reloads.c:{line}")) && first.contains("job % 10"),
            "{output}"
        );
    }
    let document = sandbox.sh("lineheat diff --format json").stdout_json();
    let edit = &document["edits"][0];
    assert_eq!(edit["function"]["name"], "main");
    assert_eq!(edit["lines"][0]["line_after"], line);
    assert_eq!(edit["lines"][0]["significant"], true);
}

#[test]
fn an_edit_is_found_in_a_file_that_it_made_too_fast_to_be_sampled() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(
        "main.c",
        "volatile long sink;\nvoid check(void);\nint main(void) {\n    check();\n    for (long i = 0; i < 50000000; i++) sink += i;\n}\n",
    );
    sandbox.write(
        "check.c",
        "extern volatile long sink;\nvoid check(void) {\n    for (long i = 0; i < 200000000; i++) sink += i;\n}\n",
    );
    let record = "gcc -g -O1 main.c check.c -o p; lineheat record --metric user_ns -- ./p";
    let output = sandbox
        .sh(&format!(
            "{record}; sed -i '3i if (sink == 0) return;' check.c; {record}; lineheat diff"
        ))
        .stdout;
    assert!(
        row_with(&output, &[".c:"]).contains("+ if (sink == 0) return;"),
        "{output}"
    );
    row_with(&output, &["-", "all of check"]);
}

#[test]
fn an_edit_in_go_has_its_function_although_the_debuginfo_does_not_say_where_that_starts() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(
        "p.go",
        "package main\n\nvar sink int\n\nfunc count() {\n\trounds := 900000000\n\tfor i := 0; i < rounds; i++ {\n\t\tsink += i\n\t}\n}\n\nfunc main() {\n\tcount()\n}\n",
    );
    let record = "GOCACHE=$PWD/.cache go build -o p p.go; lineheat record --metric user_ns -- ./p";
    let output = sandbox
        .sh(&format!(
            "{record}; sed -i s/900000000/90000000/ p.go; {record}; lineheat diff"
        ))
        .stdout;
    row_with(&output, &["-", "all of main.count"]);
}
