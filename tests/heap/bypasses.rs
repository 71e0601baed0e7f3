//! Calls that could pass by the preloaded library. Each is counted, or the run is marked as incomplete.

use super::{assert_complete, assert_incomplete, on_marked};
use crate::support::{AS_USER, Sandbox};

const UNCOUNTED: &str = "app was started by a raw system call";

#[test]
fn an_exec_through_syscall_is_followed() {
    let sandbox = Sandbox::with(&["raw_exec.c"]);
    for compiler in ["cc", "musl-gcc"] {
        sandbox.sh(&format!("{compiler} -g -O1 raw_exec.c -o app"));
        for way in ["execve", "execveat"] {
            let json = sandbox.profile(&format!("lineheat heap $JSON -- ./app {way} 0"));
            assert_eq!(
                on_marked(
                    &sandbox,
                    &json,
                    "leaked_bytes",
                    "raw_exec.c",
                    "// in the child"
                ),
                1000,
                "{json}"
            );
            assert_complete(&json);
        }
    }
}

#[test]
fn an_exec_by_inline_assembly_makes_the_run_incomplete() {
    let sandbox = Sandbox::with(&["raw_exec.c"]);
    for (compiler, user) in [("cc", AS_USER), ("musl-gcc", "")] {
        sandbox.sh(&format!("{compiler} -g -O1 raw_exec.c -o app"));
        assert_incomplete(
            &sandbox.profile(&format!("{user} lineheat heap $JSON -- ./app assembly 0")),
            UNCOUNTED,
        );
    }
}

#[test]
fn without_perf_events_such_an_exec_is_found_by_polling() {
    let sandbox = Sandbox::with(&["raw_exec.c", "confined.c"]);
    sandbox.sh("cc -g -O1 raw_exec.c -o app; cc -pthread confined.c -o confine");
    assert_incomplete(
        &sandbox.profile("./confine no-perf lineheat heap $JSON -- ./app assembly 2"),
        UNCOUNTED,
    );
    assert_complete(&sandbox.profile("./confine no-perf lineheat heap $JSON -- ./app execve 1"));
}

fn plugins() -> Sandbox {
    let build = "mkdir private; cc -g -O1 -DPLUGIN -shared -fPIC plugins.c -o private/plugin.so
         cc -g -O1 plugins.c -o app -Wl,--enable-new-dtags,-rpath,'$ORIGIN/private'";
    Sandbox::built("plugins.c", build)
}

#[test]
fn a_plugin_that_is_loaded_with_deepbind_is_counted() {
    let sandbox = plugins();
    for (variables, binding) in [
        ("", "now"),
        ("", "lazy"),
        ("LD_PRELOAD=libjemalloc.so.2", "now"),
    ] {
        let json = sandbox.profile(&format!(
            "{variables} lineheat heap $JSON -- ./app {binding}"
        ));
        let leaked = ["// in the program", "// in the plugin", "// in the child"]
            .map(|marker| on_marked(&sandbox, &json, "leaked_bytes", "plugins.c", marker));
        assert_eq!(leaked, [0, 500_000, 7], "{json}");
        assert_complete(&json);
    }
}

#[test]
fn a_free_through_the_c_librarys_handle_is_counted() {
    let sandbox = plugins();
    let json = sandbox.profile("lineheat heap $JSON -- ./app handle");
    let bytes = ["allocated_bytes", "leaked_bytes"]
        .map(|metric| on_marked(&sandbox, &json, metric, "plugins.c", "// in the program"));
    assert_eq!(bytes, [100_000, 0], "{json}");
}

#[test]
fn dlmopen_makes_the_run_incomplete() {
    assert_incomplete(
        &plugins().profile("lineheat heap $JSON -- ./app dlmopen"),
        "plugin.so is loaded by dlmopen",
    );
}

#[test]
fn a_plugin_that_calls_only_its_own_allocator_makes_the_run_incomplete() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(
        "echo 'char room[64]; void *mi_malloc(unsigned long n) { return room; } void mi_free(void *p) {}' > own.c
         cc -shared -fPIC own.c -o own.so
         echo 'void *dlopen(char *, int); int main(void) { return !dlopen(\"./own.so\", 2); }' | cc -x c - -o app",
    );
    assert_incomplete(
        &sandbox.profile("lineheat heap $JSON -- ./app"),
        "own.so has an allocator of its own",
    );
}

#[test]
fn every_output_of_an_incomplete_run_says_so() {
    let sandbox = plugins();
    sandbox
        .sh("lineheat heap -- ./app now; lineheat heap -- ./app dlmopen")
        .says("./app dlmopen (incomplete)");
    for (command, mark) in [
        ("report --summary", "B (incomplete)\n"),
        ("report", "(incomplete)"),
        ("report --format markdown", "(incomplete)"),
        ("report --format json", r#""incomplete":true"#),
        ("view -o -", "(incomplete)"),
        ("export --format folded -o -", "[incomplete];"),
        ("export --format callgrind -o -", "# incomplete: "),
        ("export --format firefox -o -", "(incomplete)"),
        (
            "export --format pprof -o pprof; lineheat report pprof",
            "(incomplete)",
        ),
        (
            "merge lineheat.data.old lineheat.data -o merged; lineheat report merged",
            "(incomplete)",
        ),
    ] {
        sandbox.sh(&format!("lineheat {command}")).prints(mark);
    }
    sandbox
        .sh("lineheat diff")
        .says("the later profile is incomplete");
    sandbox
        .run("lineheat diff --fail-above 10")
        .says("cannot judge the change")
        .exits_with(1);
}
