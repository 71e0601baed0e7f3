//! Reading a saved profile in the terminal, and in other formats.

use super::{assert_fits, copies, on_terminal};
use crate::{saved::callers, support::Sandbox};
use serde_json::Value;

fn recorded() -> Sandbox {
    let sandbox = callers();
    sandbox.sh("lineheat record --metric user_ns -- ./callers split");
    sandbox
}

#[test]
fn callers_form_a_tree_that_adds_up() {
    let sandbox = recorded();
    sandbox
        .sh("lineheat report --callers leaf")
        .prints("├ ")
        .prints("└ ")
        .prints(" main ");
    let json: Value = serde_json::from_str(
        &sandbox
            .sh("lineheat report --callers 'lea?' --format json")
            .stdout,
    )
    .unwrap();
    let leaf = &json["functions"][0];
    let callers = leaf["callers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|caller| caller["value"].as_u64().unwrap());
    assert_eq!(
        (&leaf["function"], leaf["value"].as_u64()),
        (&"leaf".into(), Some(callers.sum()))
    );
    sandbox
        .run("lineheat report --callers eaf")
        .refuses(1, "no function matches eaf; try leaf");
}

#[test]
fn annotate_shows_only_what_passes_its_filters() {
    let sandbox = recorded();
    let rows = |flags: &str| {
        let text = sandbox.sh(&format!("lineheat annotate -p {flags}")).stdout;
        (
            text.contains("leaf line"),
            text.lines()
                .skip_while(|row| !row.starts_with("==>"))
                .count(),
        )
    };
    assert_eq!(
        [
            rows("--threshold 50 -w 0"),
            rows("--threshold 50% --function 'l*'")
        ],
        [(true, 2), (true, 9)]
    );
    assert!(!rows("--total --function main -w 0").0);
    sandbox
        .sh("lineheat annotate -p --function nothing")
        .says("no line with source passes");
}

#[test]
fn no_row_is_wider_than_the_terminal() {
    let sandbox = copies();
    sandbox.sh("lineheat record -- ./p; lineheat record -c './p; ./p'");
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
                (columns, 20),
                &format!("lineheat {reader} {focus} --no-pager 2> log"),
            );
            assert_fits(&shown.prints("%").stdout, (columns, usize::MAX));
        }
    }
}

#[test]
fn only_long_output_on_a_terminal_goes_to_the_pager() {
    let sandbox = recorded();
    let is_paged = |rows, pager: &str, command: &str| {
        let shown = on_terminal(
            &sandbox,
            (100, rows),
            &format!("PAGER={pager} lineheat {command}"),
        );
        shown.prints("callers.c").stdout.contains("paged:")
    };
    let pager = "'sed s/^/paged:/'";
    assert!(is_paged(10, pager, "annotate -p") && is_paged(5, pager, "report"));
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
        let output =
            |format: &str| sandbox.sh(&format!("cd sub; lineheat {reader} --format {format}"));
        output("markdown")
            .prints("| --: |")
            .prints(r"< 99000000 \|\| 0; i++); } // `<b>` @me `` |");
        assert!(output("quickfix").stdout.starts_with("../a b.c:1: "));
        let json: Value = serde_json::from_str(&output("json").stdout).unwrap();
        let first = if reader.starts_with("diff") {
            &json["lines"][0]
        } else {
            &json["rows"][0]
        };
        assert_eq!(first["file"].as_str(), sandbox.path("a b.c").to_str());
    }
}
