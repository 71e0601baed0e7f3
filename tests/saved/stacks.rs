//! `-g`.

use super::callers;
use crate::support::{AS_USER, Json, Sandbox, assert_share, tests_path};

/// The percentage of hits in user code that have the marked line on their stack.
fn total_on(sandbox: &Sandbox, json: &Json, marker: &str) -> f64 {
    let (line, metric) = (sandbox.line_of("callers.c", marker), json.value["metrics"][0]["name"].as_str().unwrap());
    let rows = json.rows().filter(|row| row["line"] == line && row["file"].to_string().contains("callers.c"));
    100.0 * rows.map(|row| row["totals"][metric].as_f64().unwrap()).sum::<f64>() / json.sum(metric, |_| true) as f64
}

fn cut(json: &Json, reason: &str) -> f64 {
    100.0 * json.value["metrics"][0]["cut_stacks"][reason].as_f64().unwrap() / json.total() as f64
}

#[test]
fn a_leaf_is_split_between_its_callers_with_or_without_root() {
    for user in ["", AS_USER] {
        let sandbox = callers();
        let json =
            sandbox.profile(&format!("{user} lineheat $JSON -g --stack-size 4 -e 'timer.hz(3999)' -- ./callers split"));
        assert_share(&json, total_on(&sandbox, &json, "three quarters"), 70..=80);
        assert_share(&json, total_on(&sandbox, &json, "one quarter"), 20..=30);
        assert_share(&json, json.share_in("function", "leaf"), 95..=100);
    }
}

#[test]
fn stacks_pass_through_recursion_signals_and_threads() {
    let sandbox = callers();
    sandbox.sh(
        "gcc -g -O2 -static callers.c -o static -pthread; clang-19 -w -g -O2 -fuse-ld=lld callers.c -o lld -pthread",
    );
    for program in ["callers", "static", "lld"] {
        for (way, marker) in [("recursion", "recursive line"), ("signal", "raising line"), ("thread", "in a thread")] {
            let json = sandbox.profile(&format!("lineheat $JSON -g -- ./{program} {way}"));
            assert_share(&json, total_on(&sandbox, &json, marker), 90..=100);
            assert_share(&json, cut(&json, "copy_size") + cut(&json, "unwind"), 0..=1);
        }
    }
}

#[test]
fn a_stack_deeper_than_its_copy_is_marked() {
    let sandbox = callers();
    let json = sandbox.profile("lineheat $JSON -g -- ./callers deep");
    assert_share(&json, cut(&json, "copy_size"), 85..=100);
    json.outcome.says("raise --stack-size");
    let json = sandbox.profile("lineheat $JSON -g --stack-size 63 -- ./callers deep");
    assert_share(&json, cut(&json, "copy_size"), 0..=0);
}

#[test]
fn focus_climbs_out_of_memcpy() {
    let sandbox = callers();
    let json = sandbox.profile("lineheat $JSON -g --save saved -- ./callers memcpy");
    assert_share(&json, json.share_in("module", "libc.so.6"), 80..=100);
    let json = sandbox.profile("lineheat annotate saved $JSON --focus .");
    assert_share(&json, json.share_on("callers.c", sandbox.line_of("callers.c", "copying line")), 80..=100);
    sandbox.sh("lineheat annotate saved -p -w0 --total").prints("copy();");
}

#[test]
fn stacks_of_rust_go_and_python_reach_their_entry() {
    let sandbox = Sandbox::with(&["tally.rs", "spin.go"]);
    sandbox.sh("rustc -O tally.rs; GOCACHE=$PWD/go-cache GOPATH=$PWD/go go build spin.go");
    let python = format!("/usr/bin/python3.11 '{}' 1", tests_path("../xtask/programs/mixed.py").display());
    for (command, entry) in [("./tally", "_start"), ("./spin", "runtime.goexit"), (&python, "_start")] {
        let json = sandbox.profile(&format!("lineheat $JSON -g --stack-size 63 --save saved -- {command}"));
        let folded = sandbox.sh("lineheat export saved --format folded -o -").stdout;
        let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        let whole = 100.0 * folded.lines().filter(|line| line.starts_with(entry)).map(count).sum::<f64>()
            / folded.lines().map(count).sum::<f64>();
        println!("{command}: {whole:.2}% reach {entry}, {:.2}% are cut by the copy size", cut(&json, "copy_size"));
        assert_share(&json, whole, 90..=100);
    }
}
