//! Wall times: those that `times` measures with probes, and those that `compare` judges.

use crate::{
    sampling::plain,
    support::{AS_USER, alone, number},
    times::{MILLISECOND, Timed, built, calls},
};

#[test]
fn compare_finds_an_added_sleep() {
    let sandbox = plain();
    let _alone = alone();
    for user in ["", AS_USER] {
        let commands = "'./p 10' './p 10; sleep 0.3'";
        let outcome = sandbox.run(&format!(
            "{user} lineheat compare --format json --fail-above 10 {commands}"
        ));
        outcome.says("grew by").exits_with(3);
        assert!(
            number(&outcome.stdout_json()["runs"]["after"]) >= 5,
            "{outcome}"
        );
    }
}

#[test]
fn a_short_line_gets_none_of_its_neighbours_time() {
    let sandboxes = ["gcc -O0", "gcc -O2", "clang-19 -O2"].map(calls);
    let _alone = alone();
    for sandbox in &sandboxes {
        let timed = Timed::run(sandbox, "calls.c", "-f nap -- ./p nap");
        assert_eq!(
            timed.row("before the nap")["below_resolution"],
            true,
            "{timed}"
        );
        assert!(
            timed.average("after the naps") < timed.average("one nap") / 4,
            "{timed}"
        );
    }
}

/// Returns the percentage that starts the row of `table` that contains `marker`.
fn percentage_of(table: &str, marker: &str) -> f64 {
    let row = table.lines().find(|row| row.contains(marker)).unwrap();
    let (percentage, _) = row.split_once('%').unwrap();
    percentage.trim().parse().unwrap()
}

#[test]
fn a_rare_long_run_is_in_the_99th_percentile_and_not_in_the_median() {
    let source = "int usleep(unsigned);
        __attribute__((noinline)) void step(int n) {
            usleep(n % 50 ? 1000 : 80000); // uneven
            usleep(1000), usleep(1000); // twice
            if (n < 0) usleep(1);
        }
        int main() { for (int n = 0; n < 200; n++) step(n); }";
    let sandbox = built("p.c", source, "gcc -g p.c -o p");
    let _alone = alone();
    let timed = Timed::run(&sandbox, "p.c", "-f step --save saved -- ./p");
    let screen = &timed.json.outcome.says("median").says("p99").stderr;

    let uneven = timed.average("uneven") as f64;
    let twice = timed.average("twice") as f64;
    let expected = 100.0 * uneven / (uneven + twice);
    let (ranking, listing) = screen.split_once(" maximum\n").unwrap();
    for (table, marker) in [(ranking, "p.c:3 "), (listing, "// uneven")] {
        assert!(
            (percentage_of(table, marker) - expected).abs() < 2.0,
            "{screen}"
        );
    }

    let saved = Timed::of(
        &sandbox,
        "p.c",
        sandbox.profile("lineheat annotate saved $JSON"),
    );
    let whole_calls = &saved.json.value["functions"][0];
    for figures in [saved.row("uneven"), whole_calls] {
        let median = number(&figures["median_ns"]);
        assert!(
            (MILLISECOND * 9 / 10..20 * MILLISECOND).contains(&median),
            "{saved}"
        );
        assert!(number(&figures["p99_ns"]) > 70 * MILLISECOND, "{saved}");
    }
    assert!(saved.row("uneven")["in_pieces"].is_null(), "{saved}");
    // The figures of a line with two calls cover both calls, or else are marked as lower bounds.
    let twice = saved.row("twice");
    let covers_both = number(&twice["median_ns"]) > MILLISECOND * 18 / 10;
    assert!(covers_both || twice["in_pieces"] == true, "{saved}");
}

/// The budget is a share of wall time, which a target that waits for a CPU does not reach.
#[test]
fn probes_that_are_over_their_budget_are_taken_off_an_attached_process() {
    let source = r#"void *malloc(unsigned long), free(void *); int puts(const char *), fflush(void *);
        void churn(void) { free(malloc(8)); }
        int main() { puts("ready"); fflush(0); for (;;) churn(); }"#;
    let sandbox = built("busy.c", source, "gcc -g -w -static busy.c -o p");
    let _alone = alone();
    let target = sandbox.start("./p").once_it_prints("ready");
    for (command, percent) in [("times -f churn", 10), ("heap --max-overhead 5", 5)] {
        let json = sandbox.profile(&format!("lineheat {command} $JSON -x {}", target.pid()));
        json.outcome.says(&format!(
            "the probes took over {percent}% of a CPU from the target, so they were removed"
        ));
        assert!(json.total() > 100, "{json}");
    }
}
