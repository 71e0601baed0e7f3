//! How the preloaded library gets into programs, and what lineheat says where the library cannot.

use super::{PRIVATE, assert_incomplete, assert_marks, built, linking, on_marked, sandbox, total};
use crate::support::{AS_USER, Sandbox, wait_until};
use rustix::process::Signal;

#[test]
fn every_way_to_start_a_program_is_followed_and_leaves_no_trace() {
    let sandbox = Sandbox::with(&["launches.c"]);
    sandbox.sh("echo 'int theirs;' | cc -shared -nostdlib -x c - -o theirs.so");
    for (compiler, variables) in [
        ("cc", ""),
        ("cc", "LD_PRELOAD=$PWD/theirs.so"),
        ("musl-gcc", ""),
    ] {
        sandbox.sh(&format!("{compiler} -g -O2 launches.c -o app"));
        let launch = |prefix: &str| {
            format!("env -i XDG_CACHE_HOME=$XDG_CACHE_HOME DEBUGINFOD_URLS= {variables} {prefix}")
        };
        sandbox.sh(&format!("{} sh -c 'exec ./app > alone'", launch("")));
        let json = sandbox.profile(&launch(
            "bin/lineheat heap $JSON -- /bin/sh -c 'exec ./app > profiled'",
        ));
        sandbox.sh("diff <(sort alone) <(sort profiled)");
        assert_eq!(
            on_marked(
                &sandbox,
                &json,
                "allocations",
                "launches.c",
                "// in the child"
            ),
            16,
            "{json}"
        );
        json.outcome.never_says("warning");
    }
}

#[test]
fn the_users_own_preload_keeps_working() {
    let sandbox = built("blocks.c");
    let json = sandbox.profile(
        "LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=stats_print:true lineheat heap $JSON -- ./app",
    );
    assert_marks(&sandbox, &json, "blocks.c", 1);
    assert_eq!(json.value["collector"], "preload");
    assert!(
        json.outcome.stderr.contains("Begin jemalloc statistics"),
        "{json}"
    );
}

#[test]
fn an_allocators_own_functions_are_seen_and_none_is_made_up() {
    let sandbox = sandbox(&[]);
    sandbox.sh("cat > own.c <<'END'
         __attribute__((weak)) void *mallocx(unsigned long, int);
         __attribute__((weak)) void sdallocx(void *, unsigned long, int);
         int main(void) {
             if (!mallocx) return 9;
             sdallocx(mallocx(70, 0), 70, 0); // = 1 70 0 1
             return !mallocx(30, 0); // = 1 30 30 0
         }\nEND
         cc -g own.c -o without");
    sandbox.run("lineheat heap -- ./without").exits_with(9);
    for binding in ["lazy", "now"] {
        sandbox.sh(&format!(
            "cc -g own.c -o app -Wl,-z,{binding} {}",
            linking(&sandbox, "libjemalloc.so.2")
        ));
        assert_marks(
            &sandbox,
            &sandbox.profile("lineheat heap --collector preload $JSON -- ./app"),
            "own.c",
            1,
        );
    }
}

/// Programs whose allocations the library cannot see, each with the reason that lineheat gives.
const UNSEEN: [(&str, &str); 4] = [
    ("static", "is linked statically"),
    ("sanitized", "runs with a sanitizer"),
    ("own", "has an allocator of its own"),
    ("rust", "has a #[global_allocator]"),
];

/// Builds the programs of [`UNSEEN`].
fn unseen() -> Sandbox {
    let sandbox = sandbox(&["blocks.c", "global.rs"]);
    sandbox.sh(&format!(
        "cc -g -O2 -w -static blocks.c -o static
         echo 'void *malloc(unsigned long); int main(void) {{ return !malloc(5); }}' > small.c
         cp -L $(cc -print-file-name=libasan.so.8) lib; cc -g -fsanitize=address small.c -o sanitized {PRIVATE}
         echo 'static char room[1 << 20], *end = room; void free(void *block) {{}}
               void *malloc(unsigned long size) {{ return (end += (size + 15) & -16) - ((size + 15) & -16); }}' > own.c
         cc -g small.c own.c -o own {PRIVATE}
         rustc --edition 2021 -g --cfg own global.rs -o rust \"-Clink-args={PRIVATE}\""
    ));
    sandbox
}

#[test]
fn a_program_that_cannot_be_preloaded_gets_uprobes_or_a_reason() {
    let sandbox = unseen();
    for (program, reason) in UNSEEN {
        let reason = format!("{program} {reason}");
        let json = sandbox.profile(&format!(
            "ASAN_OPTIONS=detect_leaks=0 lineheat heap $JSON -- ./{program}"
        ));
        json.outcome.says(&reason);
        assert_eq!(json.value["collector"], "uprobe");
        assert_ne!(
            json.sum("allocations", |row| row["module"]
                .as_str()
                .unwrap()
                .ends_with(program)),
            0,
            "{json}"
        );
        if program == "rust" {
            assert_eq!(
                on_marked(&sandbox, &json, "allocated_bytes", "global.rs", "// grows"),
                8176,
                "{json}"
            );
        }

        let as_user = sandbox.run(&format!(
            "rm -rf profile-*; {AS_USER} lineheat heap -p -- ./{program}"
        ));
        as_user
            .says(&reason)
            .exits_with(i32::from(program != "rust"));
        let as_child = sandbox.profile(&format!(
            "ASAN_OPTIONS=detect_leaks=0 lineheat heap $JSON -c 'true; ./{program}'"
        ));
        assert_incomplete(&as_child, &reason);
        as_child.outcome.never_says("raw system call");
    }
}

#[test]
fn a_sanitizer_that_is_linked_in_is_not_disturbed() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("echo 'int main(void) {}' | clang-19 -fsanitize=thread -x c - -o app");
    sandbox
        .sh("lineheat heap -p -c 'true; ./app'")
        .says("./app runs with a sanitizer");
}

