//! The waits of goroutines and async tasks.
//!
//! The arithmetic is tested exactly in `lineheat_analysis::tasks`. These tests check it against real runtimes. The
//! programs `tasks.go` and `tasks.rs` have the same modes, most of which take 600 ms.

mod go;
mod tokio;

use crate::support::{AS_USER, Json, Outcome, Running, Sandbox, alone, is_on_line, number};
use rustix::process::Signal;
use serde_json::Value;
use std::{fs, thread, time::Duration};

const MILLISECOND: u64 = 1_000_000;

/// A built program in its sandbox.
struct Program {
    sandbox: Sandbox,
    /// The name of the source file, of which the sandbox has a copy.
    source: &'static str,
    /// The command, to which modes are appended.
    command: String,
    /// The directory that holds the program's own code.
    focus: String,
}

/// One way for a task to wait for another. The lines are given by their markers.
struct Handover {
    mode: &'static str,
    waiting_line: &'static str,
    /// The words for why that line waited.
    reason: &'static str,
    waking_line: Option<&'static str>,
    /// The line on which the other task spends the time.
    slow_line: &'static str,
}

const CHANNEL: Handover = Handover {
    mode: "channel",
    waiting_line: "receiving line",
    reason: "task channel",
    waking_line: Some("sending line"),
    slow_line: "producer's line",
};

const MUTEX: Handover = Handover {
    mode: "mutex",
    waiting_line: "contending line",
    reason: "task mutex",
    waking_line: Some("unlocking line"),
    slow_line: "holding line",
};

const JOIN: Handover = Handover {
    mode: "join",
    waiting_line: "joining line",
    reason: "task join",
    waking_line: None,
    slow_line: "longer job",
};

const NETWORK: Handover = Handover {
    mode: "network",
    waiting_line: "reading line",
    reason: "task network",
    waking_line: None,
    slow_line: "server's line",
};

/// A recording of a [`Program`].
struct Recorded<'a> {
    program: &'a Program,
    json: Json,
}

impl Program {
    fn record(&self, modes: &str) -> Recorded<'_> {
        self.record_with("lineheat record", &format!("-- {} {modes}", self.command))
    }

    fn record_with(&self, lineheat: &str, target: &str) -> Recorded<'_> {
        let focus = &self.focus;
        let json = self.sandbox.profile(&format!(
            "rm -f lineheat.data*; {lineheat} $JSON --focus '{focus}' {target}"
        ));
        Recorded {
            program: self,
            json,
        }
    }

    fn line(&self, marker: &str) -> u64 {
        self.sandbox.line_of(self.source, marker)
    }

    fn place(&self, marker: &str) -> String {
        format!("{}:{} ", self.source, self.line(marker))
    }

    /// Starts the mode `serve`, which goes on until the file `input` has no writer.
    fn start_server(&self) -> Server {
        self.sandbox.sh("rm -f input; mkfifo input");
        let process = self
            .sandbox
            .start(&format!("{} serve <input", self.command));
        let input = fs::File::create(self.sandbox.path("input")).unwrap();
        Server {
            process: process.once_it_prints("ready"),
            input,
        }
    }
}

struct Server {
    process: Running,
    input: fs::File,
}

impl Server {
    fn finish(self) -> Outcome {
        drop(self.input);
        self.process.finish()
    }
}

