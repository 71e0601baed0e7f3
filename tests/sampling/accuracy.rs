//! Counts against the kernel's accounting, and lines against llvm-symbolizer's.

use super::tricks;
use crate::support::{Json, Sandbox, tests_path};
use std::{fs, path::Path};

/// A busy host steals time that the timer sees and `getrusage` does not.
const MARGIN: f64 = 0.2;

#[test]
fn hits_agree_with_cpu_time() {
    let sandbox = tricks();
    for trick in ["long", "threads", "processes"] {
        let json = sandbox.profile(&format!("lineheat $JSON -- ./tricks {trick} 2> log"));
        let used = json
            .outcome
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("cpu "))
            .unwrap()
            .parse::<f64>()
            .unwrap();
        let ratio = json.total() as f64 / (used * 0.999);
        println!(
            "{trick}: {} hits in {used} ms, {ratio:.3}; {} unknown",
            json.total(),
            json.unattributed("unknown")
        );
        assert!(
            (ratio - 1.0).abs() < MARGIN && json.unattributed("unknown") * 100 < json.total(),
            "{trick}: {json}"
        );
    }
}

/// Each hit address of `module` to which llvm-symbolizer gives a line has that line here.
pub fn assert_agreement(sandbox: &Sandbox, json: &Json, module: &str) {
    let rows: Vec<_> = json
        .rows()
        .filter(|row| row["module"].as_str().unwrap().ends_with(module))
        .collect();
    assert!(
        rows.iter().any(|row| !row["line"].is_null()),
        "missing prerequisite: debuginfo for {module}"
    );
    let addresses = rows.iter().flat_map(|row| {
        row["addresses"]
            .as_array()
            .unwrap()
            .iter()
            .map(move |at| (at.as_str().unwrap(), row))
    });
    let addresses: Vec<_> = addresses.collect();
    fs::write(
        sandbox.path("addresses"),
        addresses
            .iter()
            .map(|(at, _)| format!("{at}\n"))
            .collect::<String>(),
    )
    .unwrap();
    let answers = sandbox
        .sh(&format!(
            "llvm-symbolizer-19 --output-style=JSON -e {} < addresses",
            rows[0]["module"]
        ))
        .stdout;
    let mut compared = 0;
    let mut differences = Vec::new();
    for ((address, row), answer) in addresses.iter().zip(answers.lines()) {
        let theirs = &serde_json::from_str::<serde_json::Value>(answer).unwrap()["Symbol"][0];
        if theirs["Line"] != 0 {
            compared += 1;
            let file = |path: &serde_json::Value| folded(path.as_str().unwrap_or_default());
            // LLVM joins a relative compilation directory to itself.
            if theirs["Line"] != row["line"]
                || !file(&theirs["FileName"]).ends_with(file(&row["file"]))
            {
                differences.push(format!(
                    "{address}: {}:{} against {theirs}",
                    row["file"], row["line"]
                ));
            }
        }
    }
    println!(
        "{module}: {} of {compared} addresses differ {differences:#?}",
        differences.len()
    );
    assert!(
        compared > 50 && differences.len() * 1000 <= compared,
        "{compared} compared: {differences:#?}"
    );
}

fn folded(path: &str) -> std::path::PathBuf {
    let mut folded = std::path::PathBuf::new();
    for part in Path::new(path).iter().filter(|&part| part != ".") {
        if part != ".." || !folded.pop() {
            folded.push(part);
        }
    }
    folded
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