#[test]
fn link_time_optimization_is_no_allocator_of_ones_own() {
    let sandbox = Sandbox::built(
        "global.rs",
        "rustc --edition 2021 -g -O -Clto global.rs -o app",
    );
    let json = sandbox.profile("lineheat heap $JSON -- ./app");
    assert_eq!(
        on_marked(&sandbox, &json, "allocated_bytes", "global.rs", "// grows"),
        8176,
        "{json}"
    );
    assert_eq!(json.value["collector"], "preload");
    json.outcome.never_says("warning");
}

#[test]
fn other_users_and_other_programs_are_left_alone() {
    let sandbox = built("blocks.c");
    sandbox.sh("cp app setuid; chmod u+s setuid");
    sandbox
        .run(&format!("{AS_USER} lineheat heap -- ./setuid"))
        .refuses(1, "./setuid gains privileges");
    let outcome = sandbox.sh(&format!("lineheat heap -p -- {AS_USER} ./app"));
    outcome
        .says("./app runs as another user")
        .never_says("ld.so");
    let listing = sandbox.sh("lineheat heap -o out -c 'ldd ./app > listed'");
    listing.never_says("raw system call");
    assert!(!sandbox.read("listed").contains("heap-"));
    sandbox
        .run("lineheat heap --collector preload -x $$")
        .refuses(2, "running process");
    sandbox
        .sh("lineheat heap -p -- true")
        .says("made no call to an allocator");
}

#[test]
fn processes_in_another_pid_namespace_are_followed() {
    let sandbox = built("family.c");
    let json = sandbox.profile("lineheat heap $JSON -- unshare --pid --fork --mount-proc ./app");
    assert_marks(&sandbox, &json, "family.c", 1);
    assert_eq!(
        on_marked(&sandbox, &json, "peak_bytes", "family.c", "malloc(20000)"),
        20_000,
        "{json}"
    );
}

#[test]
fn the_command_outlives_a_lineheat_that_stops_or_dies() {
    let sandbox = built("churn.c");
    for signal in [Signal::STOP, Signal::KILL] {
        sandbox.sh("rm -f go done; mkfifo go");
        let command = "echo ready; read word < go; ./app 2000000 2 && touch done";
        let lineheat = sandbox
            .start(&format!("lineheat heap --json out.json -c '{command}'"))
            .once_it_prints("ready");
        lineheat.signal(signal);
        sandbox.sh("echo > go");
        wait_until("the command ends", || sandbox.path("done").exists());
        if signal == Signal::STOP {
            lineheat.signal(Signal::CONT);
            let json = sandbox.profile_of(lineheat);
            assert!(
                (4_000_000..4_000_500).contains(&total(&json, "allocations")),
                "{json}"
            );
            assert_incomplete(&json, "allocations were lost");
            assert_incomplete(&json, "frees were lost");
        }
    }
}

#[test]
fn a_target_that_scribbles_on_the_shared_memory_breaks_nothing_else() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("cat > scribble.py <<'END'
import ctypes, random, time
start = next(int(line.split('-')[0], 16) for line in open('/proc/self/maps') if '/SYSV' in line)
words, choice = (ctypes.c_uint64 * 40000).from_address(start + 4096), random.Random(1)
for step in range(30000):
    words[choice.randrange(40000)] = choice.getrandbits(choice.choice([4, 14, 30, 64]))
    if step % 1000 == 0:
        time.sleep(0.01)
print('done')\nEND");
    sandbox
        .sh("PYTHONMALLOC=malloc lineheat heap -g --save saved -o out -- /usr/bin/python3 scribble.py")
        .prints("done");
}

#[test]
fn stacks_equal_those_of_the_other_unwinder() {
    let sandbox = sandbox(&["perils.cpp", "blocks.cpp"]);
    for (flags, arguments) in [
        ("-O2 blocks.cpp", ""),
        ("-O0 blocks.cpp", ""),
        (
            "-O2 -fno-omit-frame-pointer -mstackrealign -mpreferred-stack-boundary=6 blocks.cpp",
            "",
        ),
        (
            "-O2 -fno-asynchronous-unwind-tables -fno-exceptions -DNEW_NEVER_THROWS -Dtry='if (1)' -D'catch(x)=else' blocks.cpp",
            "",
        ),
        ("-O2 -std=c++17 perils.cpp", "switched"),
    ] {
        sandbox.sh(&format!(
            "g++ -g -w {flags} -o app {PRIVATE}
             for collector in preload uprobe; do
                 lineheat heap -g --collector $collector --save saved -- ./app {arguments}
                 lineheat export saved --format folded -o - | sort > $collector
             done
             grep -q ';main;' preload; diff preload uprobe"
        ));
    }
}
