//! Descendants that outlive a command, as a daemon does.

use crate::support::{AS_USER, Json, Sandbox, wait_until};

fn daemon() -> Sandbox {
    Sandbox::built("daemon.c", "gcc -g -O1 daemon.c -o daemon")
}

fn on_line(sandbox: &Sandbox, json: &Json, metric: &str, marker: &str) -> u64 {
    let line = sandbox.line_of("daemon.c", marker);
    json.sum_on(metric, "daemon.c", line)
}

#[test]
fn the_recording_goes_on_while_a_daemon_works() {
    let sandbox = daemon();
    for user in ["", AS_USER] {
        let record = sandbox.profile(&format!(
            "rm -f lineheat.data*; {user} lineheat record $JSON -- ./daemon"
        ));
        assert!(
            record.value["elapsed_ns"].as_u64().unwrap() >= 300_000_000,
            "{record}"
        );
        assert!(
            on_line(&sandbox, &record, "user_ns", "// works") >= 200_000_000,
            "{record}"
        );
        record.outcome.says("with its descendants").says("// works");
        let heap = sandbox.profile(&format!("{user} lineheat heap $JSON -- ./daemon"));
        assert_eq!(
            on_line(&sandbox, &heap, "leaked_bytes", "// leaks"),
            1_000_000,
            "{heap}"
        );
    }
}

#[test]
fn an_idle_daemon_is_named_and_its_idle_time_is_no_part_of_the_run() {
    for (user, command) in [("", "record"), (AS_USER, "record"), ("", "heap")] {
        let sandbox = daemon();
        let json = sandbox.profile(&format!(
            "{user} lineheat {command} $JSON -- ./daemon stays"
        ));
        let pid = sandbox.read("pid");
        json.outcome.says(&format!(
            "daemon (pid {pid}) still runs; attach with `lineheat {command} -x {pid}`"
        ));
        if command == "heap" {
            json.outcome.says("still live (leaked_bytes)");
        } else {
            let ranked = if user == AS_USER {
                "active_ns"
            } else {
                "critical_ns"
            };
            let idle = on_line(&sandbox, &json, ranked, "// idles");
            let working = on_line(&sandbox, &json, ranked, "// works");
            assert!(idle * 2 < working, "{json}");
        }
        sandbox.sh("touch stop");
        wait_until("the daemon stops", || sandbox.path("stopped").exists());
    }
}
