//! Files that released versions saved must open, whole, for ever, and give the answers that they gave then.
//!
//! Beside each `NAME.lineheat` lie the JSON and the other outputs of the release that saved it.

use crate::support::{Sandbox, tests_path};
use serde_json::Value;
use std::fs;

/// The script whose output is in `NAME.txt`.
const OUTPUTS: &str = "lineheat annotate saved -p -w1
    for format in folded callgrind; do lineheat export saved --format $format --with-arguments -o -; done";

/// Wraps a script so that the machine's debuginfo is hidden, since it could name more than the file does. So is the
/// directory in which profiles are recorded for the tests, since a source that is still there changes its exported path.
fn without_system_debuginfo(script: &str) -> String {
    let hide = "for dir in /usr/lib/debug /tmp/recorded; do [ ! -d $dir ] || mount -t tmpfs none $dir; done";
    format!("export JSON; unshare --mount sh -ec '{hide}; {script}'")
}

#[test]
fn each_gives_the_json_margins_and_exports_that_it_gave() {
    for name in [
        "format-1",
        "format-1-times",
        "format-1-heap",
        "format-1-memtrace",
        "format-2",
        "format-2-calls",
        "format-2-durations",
        "format-2-events",
        "format-2-nested-caches",
        "format-2-record",
        "format-2-times",
        "format-2-wall",
    ] {
        let sandbox = Sandbox::with(&[]);
        let saved = tests_path(&format!("saved/{name}.lineheat"));
        fs::copy(&saved, sandbox.path("saved")).unwrap();
        let expected: Value =
            serde_json::from_slice(&fs::read(saved.with_extension("json")).unwrap()).unwrap();
        assert_holds(
            &sandbox
                .profile(&without_system_debuginfo("lineheat annotate saved $JSON"))
                .value,
            &expected,
        );
        assert_eq!(
            sandbox.sh(&without_system_debuginfo(OUTPUTS)).stdout,
            fs::read_to_string(saved.with_extension("txt")).unwrap(),
            "{name}"
        );

        let again = sandbox.profile(&without_system_debuginfo(
            "lineheat annotate saved --save again; lineheat annotate again $JSON",
        ));
        assert_holds(&again.value, &expected);
    }
}

#[test]
fn format_2_keeps_its_times_and_threads() {
    let sandbox = Sandbox::with(&[]);
    let saved = tests_path("saved/format-2.lineheat");
    let total = |flags: &str| {
        sandbox
            .profile(&format!(
                "lineheat annotate '{}' $JSON {flags}",
                saved.display()
            ))
            .total()
    };
    assert_eq!(
        ["", "--process helper", "--thread worker"].map(total),
        [303, 101, 100]
    );
}

#[test]
fn format_2_keeps_its_cache_totals_and_its_title_for_sharing() {
    let sandbox = Sandbox::with(&[]);
    fs::copy(
        tests_path("saved/format-2-nested-caches.lineheat"),
        sandbox.path("saved"),
    )
    .unwrap();
    sandbox
        .sh("lineheat report saved --summary --metric reads")
        .prints("Traced ")
        .prints("32M,16");
    sandbox
        .sh("touch secret; lineheat report saved --format markdown")
        .prints("`./nested …`");
}

/// Asserts that `actual` equals `expected`, but for fields that later versions have added.
fn assert_holds(actual: &Value, expected: &Value) {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                assert_holds(&actual[name], field);
            }
        }
        (Value::Array(found), Value::Array(items)) if found.len() == items.len() => {
            for (found, item) in found.iter().zip(items) {
                assert_holds(found, item);
            }
        }
        _ => assert_eq!(actual, expected),
    }
}
