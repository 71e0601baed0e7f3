//! Each way to name a target, and to end a recording.

use super::{assert_baseline, plain, tricks};
use crate::support::{AS_USER, HIGH_RATE, Json, Running, Sandbox, wait_until};
use rustix::process::Signal;

fn shares() -> Sandbox {
    Sandbox::built("shares.c", "gcc -g -O2 shares.c -o shares")
}

/// Runs lineheat with `arguments` until `target` has had 700 ms of CPU time, and then interrupts it.
fn record_beside(sandbox: &Sandbox, target: &Running, arguments: &str) -> Json {
    let command = format!("lineheat --json out.json {HIGH_RATE} {arguments}");
    let lineheat = sandbox.start(&command).once_it_prints("Starting");
    target.wait_for_cpu_time(700);
    lineheat.signal(Signal::INT);
    sandbox.profile_of(lineheat)
}

/// Asserts the shares of `shares.c`. With 3,500 samples, five points are six standard deviations.
#[track_caller]
fn assert_shares(sandbox: &Sandbox, json: &Json) {
    for (marker, share) in [("sixty", 60), ("thirty", 30), ("/* ten", 10)] {
        json.has_share_on(
            "shares.c",
            sandbox.line_of("shares.c", marker),
            share - 5..=share + 5,
        );
    }
    assert_eq!(json.value["collector"], "bpf");
}

#[test]
fn a_command() {
    let sandbox = shares();
    assert_shares(
        &sandbox,
        &sandbox.profile(&format!("lineheat $JSON {HIGH_RATE} -c './shares 700'")),
    );
}

#[test]
fn a_running_process_is_sampled_and_outlives_the_recording() {
    let sandbox = shares();
    let mut target = sandbox.start("./shares 1000000");
    let attach = format!("-x {}", target.pid());
    assert_shares(&sandbox, &record_beside(&sandbox, &target, &attach));
    sandbox.sh(&format!("lineheat {attach} -T 0.1"));
    assert!(target.is_running());
}

#[test]
fn several_processes_or_a_whole_tree() {
    let sandbox = plain();
    sandbox.sh("cp p other");
    let [one, other] = ["./p 1000000", "./other 1000000"]
        .map(|command| sandbox.start(command).once_it_prints("running"));
    let threads = |flags: &str| {
        sandbox.sh(&format!(
            "{flags} -T 0.5 --save saved > log; lineheat report --by thread saved"
        ))
    };
    threads(&format!("lineheat -x {},{}", one.pid(), other.pid()))
        .prints(" p ")
        .prints(" other ");

    // The namespace's end takes the grandchild with it.
    let family = "unshare -pf --mount-proc bash -c 'bash -c \"(./other 1000000; :); :\" 2> said & until [ -s said ]; do sleep 0.01; done; rm said";
    threads(&format!("{family}; lineheat -x $! --tree $*' -")).prints(" other ");
    threads(&format!("{family}; lineheat -x $! $*' -")).never_prints(" other ");
}

#[test]
fn every_process_of_the_namespace_and_no_other() {
    let sandbox = plain();
    sandbox.sh("cp p outside; cp p early; cp p late");
    let _outside = sandbox.start("./outside 1000000");
    for flags in ["", "-g", "--wall"] {
        let script = format!(
            "./early 1000000 & (sleep 0.5; exec ./late 1000000) & lineheat -a {flags} -T 2 --save saved"
        );
        let threads = sandbox.sh(&format!(
            "unshare -pf --mount-proc sh -c '{script}' > log; lineheat report --by thread saved"
        ));
        threads
            .prints(" early ")
            .prints(" late ")
            .never_prints("outside");
    }
}

#[test]
fn a_tracepoint_is_counted_on_the_line_that_entered_the_kernel() {
    let sandbox = Sandbox::built("waits.c", "gcc -g -O2 waits.c -o waits -pthread");
    let traced = |flags: &str| {
        format!(
            "export JSON; unshare -m bash -c 'mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; lineheat \"$@\"' - {flags} -- ./waits"
        )
    };
    let events = [
        "syscalls:sys_enter_clock_nanosleep",
        "syscall.clock_nanosleep.return",
        "kernel.trace(\"sched_switch\")",
    ];
    let json = sandbox.profile(&traced(&format!(
        "$JSON -g --focus . -e '{}'",
        events.join(",")
    )));
    let line = sandbox.line_of("waits.c", "sleeping line");
    let counts = events.map(|event| json.sum(event, |row| row["line"] == line));
    assert!(counts[..2] == [10, 10], "{counts:?} in {json}");
    assert!((10..30).contains(&counts[2]), "{counts:?} in {json}");
    sandbox
        .run(&traced("-e sched:absent"))
        .refuses(2, "there is no tracepoint absent");
}

#[test]
fn a_binary_system_wide_and_not_its_copy() {
    let sandbox = shares();
    sandbox.sh("cp shares copy");
    let target = sandbox.start("./shares 1000000");
    let _copy = sandbox.start("./copy 1000000");
    let json = record_beside(&sandbox, &target, "-d shares --save saved");
    assert_shares(&sandbox, &json);
    let threads = sandbox.sh("lineheat report --by thread saved");
    assert!(threads.stdout.contains("shares"), "{threads}");
    threads.never_prints("copy");
}

