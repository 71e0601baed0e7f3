//! `record`'s screen, and the files that it leaves.

use super::{assert_fits, copies, first_line, on_terminal, slow_line};
use crate::{
    sampling::plain,
    support::{AHEAD, AS_USER, Outcome, Sandbox},
};

fn assert_answers(program: &str, build: &str, words: &[&str]) -> (Sandbox, Outcome) {
    let sandbox = Sandbox::built(program, build);
    let screen = sandbox.sh(&format!(
        "COLUMNS=100 {AHEAD} lineheat record -c './p > /dev/null'"
    ));
    assert_eq!(
        first_line(&screen).1,
        slow_line(&sandbox, program),
        "{screen}"
    );
    // Other notes depend on the machine's speed and load.
    let notes = screen
        .stderr
        .split_once("lineheat: ")
        .map_or("", |(_, notes)| notes);
    assert!(
        !["warning", "debuginfo", "source", "yours"]
            .iter()
            .any(|word| notes.contains(word)),
        "{screen}"
    );
    for words in words {
        screen.says(words);
    }
    assert_fits(&screen.stderr, (100, 40));
    assert_eq!(screen.stdout, "");
    (sandbox, screen)
}

#[test]
fn a_sort_is_on_the_line_that_calls_it() {
    assert_answers(
        "sorting.cpp",
        "g++ -g -O2 sorting.cpp -o p",
        &[
            "↳ in std::sort",
            "% in user code",
            "More: lineheat annotate",
        ],
    );
}

#[test]
fn copies_are_on_the_line_that_passes_by_value() {
    assert_answers(
        "copies.cpp",
        "g++ -g -O1 copies.cpp -o p",
        &["in nlohmann::basic_json::basic_json"],
    );
}

#[test]
fn small_writes_are_on_the_line_that_makes_them() {
    assert_answers(
        "unbuffered.rs",
        "rustc -g -O unbuffered.rs -o p",
        &["write_fmt", "in the kernel for write"],
    );
}

#[test]
fn gos_library_is_not_the_users() {
    assert_answers(
        "sorting.go",
        "GOCACHE=$PWD/.cache go build -o p sorting.go",
        &["↳ in sort.Strings"],
    );
}

#[test]
fn a_library_without_debuginfo_needs_none() {
    assert_answers(
        "inserts.c",
        "gcc -g -O2 inserts.c -o p -lsqlite3",
        &["↳ in sqlite3_step"],
    );
}

#[test]
fn a_lock_is_shown_with_its_holder() {
    let words = ["threads waited for a lock", "in std::mutex::lock"];
    let (sandbox, screen) = assert_answers(
        "contended.cpp",
        "g++ -g -O2 contended.cpp -o p -pthread",
        &words,
    );
    let [waits, releases] =
        ["// waits", "// releases"].map(|mark| sandbox.line_of("contended.cpp", mark));
    screen
        .says(&format!("contended.cpp:{waits} in work"))
        .says(&format!("held until contended.cpp:{releases}"));
}

#[test]
fn an_ordinary_user_gets_the_answer_and_hears_of_rights_only_where_they_matter() {
    let sandbox = copies();
    let screen = sandbox.sh(&format!("{AHEAD} {AS_USER} lineheat record -- ./p"));
    assert_eq!(
        first_line(&screen).1,
        slow_line(&sandbox, "copies.cpp"),
        "{screen}"
    );
    assert!(
        !screen.stderr.contains("for BPF") || screen.stderr.contains("no known"),
        "{screen}"
    );
    let screen = sandbox.sh(&format!(
        "{AS_USER} lineheat record -- dd if=/dev/zero of=/dev/null bs=1M count=9000 status=none"
    ));
    screen
        .says("the kernel, on no known line")
        .says("plain perf events are used");
}

#[test]
fn a_crowded_answer_fits_a_narrow_terminal() {
    let sandbox = Sandbox::with(&[]);
    let script = r#"for n in $(seq 12); do echo "void f$n(void) { for (volatile long i = 0; i < 20000000; i++); } // $(seq -s' ' 60)"
        echo; done > wide.c; echo "int main() { $(seq -f 'f%g();' 12) }" >> wide.c; gcc -g wide.c -o p; touch wide.c"#;
    sandbox.sh(script);
    for columns in [100, 50, 24] {
        let skips = Vec::from_iter((0..9).map(|n| format!("--source-dir nowhere{n}"))).join(" ");
        let screen = on_terminal(
            &sandbox,
            (columns, 50),
            &format!("lineheat record {skips} -- ./p {}", "long ".repeat(40)),
        );
        assert_fits(&screen.prints("more").stdout, (columns, 40));
    }
}

