//! The lines of sampled addresses, against llvm-symbolizer's.

use crate::support::{Json, Sandbox, tests_path};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Asserts that each sampled address of `module` to which llvm-symbolizer gives a line has that line in `json`.
pub fn assert_agreement(sandbox: &Sandbox, json: &Json, module: &str) {
    let is_in_module = |row: &&Value| row["module"].as_str().unwrap().ends_with(module);
    let rows: Vec<&Value> = json.rows().filter(is_in_module).collect();
    assert!(
        rows.iter().any(|row| !row["line"].is_null()),
        "missing prerequisite: debuginfo for {module}"
    );

    let mut addresses = String::new();
    let mut row_of_address = Vec::new();
    for &row in &rows {
        for address in row["addresses"].as_array().unwrap() {
            addresses += &format!("{}\n", address.as_str().unwrap());
            row_of_address.push(row);
        }
    }
    sandbox.write("addresses", addresses);
    let answers = sandbox.sh(&format!(
        "llvm-symbolizer-19 --output-style=JSON -e {} < addresses",
        rows[0]["module"]
    ));

    let mut compared = 0;
    let mut differences = Vec::new();
    for (ours, answer) in row_of_address.into_iter().zip(answers.stdout.lines()) {
        let answer: Value = serde_json::from_str(answer).unwrap();
        let theirs = &answer["Symbol"][0];
        if theirs["Line"] == 0 {
            continue;
        }
        compared += 1;
        // LLVM joins a relative compilation directory to itself, so only the ends of the paths are compared.
        let is_same_file = normalized(&theirs["FileName"]).ends_with(normalized(&ours["file"]));
        if theirs["Line"] != ours["line"] || !is_same_file {
            differences.push(format!(
                "{}:{} against {answer}",
                ours["file"], ours["line"]
            ));
        }
    }
    assert!(
        compared > 50,
        "only {compared} addresses of {module} were compared"
    );
    assert!(
        differences.len() * 1000 <= compared,
        "{compared} compared: {differences:#?}"
    );
}

/// Returns a path without its `.` and `..` components.
fn normalized(path: &Value) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in Path::new(path.as_str().unwrap_or_default()) {
        let has_climbed = component == ".." && normalized.pop();
        if component != "." && !has_climbed {
            normalized.push(component);
        }
    }
    normalized
}

#[test]
fn lines_agree_with_llvm_on_python_libc_and_lineheat() {
    let sandbox = Sandbox::with(&[]);
    let workload = tests_path("../xtask/programs/mixed.py");
    let json = sandbox.profile(&format!(
        "lineheat $JSON -g --save saved -e 'timer.hz(4999)' -- /usr/bin/python3.11 '{}' 2",
        workload.display()
    ));
    assert_agreement(&sandbox, &json, "python3.11");
    assert_agreement(&sandbox, &json, "libc.so.6");
    let json = sandbox.profile("lineheat $JSON -e 'timer.hz(9999)' -c 'for n in 1 2 3; do lineheat annotate saved -p --color always; done > log'");
    assert_agreement(&sandbox, &json, "bin/lineheat");
}