#[test]
fn a_binary_that_starts_later_brings_the_libraries_it_needs_and_no_others() {
    let sandbox = tricks();
    sandbox.sh("gcc -g -O2 -shared -fPIC -DNO_MAIN a.c -o one.so; cp one.so two.so");
    let lineheat = sandbox
        .start("lineheat --json out.json -d tricks")
        .once_it_prints("Starting");
    sandbox.sh("./tricks libraries; ./tricks plt");
    lineheat.signal(Signal::INT);
    let json = sandbox.profile_of(lineheat);
    json.has_share_in("module", "libc.so.6", 3..=97);
    json.has_share_in("module", ".so", 0..=0);
}

#[test]
fn descendants_are_followed_through_a_shell() {
    let sandbox = plain();
    let json = sandbox.profile("cp p piped; cp p background; lineheat $JSON --save saved -c './piped 150 | cat; (./background 150) & wait'");
    assert_baseline(&sandbox, &json);
    sandbox
        .sh("lineheat report saved --by thread")
        .prints(" piped ")
        .prints(" background ");
}

#[test]
fn signals_end_the_recording_with_full_output() {
    let sandbox = plain();
    let mut target = sandbox.start("./p 1000000").once_it_prints("running");
    for signal in [Signal::INT, Signal::TERM] {
        let lineheat = sandbox
            .start(&format!("lineheat --json out.json -x {}", target.pid()))
            .once_it_prints("Starting");
        target.wait_for_cpu_time(200);
        lineheat.signal(signal);
        assert_baseline(&sandbox, &sandbox.profile_of(lineheat));
    }
    assert!(target.is_running());
}

#[test]
fn the_target_keeps_its_streams_status_and_surroundings() {
    let sandbox = plain();
    let outcome = sandbox.run("echo typed | lineheat -- sh -c 'cat; echo spoken >&2; ./p; exit 7'");
    outcome
        .prints("Starting data collector.\ntyped\n")
        .prints("a.c over")
        .says("spoken")
        .exits_with(7);
    sandbox
        .run("lineheat -- sh -c 'kill -9 $$'")
        .exits_with(137);

    let facts = "sh -c 'ulimit -n; ls /proc/$$/fd; grep -E \"Sig(Ign|Blk)\" /proc/self/status'";
    let bare = sandbox.sh(&format!("ulimit -Sn 500; {facts}"));
    sandbox
        .sh(&format!("ulimit -Sn 500; lineheat -- {facts}"))
        .prints(&bare.stdout);
}

#[test]
fn a_timeout_leaves_a_command_running() {
    let sandbox = plain();
    sandbox.sh("lineheat -T 0.1 -c 'until [ -e go ]; do sleep 0.01; done; touch done' > log 2>&1; touch go");
    wait_until("the command goes on", || sandbox.path("done").exists());
}

#[test]
fn each_event_is_a_metric() {
    let sandbox = tricks();
    let json = sandbox
        .profile("lineheat $JSON -p -w0 -e 'timer.ms(1) , page-faults,perf.sw.context_switches' -- ./tricks faults");
    let line = sandbox.line_of("tricks.c", "touches a page");
    let on_line = |metric| {
        json.sum(metric, |row| {
            row["line"] == line && row["function"] == "main"
        })
    };
    assert_eq!(on_line("page-faults"), 1000, "{json}");
    json.outcome.prints(&format!(
        "{:07} ",
        on_line("timer.ms(1)") + 1000 + on_line("perf.sw.context_switches")
    ));
    assert!(
        json.sum("timer.ms(1)", |row| row["function"] == "step") > 40,
        "{json}"
    );
    assert!(
        json.sum("perf.sw.context_switches", |row| row["function"]
            .to_string()
            .contains("sleep"))
            >= 45,
        "{json}"
    );
}

#[test]
fn a_hardware_event_is_sampled_or_refused_before_the_target_starts() {
    let sandbox = plain();
    if sandbox
        .sh("perf stat -e instructions true")
        .stderr
        .contains("not supported")
    {
        sandbox
            .run("lineheat -e instructions -- touch started")
            .refuses(1, "no such counter");
        assert!(!sandbox.path("started").exists());
    } else {
        let json = sandbox.profile("lineheat $JSON -e instructions -- ./p 500");
        json.has_share_in("file", "a.c", 70..=100);
    }
}

#[test]
fn a_full_kernel_map_loses_nothing() {
    let sandbox = plain();
    let json = sandbox.profile("lineheat $JSON --map-entries 1 -- ./p");
    assert_baseline(&sandbox, &json);
    assert_eq!(json.unattributed("lost"), 0, "{json}");
}

#[test]
fn a_full_ring_is_counted_as_lost() {
    let sandbox = plain();
    let stalling = "-c 'kill -STOP $PPID; ./p 1000; kill -CONT $PPID'";
    let json = sandbox.profile(&format!(
        "{AS_USER} lineheat $JSON -g --stack-size 63 {stalling}"
    ));
    assert!(json.unattributed("lost") > 100, "{json}");
    assert!(json.total() > 800, "{json}");
    json.outcome.says("were lost");
}

#[test]
fn the_bpf_program_logs_under_double_verbose() {
    plain()
        .sh("lineheat -vv -- ./p")
        .says("bpf: image")
        .says("debuginfo of p: found in the binary");
}