#[test]
fn the_last_two_profiles_are_kept_and_are_the_readers_default() {
    let sandbox = plain();
    sandbox
        .run("lineheat diff")
        .refuses(1, "there is no lineheat.data here; run `lineheat record");
    for reader in ["annotate", "report", "view", "export --format folded -o -"] {
        sandbox
            .run(&format!("lineheat {reader}"))
            .refuses(1, "there is no lineheat.data here");
    }
    sandbox.sh(&format!(
        "{AHEAD} lineheat record -- ./p 100; cp lineheat.data first"
    ));
    sandbox.run("lineheat diff").refuses(
        1,
        "can be compared with lineheat.data; record a second time",
    );
    sandbox.sh("lineheat record -- ./p 400; cmp first lineheat.data.old; test -z \"$(find -name 'profile-*')\"");
    let diff = sandbox.run("lineheat diff --fail-above 10");
    assert_eq!(
        diff.prints("only sampling noise is known")
            .says("may be chance")
            .status,
        3,
        "{diff}"
    );
    sandbox
        .sh("lineheat report; lineheat view; test -s lineheat.data.html")
        .prints("./p 400");
    let elsewhere = sandbox
        .sh("lineheat record --save other -o out -- ./p 100; cmp first lineheat.data.old; ls out");
    elsewhere
        .says("More: lineheat annotate other -p")
        .prints("profile-");
}

#[test]
fn runs_are_repeated_alike() {
    let sandbox = plain();
    let command = "-c './p 50; cat >> inputs; ulimit -Sn >> limits'";
    let json = sandbox.profile(&format!(
        "echo x > in; ulimit -Sn 500; lineheat record --repeat 3 $JSON {command} < in"
    ));
    json.outcome.says("(mean of 3 runs, ");
    assert_eq!(json.value["runs"].as_array().unwrap().len(), 3);
    assert_eq!(
        [sandbox.read("inputs"), sandbox.read("limits")],
        ["x\n".repeat(3), "500\n".repeat(3)]
    );
    sandbox
        .run("lineheat record --repeat 2 -T 1 -- ./p")
        .refuses(2, "--repeat needs a command that runs to its end");
}

#[test]
fn a_run_that_fails_among_several_leaves_the_good_ones_in_the_profile() {
    let sandbox = plain();
    let outcome = sandbox.run(
        "lineheat record --repeat 4 -c './p 20; echo >> runs; test $(wc -l < runs) != 3 || exit 7'",
    );
    assert_eq!(
        outcome
            .says("exited with 7 in run 3 of 4")
            .says("(mean of 2 runs")
            .status,
        7
    );
    let runs = sandbox.profile("lineheat annotate -p $JSON").value["runs"].clone();
    assert_eq!(
        Vec::from_iter(runs.as_array().unwrap().iter().map(|run| &run["status"])),
        [0, 0]
    );
    assert_eq!(
        sandbox
            .run("lineheat record -c './p 20; exit 4'")
            .says("failed with status 4 after")
            .status,
        4
    );
}

#[test]
fn a_running_process_is_recorded_until_the_timeout() {
    let sandbox = plain();
    let target = sandbox.start("./p 20000");
    let screen = sandbox.sh(&format!("lineheat record -x {} -T 0.5", target.pid()));
    assert!(
        first_line(screen.says("was recorded for"))
            .1
            .starts_with("a.c:"),
        "{screen}"
    );
}

#[test]
fn a_wait_for_a_cpu_is_not_blamed_on_its_line() {
    let sandbox = plain();
    let _rivals = [(); 4].map(|()| sandbox.start("taskset -c 0 ./p 20000"));
    let screen = sandbox.sh("lineheat record -- taskset -c 0 ./p 200");
    screen
        .says("% waiting for a CPU")
        .says("the first entry mostly waited for a CPU");
}
