//! Whole calls, and several functions in one run.

use super::{MILLISECOND, Timed, built, number};

const SOURCE: &str = "int usleep(unsigned);
    volatile int sink;
    static inline void tick(int n) {
        sink = n; // ticks
    }
    __attribute__((noipa)) void step(int n) {
        usleep(n % 50 ? 1000 : 80000); // sleeps
    }
    __attribute__((noipa)) void walk(int steps) {
        for (int n = 0; n < steps; n++) {
            tick(n); // inlines
            step(n); // calls
        }
    }
    int main() { walk(100), walk(100); }";

#[test]
fn each_function_has_its_own_calls_with_their_median_and_p99() {
    for compiler in ["gcc -O0", "gcc -O2"] {
        let sandbox = built("p.c", SOURCE, &format!("{compiler} -g p.c -o p"));
        let timed = Timed::run(
            &sandbox,
            "p.c",
            "-f step -f walk -f tick -f step --save saved -- ./p",
        );
        timed.has(
            402,
            &[
                ("ticks", 200),
                ("sleeps", 200),
                ("inlines", 200),
                ("calls", 200),
            ],
        );
        timed
            .json
            .outcome
            .says("Most of the time in walk went to")
            .says("step was called 200 times.\nEach call: average");
        let json = sandbox.profile("lineheat annotate saved $JSON");
        let [step, walk, tick] = &json.value["functions"].as_array().unwrap()[..] else {
            panic!("{json}")
        };
        assert_eq!(
            [step, walk, tick].map(|function| number(&function["calls"])),
            [200, 2, 200],
            "{json}"
        );
        // A busy machine can only lengthen a sleep. `accuracy::durations` has the upper bounds.
        assert!(number(&step["median_ns"]) >= MILLISECOND * 9 / 10, "{json}");
        assert!(number(&step["p99_ns"]) > 70 * MILLISECOND, "{json}");
        assert!(number(&walk["median_ns"]) > 230 * MILLISECOND, "{json}");
        assert!(step["untimed"] == 0, "{json}");
        sandbox
            .sh("lineheat report saved")
            .prints("walk was called 2 times");
    }
}

const NESTED: &str = "int usleep(unsigned);
    static inline __attribute__((always_inline)) void doze(void) {
        usleep(1000); // dozes
    }
    __attribute__((noipa)) void descend(int depth) {
        if (depth == 0)
            usleep(2000); // bottom
        else
            descend(depth - 1); // recursive
        asm(\"\");
    }
    __attribute__((noipa)) void outer(void) {
        for (int n = 0; n < 20; n++) {
            descend(5); // calls
            doze(); // inlines
        }
    }
    int main() { outer(); }";

#[test]
fn the_time_of_nested_functions_is_counted_once() {
    for compiler in ["gcc -O0", "gcc -O1"] {
        let sandbox = built("p.c", NESTED, &format!("{compiler} -g p.c -o p"));
        let timed = Timed::run(
            &sandbox,
            "p.c",
            "-f doze -f descend -f outer --save saved -- ./p",
        );
        let saved = Timed {
            json: sandbox.profile("lineheat annotate saved $JSON"),
            ..timed
        };
        let report = sandbox.sh("lineheat report saved --format json").stdout;
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let total = number(&report["metrics"][1]["total"]);
        let outermost = number(&saved.json.value["functions"][2]["time_ns"]);
        assert!(
            total.abs_diff(outermost) < outermost / 10,
            "{total} ns in {}",
            saved.json
        );

        let self_time = |marker| number(&saved.row(marker)["values"]["time_ns"]);
        let inclusive = |marker| number(&saved.row(marker)["inclusive_time_ns"]);
        assert!(self_time("bottom") >= 35 * MILLISECOND, "{saved}");
        assert!(self_time("dozes") >= 15 * MILLISECOND, "{saved}");
        assert!(inclusive("calls") >= 35 * MILLISECOND, "{saved}");
        assert!(inclusive("inlines") >= 15 * MILLISECOND, "{saved}");
        assert!(inclusive("recursive") >= 4 * self_time("bottom"), "{saved}");
    }
}

#[test]
fn too_many_functions_are_refused() {
    let sandbox = built("p.c", SOURCE, "gcc -g p.c -o p");
    sandbox
        .run(&format!("lineheat times {} -- ./p", "-f step ".repeat(17)))
        .refuses(2, "can time 16 functions");
}

#[test]
fn namesakes_stay_apart() {
    let sandbox = built(
        "a.c",
        "int usleep(unsigned); void enter(void);
        static void run(void) { usleep(3000); }
        int main() { run(), enter(), enter(); }",
        "echo 'int usleep(unsigned);
        static void run(void) { usleep(2000); }
        void enter(void) { run(); }' > b.c; gcc -g a.c b.c -o p",
    );
    let outcome = sandbox.sh("lineheat times -f run@a.c -f run@b.c --save saved -- ./p");
    outcome
        .says("run@a.c:2 was called 1 time.")
        .says("run@b.c:2 was called 2 times.");
    // Each function's summary lists its own line, and not its namesake's.
    assert_eq!(
        outcome.stderr.matches("  a.c:2 in ").count(),
        1,
        "{outcome}"
    );
    let listing = sandbox
        .sh("lineheat annotate saved -p --function run@b.c")
        .stdout;
    assert!(
        listing.contains("usleep(2000)") && !listing.contains("usleep(3000)"),
        "{listing}"
    );
}

#[test]
fn parameters_pick_an_overload() {
    let source = "volatile int sink;
        static void show(int n) { sink = n; } // int
        static void show(char *text) { sink = *text; } // text
        int main(int, char **words) { show(1), show(2), show(*words); }";
    let sandbox = built("p.cpp", source, "g++ -g p.cpp -o p");
    Timed::run(&sandbox, "p.cpp", "-f 'show(char*)' -- ./p").has(1, &[("int", 0), ("text", 1)]);
    Timed::run(
        &sandbox,
        "p.cpp",
        "-f 'show(int)' -f 'show(char*)' --save saved -- ./p",
    )
    .has(3, &[("int", 2), ("text", 1)]);
    let listing = sandbox
        .sh("lineheat annotate saved -p -w 0 --function 'show(int)'")
        .stdout;
    assert!(
        listing.contains("// int") && !listing.contains("// text"),
        "{listing}"
    );
}
