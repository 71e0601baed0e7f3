//! Reading a saved profile in the terminal, and in other formats.

use super::{Size, assert_fits, copies, on_terminal};
use crate::support::{Sandbox, number};

/// Makes a sandbox whose default profile is a recording of `callers split`.
fn recorded() -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.copy_in("recorded/callers.lineheat", "lineheat.data");
    sandbox
}

#[test]
fn callers_form_a_tree_that_adds_up() {
    let sandbox = recorded();
    sandbox
        .sh("lineheat report --callers leaf")
        .prints("372  ├ split ")
        .prints("372  │ main ")
        .prints("128  └ split ");
    let json = sandbox
        .sh("lineheat report --callers 'lea?' --format json")
        .stdout_json();
    let leaf = &json["functions"][0];
    assert_eq!(leaf["function"], "leaf");
    assert_eq!(leaf["value"], 500);
    let callers = leaf["callers"].as_array().unwrap();
    let values: Vec<u64> = callers
        .iter()
        .map(|caller| number(&caller["value"]))
        .collect();
    assert_eq!(values, [372, 128]);
    sandbox
        .run("lineheat report --callers eaf")
        .refuses(1, "no function matches eaf; try leaf");
}

#[test]
fn annotate_shows_only_what_passes_its_filters() {
    let sandbox = recorded();
    let annotate = |flags: &str| sandbox.sh(&format!("lineheat annotate -p {flags}"));
    for (flags, expected_rows) in [
        ("--threshold 50 -w 0", 2),
        ("--threshold 50% --function 'l*'", 9),
    ] {
        let outcome = annotate(flags);
        outcome.prints("0000500     while (rounds--)");
        let listing = outcome
            .stdout
            .lines()
            .skip_while(|row| !row.starts_with("==>"));
        assert_eq!(listing.count(), expected_rows, "{outcome}");
    }
    annotate("--total --function main -w 0")
        .prints("split();")
        .never_prints("leaf line");
    annotate("--function nothing").says("no line with source passes");
}

#[test]
fn no_row_is_wider_than_the_terminal() {
    let sandbox = copies();
    sandbox.sh("lineheat record -- true; lineheat record -- ./p");
    for reader in [
        "report",
        "report --by module",
        "report --callers malloc",
        "annotate -p -w 2",
        "diff",
    ] {
        for (focus, columns) in [("", 100), ("--no-focus", 60)] {
            let shown = on_terminal(
                &sandbox,
                Size { columns, rows: 20 },
                &format!("lineheat {reader} {focus} --no-pager 2> log"),
            );
            assert_fits(
                &shown.prints("%").stdout,
                Size {
                    columns,
                    rows: usize::MAX,
                },
            );
        }
    }
}

#[test]
fn only_long_output_on_a_terminal_goes_to_the_pager() {
    let sandbox = recorded();
    let is_paged = |rows, pager: &str, command: &str| {
        let shown = on_terminal(
            &sandbox,
            Size { columns: 100, rows },
            &format!("PAGER={pager} lineheat {command}"),
        );
        shown.prints("callers.c").stdout.contains("paged:")
    };
    let pager = "'sed s/^/paged:/'";
    assert!(is_paged(10, pager, "annotate -p"));
    assert!(is_paged(5, pager, "report"));
    for (rows, pager, command) in [
        (900, pager, "annotate -p"),
        (10, pager, "annotate -p --no-pager"),
        (10, pager, "annotate -p | cat"),
        (1, pager, "report --format json"),
        (10, "no-such-pager", "annotate -p"),
        (10, "'head -n 3'", "annotate -p"),
    ] {
        assert!(!is_paged(rows, pager, command), "{pager} {command}");
    }
}

#[test]
fn formats_keep_a_users_text_as_text() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(r#"echo 'int main() { for (volatile long i = 0; i < 99000000 || 0; i++); } // `<b>` @me' > 'a b.c'
        gcc -g 'a b.c' -o p; lineheat record -- ./p; lineheat record -c './p; ./p'; mkdir sub"#);
    for reader in [
        "report ../lineheat.data",
        "diff ../lineheat.data.old ../lineheat.data",
    ] {
        let output = |format: &str| {
            sandbox.sh(&format!(
                "cd sub; lineheat {reader} --metric user_ns --format {format}"
            ))
        };
        output("markdown")
            .prints("| --: |")
            .prints(r"< 99000000 \|\| 0; i++); } // `<b>` @me `` |");
        assert!(output("quickfix").stdout.starts_with("../a b.c:1: "));
        let json = output("json").stdout_json();
        let first = if reader.starts_with("diff") {
            &json["lines"][0]
        } else {
            &json["rows"][0]
        };
        assert_eq!(first["file"].as_str(), sandbox.path("a b.c").to_str());
    }
}
