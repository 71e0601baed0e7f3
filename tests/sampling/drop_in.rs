//! Command lines as stap-profile-annotate takes them.

use super::{assert_baseline, plain};

#[test]
fn the_old_spellings_are_accepted() {
    let sandbox = plain();
    for arguments in [
        "-T 0 -x 0 -c ./p",
        "--t 50 --pr --co 1 --cm ./p",
        "-p -p -w 1 -w 2 -T 0.001 -T 50 -c false -c ./p",
        "-e timer.profile -e timer.profile -- ./p",
        "--ev 'timer.jiffies(1).randomize(1)' -- ./p 600",
        "-e 'perf.sw.cpu_clock.process(\"./p\")' -- ./p",
        "-e 'perf.type(99).config(1) ?, timer.ms(1)!, nonsense' -- ./p",
        "-e cpu-clock:u -- ./p",
    ] {
        let json = sandbox.profile(&format!("lineheat $JSON {arguments}"));
        assert_baseline(&sandbox, &json);
        assert_eq!(json.value["metrics"].as_array().unwrap().len(), 1, "{json}");
    }
    sandbox
        .run("lineheat -e 'process(\"./p\").function(\"step\")' -- ./p")
        .refuses(2, "lineheat times -f step");
}

#[test]
fn under_the_old_name_no_target_is_the_whole_system() {
    let sandbox = plain();
    sandbox.sh("ln -s lineheat bin/stap-profile-annotate");
    let inside = |command: &str| {
        format!("unshare -pf --mount-proc bash -c \"./p 1000000 & {command} -T 1 $JSON\"")
    };
    // The whole system includes lineheat, whose share depends on how much of a CPU the program gets.
    let json = sandbox.profile(&inside("stap-profile-annotate"));
    let hot_line = sandbox.line_of("a.c", "hot line");
    assert_ne!(json.sum_on("timer.profile", "a.c", hot_line), 0, "{json}");
    assert_baseline(
        &sandbox,
        &sandbox.profile(&inside(
            r#"lineheat -e 'perf.sw.cpu_clock.process(\"./p\")'"#,
        )),
    );
    sandbox
        .run("lineheat -T 1")
        .refuses(2, "nothing to profile");
}
