//! Commands that are made of processes, and the work that other threads and processes do on a line's behalf.

use super::{first_entry, row_with, share_of};
use crate::support::{Sandbox, alone};

#[test]
fn a_build_shows_its_steps_and_lists_them_in_order() {
    let sandbox = Sandbox::with(&[]);
    let function = |n| {
        format!("int g{n}(int x) {{ for (int i = 0; i < x; i++) x ^= x * {n} + i; return x; }}\n")
    };
    sandbox.write("small.c", function(0));
    sandbox.write("tables.c", String::from_iter((0..400).map(function)));
    sandbox.write(
        "Makefile",
        "all: small.o tables.o\n%.o: %.c\n\t@gcc -O2 -c $<\n",
    );
    let screen = sandbox.sh("lineheat record --metric user_ns -- make");
    assert!(first_entry(&screen).ends_with("  cc1 tables.c"), "{screen}");
    screen
        .never_says("malloc")
        .says("More: lineheat report --by process");

    let document = sandbox
        .sh("lineheat report --by process --format json")
        .stdout_json();
    let rows = document["rows"].as_array().unwrap();
    let names = Vec::from_iter(rows.iter().map(|row| row["process"].as_str().unwrap()));
    assert_eq!(names, ["make", "gcc", "cc1", "as", "gcc", "cc1", "as"]);
    assert!(rows[5]["percent"].as_f64().unwrap() > 50.0, "{document}");
    row_with(
        &sandbox.sh("lineheat report --by process").stdout,
        &["cc1 tables.c", "-O2"],
    );
    sandbox
        .sh("lineheat report --by process --format markdown")
        .never_prints("-O2");
}

#[test]
fn a_script_of_the_users_programs_has_lines_and_steps() {
    let sandbox = Sandbox::built("reloads.c", "gcc -g -O1 reloads.c -o p");
    let screen = sandbox.sh("lineheat record --metric user_ns -c './p first; ./p second'");
    assert!(first_entry(&screen).contains("reloads.c:"), "{screen}");
    let (_, steps) = screen.stderr.split_once("\nSteps\n").expect(&screen.stderr);
    row_with(steps, &["%", "p first"]);
    row_with(steps, &["%", "p second"]);
}

#[test]
fn a_librarys_thread_and_a_child_process_work_for_the_lines_that_wait_for_them() {
    let _alone = alone();
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("mkdir third_party");
    sandbox.write(
        "third_party/pool.c",
        "#include <pthread.h>\nstatic volatile long sink;\n\
         static void *work(void *unused) { for (long i = 0; i < 400000000; i++) sink += i; return 0; }\n\
         void in_parallel(void) { pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0); }\n",
    );
    sandbox.write(
        "main.c",
        "#include <stdlib.h>\nvoid in_parallel(void);\nint main(void) {\n    in_parallel();\n    return system(\"sleep 0.4\") != 0;\n}\n",
    );
    let screen =
        sandbox.sh("gcc -g -O1 main.c third_party/pool.c -o p -pthread; lineheat record -- ./p");
    screen
        .says("in another thread")
        .says("in the child process sleep 0.4");
    for output in [screen.stderr, sandbox.sh("lineheat report").stdout] {
        let on_lines = ["main.c:4 ", "main.c:5 "].map(|line| share_of(row_with(&output, &[line])));
        assert!(on_lines[0] + on_lines[1] > 90.0, "{output}");
    }
}
