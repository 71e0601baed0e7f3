//! The facts in the screen's heading: small writes, missing optimisation, cores in use, and other programs' load.

use super::{first_entry, row_with, share_of};
use crate::support::{AS_USER, Sandbox, alone};

const SPIN: &str = "volatile long sink;\nint main(void) {\n    long step = 3;\n    for (long i = 0; i < 150000000; i++) sink += i * step;\n}\n";
const UNOPTIMISED: &str = "built without optimisation";

#[test]
fn small_writes_are_counted_with_and_without_root_and_large_ones_are_not() {
    let sandbox = Sandbox::with(&[]);
    let copy = "dd if=/dev/zero of=/dev/null status=none";
    for user in ["", AS_USER] {
        sandbox
            .sh(&format!("rm -f lineheat.data; {user} lineheat record --metric kernel_ns -- {copy} bs=7 count=500000"))
            .says("It made 500,000 writes of 7 bytes on average");
    }
    sandbox
        .sh(&format!(
            "lineheat record --metric kernel_ns -- {copy} bs=64K count=50000"
        ))
        .never_says("It made");
}

#[test]
fn only_a_build_without_optimisation_is_called_one() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("spin.c", SPIN);
    sandbox.write(
        "spin.rs",
        "fn main() {\n    let step = 3;\n    for i in 0..30_000_000u64 { std::hint::black_box(i * step); }\n}\n",
    );
    sandbox.write(
        "spin.go",
        "package main\n\nvar sink int\n\nfunc main() {\n\tfor i := 0; i < 300000000; i++ {\n\t\tsink += i\n\t}\n}\n",
    );
    for (build, is_unoptimised) in [
        ("gcc -g spin.c -o p", true),
        ("gcc -g -O1 spin.c -o p", false),
        ("gcc -g -O2 -gno-record-gcc-switches spin.c -o p", false),
        ("clang-19 -g spin.c -o p", true),
        ("clang-19 -g -O1 spin.c -o p", false),
        ("rustc -g spin.rs -o p", true),
        ("rustc -g -O spin.rs -o p", false),
        (
            "GOCACHE=$PWD/.cache go build -gcflags='-N -l' -o p spin.go",
            true,
        ),
        ("GOCACHE=$PWD/.cache go build -o p spin.go", false),
    ] {
        let screen = sandbox.sh(&format!("{build}; lineheat record --metric user_ns -- ./p"));
        assert_eq!(
            screen.stderr.contains(UNOPTIMISED),
            is_unoptimised,
            "{screen}"
        );
        let again = sandbox.sh("lineheat report --summary");
        assert_eq!(
            again.stdout.contains(UNOPTIMISED),
            is_unoptimised,
            "{again}"
        );
    }
}

#[test]
fn a_serial_program_is_told_how_many_cores_it_had() {
    let _alone = alone();
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(cores > 1, "missing prerequisite: two CPUs");
    let sandbox = Sandbox::with(&[]);
    sandbox.write("spin.c", SPIN);
    let screen = sandbox.sh("gcc -g -O1 spin.c -o p; lineheat record --metric user_ns -- ./p");
    // A program that got less than half of a core was not limited by their number.
    let share_running = share_of(row_with(&screen.stderr, &["% in user code"]));
    if share_running > 55.0 {
        screen.says(&format!(" of {cores} cores"));
    } else if share_running < 40.0 {
        screen.never_says("cores");
    }
    sandbox
        .sh(&format!(
            "lineheat record --metric user_ns -- {ON_ONE_CPU} ./p"
        ))
        .never_says("cores");
}

/// Runs a command on the last CPU that the test may use.
const ON_ONE_CPU: &str = "taskset -c $(taskset -cp $$ | grep -oE '[0-9]+$')";

#[test]
fn other_programs_load_is_in_the_heading_and_in_no_entry_or_verdict() {
    let _alone = alone();
    let sandbox = Sandbox::with(&[]);
    sandbox.write("spin.c", SPIN);
    sandbox.sh("gcc -g -O1 spin.c -o p; sed s/150000000/60000000/ spin.c > fast.c; gcc -g -O1 fast.c -o fast");
    for user in ["env", AS_USER] {
        let record = format!("{user} lineheat record");
        sandbox.sh(&format!(
            "rm -f quiet busy; {record} --save quiet -- {ON_ONE_CPU} ./p"
        ));
        let _load = [1, 2, 3, 4]
            .map(|_| sandbox.start(&format!("{ON_ONE_CPU} sh -c 'while :; do :; done'")));
        let screen = sandbox.sh(&format!("{record} --save busy -- {ON_ONE_CPU} ./fast"));
        screen
            .says("of CPU time")
            .says("Other programs made it wait for a CPU");
        assert!(first_entry(&screen).contains("fast.c:4"), "{screen}");
        // The faster program took longer under load.
        row_with(
            &sandbox.sh("lineheat diff quiet busy").stdout,
            &["_ns ", "s (-"],
        );
    }
}
