//! Go's stacks go on where the runtime moves from one stack to another.

use crate::{
    saved::folded_stacks,
    support::{AS_USER, Json, Sandbox, assert_share, go_builds, number},
};

const PURE: &str = "CGO_ENABLED=0 $GO build $FLAGS -o p switches.go";
const WITH_C: &str = "CGO_ENABLED=1 CC=gcc $GO build $FLAGS -o p switches.go switches_cgo.go";

const CLOCK_STACK: [&str; 5] = [
    "runtime.goexit",
    "main.main",
    "main.readClock",
    "time.now",
    "clock_gettime",
];

/// Builds the program `p` with Debian's Go and with a current one, in a sandbox each.
fn builds(build: &str, flags: &str) -> [Sandbox; 2] {
    let programs = ["switches.go", "switches_cgo.go"];
    go_builds(&programs, &format!("FLAGS='{flags}'; {build}"))
}

/// The samples of one run that fell in user code.
struct Stacks {
    json: Json,
    folded: String,
}

impl Stacks {
    fn of_workload(sandbox: &Sandbox, workload: &str) -> Self {
        Self::of(
            sandbox,
            "lineheat -e 'timer.ms(1)'",
            &format!("./p {workload} 1500"),
        )
    }

    fn of(sandbox: &Sandbox, lineheat: &str, command: &str) -> Self {
        let json = sandbox.profile(&format!(
            "rm -rf saved profile-*; {lineheat} $JSON -g --save saved -- {command}"
        ));
        let folded = sandbox.sh("lineheat export saved --format folded -o -");
        Self {
            json,
            folded: folded.stdout.clone(),
        }
    }

    /// Returns the percentage of the stacks whose functions, outermost first, are wanted.
    fn share(&self, is_wanted: impl Fn(&[&str]) -> bool) -> f64 {
        let mut all = 0;
        let mut wanted = 0;
        for stack in folded_stacks(&self.folded) {
            // A function that shares its name with another has its file after it.
            let frames = stack.frames.split(';');
            let functions: Vec<_> = frames.filter_map(|frame| frame.split(' ').next()).collect();
            if functions != ["[kernel]"] {
                all += stack.count;
                wanted += if is_wanted(&functions) {
                    stack.count
                } else {
                    0
                };
            }
        }
        100.0 * wanted as f64 / all as f64
    }

    /// Asserts that nearly all stacks are whole, and that at least `percent` have all of `expected`.
    #[track_caller]
    fn assert_whole(&self, expected: &[&str], percent: u32) {
        let whole = self.share(|stack| stack[0] != "[cut]");
        assert!(whole >= 97.0, "{whole}% are whole\n{}", self.folded);
        let share = self.share(|stack| has_in_order(stack, expected));
        assert!(share >= percent.into(), "{share}%\n{}", self.folded);
    }

    #[track_caller]
    fn assert_none(&self, is_wrong: impl Fn(&[&str]) -> bool) {
        assert!(self.share(is_wrong) == 0.0, "{}", self.folded);
    }
}

fn has_in_order(stack: &[&str], expected: &[&str]) -> bool {
    let mut functions = stack.iter();
    expected
        .iter()
        .all(|name| functions.any(|function| function == name))
}

#[test]
fn the_vdso_has_its_go_callers() {
    for sandbox in builds(PURE, "") {
        Stacks::of_workload(&sandbox, "clock").assert_whole(&CLOCK_STACK, 30);
        let json = sandbox.profile("lineheat $JSON -g --focus . -- ./p clock 1000");
        let line = sandbox.line_of("switches.go", "reads the clock");
        json.has_share_on("switches.go", line, 80..=100);
    }
}

#[test]
fn work_on_the_system_stack_has_the_goroutine_that_asked_for_it() {
    for sandbox in builds(PURE, "") {
        let stacks = Stacks::of_workload(&sandbox, "allocate");
        let expected = ["runtime.goexit", "main.allocate", "runtime.systemstack"];
        stacks.assert_whole(&expected, 1);
        stacks.assert_none(|stack| {
            stack[0] != "[cut]"
                && stack.contains(&"runtime.gcAssistAlloc1")
                && !stack.contains(&"runtime.mallocgc")
        });
    }
}

#[test]
fn the_growth_of_a_stack_has_the_function_that_needed_it() {
    let expected = [
        "runtime.goexit",
        "main.growStack",
        "main.descend",
        "runtime.morestack",
        "runtime.copystack",
    ];
    for sandbox in builds(PURE, "") {
        Stacks::of_workload(&sandbox, "grow").assert_whole(&expected, 20);
    }
}