impl Recorded<'_> {
    #[track_caller]
    fn row(&self, marker: &str) -> &Value {
        let line = self.program.line(marker);
        let mut rows = self.json.rows();
        let found = rows.find(|row| is_on_line(row, self.program.source, line));
        found.unwrap_or_else(|| panic!("no row for the {marker} in {}", self.json))
    }

    /// Asserts that a line has most of the 600 ms that its mode takes.
    #[track_caller]
    fn has_most(&self, metric: &str, marker: &str) {
        let line = self.program.line(marker);
        let time = self.json.sum_on(metric, self.program.source, line);
        let expected = 450 * MILLISECOND..900 * MILLISECOND;
        assert!(
            expected.contains(&time),
            "{time} ns of {metric} on the {marker}: {}",
            self.json
        );
    }

    #[track_caller]
    fn leads_with(&self, marker: &str) {
        let screen = self
            .program
            .sandbox
            .sh("COLUMNS=300 lineheat report --summary");
        let mut rows = screen.stdout.lines();
        let first_entry = rows.find(|row| row.contains("%  ") && row.contains("s  "));
        let place = self.program.place(marker);
        assert!(
            first_entry.is_some_and(|row| row.contains(&place)),
            "{place}: {screen}"
        );
    }

    #[track_caller]
    fn has_reason(&self, marker: &str, reason: &str) {
        let time = number(&self.row(marker)["reasons"][reason]);
        assert!(time > 450 * MILLISECOND, "{reason}: {}", self.json);
    }

    #[track_caller]
    fn has_waker(&self, marker: &str, waking_line: &str) {
        let waker = &self.row(marker)["woken_by"][0];
        let line = self.program.line(waking_line);
        assert!(
            is_on_line(waker, self.program.source, line),
            "{waker}: {}",
            self.json
        );
    }
}

#[track_caller]
fn assert_sleep_leads(program: &Program, modes: &str) {
    let _alone = alone();
    let recorded = program.record(modes);
    recorded.leads_with("sleeping line");
    recorded.has_most("critical_ns", "sleeping line");
    recorded.has_most("blocked_ns", "sleeping line");
    recorded.has_reason("sleeping line", "task sleep");
}

#[track_caller]
fn assert_path_follows(program: &Program, handover: &Handover) {
    let _alone = alone();
    let recorded = program.record(&format!("bystander {}", handover.mode));
    recorded.has_most("critical_ns", handover.slow_line);
    recorded.has_most("blocked_ns", handover.waiting_line);
    recorded.has_reason(handover.waiting_line, handover.reason);
    if let Some(waking_line) = handover.waking_line {
        recorded.has_waker(handover.waiting_line, waking_line);
    }
}

/// Removing a job of 600 ms leaves the one of 400 ms beside it.
#[track_caller]
fn assert_gain_is_limited_by_other_job(program: &Program) {
    let _alone = alone();
    program.record("join");
    let place = program.place("longer job");
    let outcome = program
        .sandbox
        .sh(&format!("lineheat report --format json --what-if {place}"));
    let gain = number(&outcome.stdout_json()["gain_ns"]);
    assert!(
        (150 * MILLISECOND..250 * MILLISECOND).contains(&gain),
        "{outcome}"
    );
}

#[track_caller]
fn assert_busy_tasks_are_polled(program: &Program) {
    let _alone = alone();
    let recorded = program.record("ping-pong sleep");
    recorded.json.outcome.says("tasks were polled for");
    recorded.has_most("critical_ns", "sleeping line");
}

#[track_caller]
fn assert_ordinary_user_sees_waits(program: &Program) {
    let _alone = alone();
    let target = format!("-- {} mutex", program.command);
    let recorded = program.record_with(&format!("{AS_USER} lineheat record"), &target);
    recorded.has_most("blocked_ns", "holding line");
    recorded.has_most("blocked_ns", "contending line");
    assert!(recorded.row("contending line")["woken_by"][0].is_null());
}

#[track_caller]
fn assert_slow_request_leads_when_attached(program: &Program) {
    let _alone = alone();
    let server = program.start_server();
    let target = format!("-x {} -T 1", server.process.pid());
    program
        .record_with("lineheat record", &target)
        .leads_with("slow request");
    server.finish().exits_with(0);
}

/// The kernel must remove the probes, and restore the code, whatever lineheat was doing.
#[track_caller]
fn assert_killing_lineheat_does_no_harm(program: &Program) {
    let server = program.start_server();
    for trial in 0..8 {
        let command = format!("lineheat record -x {}", server.process.pid());
        let lineheat = program.sandbox.start(&command).once_it_prints("Ctrl-C");
        thread::sleep(Duration::from_millis(trial * trial));
        lineheat.signal(Signal::KILL);
        lineheat.finish();
    }
    server.finish().exits_with(0).says_nothing();
}
