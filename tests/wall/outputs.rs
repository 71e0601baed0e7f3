//! Wall time reaches every output, and a plain run says when it is wanted.

use super::{assert_near, on, row, total, waits};
use crate::support::{AS_USER, alone};

#[test]
fn the_margin_the_report_and_the_exports_agree() {
    let sandbox = waits();
    let json = sandbox
        .profile("lineheat $JSON --wall --focus . -p -w0 --summary --save saved -- ./waits crowd");
    let slept = &row(&sandbox, &json, "sleeping line")["values"]["critical_ns"];
    json.outcome
        .prints(&format!("{slept}         usleep(50000)"))
        .prints("Elapsed: ")
        .prints("What the end depended on");
    assert_eq!(
        sandbox
            .profile("lineheat annotate saved $JSON --focus .")
            .value,
        json.value
    );
    sandbox
        .sh("lineheat report saved --focus .")
        .prints("Ranked by critical_ns")
        .prints("asleep");

    let export =
        |format: &str| format!("lineheat export saved --no-focus --format {format} -o out");
    let folded = sandbox
        .sh(&format!(
            "{}; grep 'phases;.*;vfs_read' out",
            export("folded")
        ))
        .stdout;
    let read: f64 = folded
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    assert_near(
        &json,
        read / super::MILLISECOND,
        on(&sandbox, &json, "reading line", "kernel_ns"),
        25.0,
    );
    sandbox
        .sh(&format!(
            "{}; HOME=$PWD go tool pprof -sample_index=wall_ns -tags out 2>&1",
            export("pprof")
        ))
        .prints("futex");
    sandbox
        .sh(&format!("{}; callgrind_annotate out", export("callgrind")))
        .prints("blocked_ns");
}

#[test]
fn a_part_of_a_run_has_its_part_of_a_long_wait() {
    let sandbox = waits();
    let _alone = alone();
    let json = sandbox.profile(
        "lineheat --wall --save saved -- ./waits mutex
         lineheat annotate saved $JSON --focus . --from 0.3 --to 0.5",
    );
    let holding = on(&sandbox, &json, "holding line", "critical_ns");
    assert_near(&json, holding, 200.0, 10.0);
    assert_near(&json, total(&json, "wall_ns"), 400.0, 10.0);
}

#[test]
fn an_added_sleep_is_a_regression() {
    let sandbox = waits();
    let _alone = alone();
    for user in ["", AS_USER] {
        sandbox.sh(&format!(
            "rm -rf new before after profile-*; mkdir new
             sed 's|^ *double slept = now();|        usleep(200000); /* added */\\n&|' waits.c > new/waits.c
             gcc -g -O2 new/waits.c -o new/waits -pthread
             {user} lineheat --wall --save before -- ./waits; {user} lineheat --wall --save after -- new/waits"
        ));
        let outcome =
            sandbox.run("lineheat diff before after --focus . --fail-above 30 --json out.json");
        assert_eq!(outcome.prints("/* added */").status, 3, "{outcome}");
        let diff: serde_json::Value = serde_json::from_str(&sandbox.read("out.json")).unwrap();
        assert_eq!(
            diff["lines"][0]["line_after"],
            sandbox.line_of("new/waits.c", "added"),
            "{diff}"
        );
    }
}

#[test]
fn a_plain_run_names_the_flag_when_much_of_the_time_is_unseen() {
    let sandbox = waits();
    let outcome = sandbox.sh("lineheat --summary -- ./waits");
    outcome
        .prints("known userspace hits.")
        .prints("Elapsed: ")
        .says("% in the kernel and ");
    assert_eq!(outcome.stderr.matches("--wall").count(), 1, "{outcome}");
    assert!(
        !sandbox
            .sh("lineheat --wall -- ./waits")
            .stderr
            .contains("--wall")
    );
}