#[test]
fn a_deep_goroutine_has_all_its_frames() {
    for sandbox in builds(PURE, "") {
        // The rate is low enough for all of these large stacks to fit in the ring at once.
        let stacks = Stacks::of(&sandbox, "lineheat -e 'timer.ms(10)'", "./p recurse 2000");
        stacks.assert_whole(&CLOCK_STACK, 30);
        stacks.assert_none(|stack| {
            let depth = stack.iter().filter(|&&name| name == "main.descend").count();
            stack[0] != "[cut]" && stack.contains(&"main.readClock") && depth != 351
        });
    }
}

#[test]
fn the_scheduler_is_whole_and_belongs_to_no_goroutine() {
    for sandbox in builds(PURE, "") {
        let stacks = Stacks::of(&sandbox, "GOMAXPROCS=1 lineheat", "./p yield 1500");
        stacks.assert_whole(&["runtime.mcall", "runtime.schedule"], 10);
        // `execute` gives the thread its next goroutine, which did not call it.
        stacks.assert_none(|stack| has_in_order(stack, &["runtime.goexit", "runtime.schedule"]));
    }
}

#[test]
fn a_signal_handler_has_the_code_that_it_interrupted() {
    let expected = ["runtime.goexit", "main.signalSelf", "runtime.sigtramp"];
    for build in [PURE, WITH_C] {
        for sandbox in builds(build, "") {
            Stacks::of_workload(&sandbox, "signal").assert_whole(&expected, 1);
        }
    }
}

#[test]
fn c_code_has_its_go_callers() {
    let expected = ["runtime.goexit", "main.callC", "runtime.cgocall", "compute"];
    for sandbox in builds(WITH_C, "") {
        Stacks::of_workload(&sandbox, "c").assert_whole(&expected, 80);
    }
}

#[test]
fn a_callback_has_the_c_and_go_code_before_it() {
    let nested = [
        "runtime.goexit",
        "main.callThroughC",
        "call_back",
        "main.calledBack",
        "call_back",
        "main.calledBack",
        "main.readClock",
    ];
    for sandbox in builds(WITH_C, "") {
        Stacks::of_workload(&sandbox, "callback").assert_whole(&nested, 80);
        let on_thread_of_c = ["start_thread", "call_back", "main.readClock"];
        Stacks::of_workload(&sandbox, "thread").assert_whole(&on_thread_of_c, 80);
    }
}

#[test]
fn stacks_are_whole_however_the_program_is_linked() {
    for (build, flags) in [
        (PURE, "-ldflags=-s"),
        (PURE, "-ldflags=-s -buildmode=pie"),
        (WITH_C, "-ldflags=-s"),
        (WITH_C, "-ldflags=-s -buildmode=pie"),
    ] {
        for sandbox in builds(build, flags) {
            Stacks::of_workload(&sandbox, "clock").assert_whole(&CLOCK_STACK, 30);
        }
    }
}

#[test]
fn a_program_that_the_command_starts_is_recognised() {
    for sandbox in builds(PURE, "") {
        let stacks = Stacks::of(&sandbox, "lineheat", "sh -c './p clock 2000; true'");
        let share = stacks.share(|stack| has_in_order(stack, &CLOCK_STACK));
        assert_share(&stacks.json, share, 30..=100);
    }
}

#[test]
fn a_wait_in_c_is_on_its_go_line_with_or_without_root() {
    for sandbox in builds(WITH_C, "") {
        let line = sandbox.line_of("switches_cgo.go", "sleeps in C");
        for user in ["", AS_USER] {
            let json = sandbox.profile(&format!(
                "rm -rf profile-*; {user} lineheat $JSON --wall --focus . -- ./p sleep 1000"
            ));
            let waited = json.sum_on("wall_ns", "switches_cgo.go", line);
            assert!(waited > 500_000_000, "{json}");
        }
    }
}

#[test]
fn without_bpf_a_stack_is_truncated_where_it_switches() {
    for sandbox in builds(WITH_C, "") {
        let stacks = Stacks::of(&sandbox, &format!("{AS_USER} lineheat"), "./p c 1000");
        let json = &stacks.json;
        let switched = number(&json.value["metrics"][0]["cut_stacks"]["switch"]);
        assert!(switched > json.total() / 2, "{json}");
        stacks.assert_none(|stack| {
            stack.contains(&"compute") && !stack.starts_with(&["[cut]", "runtime.asmcgocall"])
        });
    }
}

#[test]
fn a_table_in_an_unknown_format_leaves_stacks_truncated_where_they_switch() {
    for sandbox in builds(PURE, "") {
        // The runtime checks the table's magic number, so only the section's name can be hidden.
        sandbox.sh("sed -i 's/[.]gopclntab/.xxpclntab/g' p");
        let stacks = Stacks::of_workload(&sandbox, "clock");
        let truncated = stacks.share(|stack| stack.starts_with(&["[cut]", "time.now"]));
        assert_share(&stacks.json, truncated, 30..=100);
    }
}
