//! `record`'s screen, and the files that it leaves.

use super::{Size, assert_fits, copies, first_line, on_terminal, slow_line};
use crate::{
    sampling::plain,
    support::{AS_USER, Outcome, Sandbox},
};

/// Ranks by CPU time. In a program with several busy lines, waits for a CPU could change the order by wall time.
const BY_CPU_TIME: &str = "--metric user_ns";

/// Records `./p`, and asserts that the screen fits, starts with the line marked `// slow`, and has no complaint.
#[track_caller]
fn screen_of(sandbox: &Sandbox, source: &str, flags: &str) -> Outcome {
    let screen = sandbox.sh(&format!(
        "COLUMNS=100 lineheat record {flags} -c './p > /dev/null'"
    ));
    assert_eq!(first_line(&screen), slow_line(sandbox, source), "{screen}");
    if let Some((_, notes)) = screen.stderr.split_once("lineheat: ") {
        for complaint in ["warning", "debuginfo", "source", "yours"] {
            assert!(!notes.contains(complaint), "{screen}");
        }
    }
    assert_fits(
        &screen.stderr,
        Size {
            columns: 100,
            rows: 40,
        },
    );
    assert_eq!(screen.stdout, "");
    screen
}

#[test]
fn a_sort_is_on_the_line_that_calls_it() {
    let sandbox = Sandbox::built("sorting.cpp", "g++ -g -O2 sorting.cpp -o p");
    screen_of(&sandbox, "sorting.cpp", BY_CPU_TIME)
        .says("↳ in std::sort")
        .says("% in user code")
        .says("More: lineheat annotate");
}

#[test]
fn copies_are_on_the_line_that_passes_by_value() {
    let sandbox = copies();
    screen_of(&sandbox, "copies.cpp", "").says("in nlohmann::basic_json::basic_json");
}

#[test]
fn small_writes_are_on_the_line_that_makes_them() {
    let sandbox = Sandbox::built("unbuffered.rs", "rustc -g -O unbuffered.rs -o p");
    screen_of(&sandbox, "unbuffered.rs", "")
        .says("write_fmt")
        .says("in the kernel for write");
}

#[test]
fn gos_library_is_not_the_users() {
    let sandbox = Sandbox::built("sorting.go", "GOCACHE=$PWD/.cache go build -o p sorting.go");
    screen_of(&sandbox, "sorting.go", BY_CPU_TIME).says("↳ in sort.Strings");
}

#[test]
fn a_library_without_debuginfo_needs_none() {
    let sandbox = Sandbox::built("inserts.c", "gcc -g -O2 inserts.c -o p -lsqlite3");
    screen_of(&sandbox, "inserts.c", "").says("↳ in sqlite3_step");
}

#[test]
fn a_lock_is_shown_with_its_holder() {
    let sandbox = Sandbox::built("contended.cpp", "g++ -g -O2 contended.cpp -o p -pthread");
    let waits = sandbox.line_of("contended.cpp", "// waits");
    let releases = sandbox.line_of("contended.cpp", "// releases");
    screen_of(&sandbox, "contended.cpp", "")
        .says("threads waited for a lock")
        .says("in std::mutex::lock")
        .says(&format!("contended.cpp:{waits} in work"))
        .says(&format!("held until contended.cpp:{releases}"));
}

#[test]
fn an_ordinary_user_gets_the_answer_and_hears_of_privileges_only_where_they_matter() {
    let sandbox = copies();
    let screen = sandbox.sh(&format!("{AS_USER} lineheat record -- ./p"));
    assert_eq!(
        first_line(&screen),
        slow_line(&sandbox, "copies.cpp"),
        "{screen}"
    );
    if !screen.stderr.contains("no known") {
        screen.never_says("plain perf events are used");
    }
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
        // Each missing directory adds a note to the screen.
        let flags: String = (0..9)
            .map(|number| format!("--source-dir nowhere{number} "))
            .collect();
        let screen = on_terminal(
            &sandbox,
            Size { columns, rows: 50 },
            &format!("lineheat record {flags} -- ./p {}", "long ".repeat(40)),
        );
        assert_fits(&screen.prints("more").stdout, Size { columns, rows: 40 });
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
    sandbox.sh("lineheat record -- ./p 100; cp lineheat.data first");
    sandbox.run("lineheat diff").refuses(
        1,
        "can be compared with lineheat.data; record a second time",
    );
    sandbox.sh("lineheat record -- ./p 400; cmp first lineheat.data.old; test -z \"$(find -name 'profile-*')\"");
    let diff = sandbox.run("lineheat diff --metric user_ns --fail-above 10");
    diff.prints("only sampling noise is known")
        .says("may be chance")
        .exits_with(3);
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
    assert_eq!(sandbox.read("inputs"), "x\n".repeat(3));
    assert_eq!(sandbox.read("limits"), "500\n".repeat(3));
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
    outcome
        .says("exited with 7 in run 3 of 4")
        .says("(mean of 2 runs")
        .exits_with(7);
    let json = sandbox.profile("lineheat annotate -p $JSON");
    let runs = json.value["runs"].as_array().unwrap();
    let statuses: Vec<_> = runs.iter().map(|run| &run["status"]).collect();
    assert_eq!(statuses, [0, 0]);
    sandbox
        .run("lineheat record -c './p 20; exit 4'")
        .says("failed with status 4 after")
        .exits_with(4);
}

#[test]
fn a_running_process_is_recorded_until_the_timeout() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    let screen = sandbox.sh(&format!("lineheat record -x {} -T 0.5", target.pid()));
    screen.says("was recorded for");
    assert!(first_line(&screen).starts_with("a.c:"), "{screen}");
}
