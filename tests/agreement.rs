//! Every output gives a line the same share and the same reason.
//!
//! Each test records one profile, and reads it as a user would: on `record`'s screen, in `report`, in `annotate` on a
//! terminal, in an editor's hints and in the viewer's margin. `top` opens no files, so one test takes its profile from
//! `top`'s screen. The outputs are only compared with each other, so the load on the machine does not matter.

use crate::support::{Sandbox, tests_path, wait_until};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fs};

const SOURCE: &str = "agreement.cpp";
/// Two binaries are built from one source, and each has two instances of a template on one line.
const BUILD: &str =
    "g++ -g -O1 agreement.cpp -o p -pthread; g++ -g -O2 agreement.cpp -o q -pthread";
const RUN_BOTH: &str = "-c './p 8; ./q 4'";

/// What one output says of a line.
#[derive(Debug, PartialEq)]
struct Reading {
    /// The self share, such as `45.9%`.
    share: String,
    /// The thread states, such as `70% asleep, 30% waiting for a CPU`. It is empty for a line that only ran user code.
    reason: String,
}

/// One output's readings, by the numbers of their lines.
type Readings = BTreeMap<u64, Reading>;

/// Returns the clause of an explanation that names thread states. The other clauses name callees or a waker.
fn reason_in(explanation: &str) -> String {
    let names_states = |clause: &&str| {
        let words = clause.trim_start_matches(|character: char| {
            character.is_ascii_digit() || "% ".contains(character)
        });
        let is_callee_or_user_code =
            words.starts_with("in ") && !words.starts_with("in the kernel");
        !(is_callee_or_user_code
            || words.starts_with("woken by")
            || words.starts_with("held until"))
    };
    explanation
        .split("; ")
        .find(names_states)
        .unwrap_or_default()
        .to_owned()
}

/// Reads a row that has a share, and later the place of a line of [`SOURCE`].
fn line_and_share(row: &str) -> Option<(u64, String)> {
    let share = row.split_whitespace().find(|word| word.ends_with('%'))?;
    let place = row
        .split_whitespace()
        .find_map(|word| word.strip_prefix(SOURCE)?.strip_prefix(':'))?;
    Some((place.parse().ok()?, share.to_owned()))
}

/// Reads the entries of `record`'s screen, which must be wide enough for each explanation to be on one row.
///
/// An entry that stands for several lines is left out. Its quoted lines have shares of their own.
fn read_screen(screen: &str) -> Readings {
    let mut readings = Readings::new();
    let mut current_line = None;
    let is_title = |row: &str| {
        ["Meanwhile", "Hot call path", "Steps"]
            .iter()
            .any(|title| row.starts_with(title))
    };
    for row in screen.lines().take_while(|row| !is_title(row)) {
        if let Some((margin, _)) = row.split_once('│') {
            if margin.contains('%')
                && let Some(line) = current_line.take()
            {
                readings.remove(&line);
            }
        } else if let Some(explanation) = row.trim_start().strip_prefix("↳ ") {
            if let Some(reading) = current_line.and_then(|line| readings.get_mut(&line)) {
                reading.reason = reason_in(explanation);
            }
        } else if let Some((line, share)) = line_and_share(row).filter(|_| !row.contains(" lines"))
        {
            let explanation = row.split_once("↳ ").map(|(_, explanation)| explanation);
            let reason = reason_in(explanation.unwrap_or_default());
            readings.insert(line, Reading { share, reason });
            current_line = Some(line);
        } else {
            current_line = None;
        }
    }
    readings
}

fn read_report(sandbox: &Sandbox) -> Readings {
    let table = sandbox.sh("lineheat report --top 0").stdout;
    let heading = table
        .lines()
        .find(|row| row.trim_start().starts_with("self "))
        .expect(&table);
    let reason_column = heading.find("reason");
    let mut readings = Readings::new();
    for row in table.lines() {
        if let Some((line, share)) = line_and_share(row) {
            // Two spaces end a cell.
            let from_reason: String = row
                .chars()
                .skip(reason_column.unwrap_or(usize::MAX))
                .collect();
            let reason = reason_in(from_reason.split("  ").next().unwrap_or_default());
            let earlier = readings.insert(line, Reading { share, reason });
            assert!(earlier.is_none(), "line {line} has two rows in {table}");
        }
    }
    readings
}

fn read_annotate(sandbox: &Sandbox) -> Readings {
    let listing = sandbox.sh("NO_COLOR=1 script -qec 'stty cols 500; lineheat annotate -p -w 0 --no-pager' /dev/null").stdout;
    let mut readings = Readings::new();
    let mut is_in_source = false;
    let mut current_line = 0;
    for row in listing.lines() {
        let Some((margin, text)) = row.split_once('│') else {
            if let Some((heading, _)) = row.split_once("% of ") {
                is_in_source = heading.contains(SOURCE);
            }
            continue;
        };
        let margin: Vec<&str> = margin.split_whitespace().collect();
        match margin[..] {
            [share, .., number] if is_in_source && share.ends_with('%') => {
                current_line = number.parse().unwrap();
                let reading = Reading {
                    share: share.to_owned(),
                    reason: String::new(),
                };
                let earlier = readings.insert(current_line, reading);
                assert!(
                    earlier.is_none(),
                    "line {current_line} is listed twice in {listing}"
                );
            }
            [] if is_in_source => {
                if let Some(reading) = readings.get_mut(&current_line) {
                    reading.reason = reason_in(text.trim().trim_start_matches("↳ "));
                }
            }
            _ => current_line = 0,
        }
    }
    readings
}

/// Opens the source in the language server, and returns its inlay hints.
fn inlay_hints(sandbox: &Sandbox) -> Vec<Value> {
    let uri = format!("file://{}", sandbox.path(SOURCE).display());
    let document = json!({"uri": uri, "text": sandbox.read(SOURCE)});
    let mut input = String::new();
    for message in [
        json!({"id": 0, "method": "initialize", "params": {"capabilities": {}}}),
        json!({"method": "initialized", "params": {}}),
        json!({"method": "textDocument/didOpen", "params": {"textDocument": document}}),
        json!({"id": 1, "method": "textDocument/inlayHint", "params": {"textDocument": {"uri": uri}}}),
        json!({"id": 2, "method": "shutdown"}),
        json!({"method": "exit"}),
    ] {
        let body = message.to_string();
        input += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
    }
    fs::write(sandbox.path("requests"), input).unwrap();
    let output = sandbox.sh("lineheat lsp < requests").stdout;
    let bodies = output
        .split("Content-Length")
        .filter_map(|message| Some(message.split_once("\r\n\r\n")?.1));
    let mut answers = bodies.map(|body| serde_json::from_str::<Value>(body).unwrap());
    let answer = answers.find(|answer| answer["id"] == 1).expect(&output);
    answer["result"].as_array().expect(&output).clone()
}

/// A label looks like `12.5% ~1.2 ms, 30.0% inclusive, asleep`.
fn read_hints(sandbox: &Sandbox) -> Readings {
    let mut readings = Readings::new();
    for hint in inlay_hints(sandbox) {
        let line = hint["position"]["line"].as_u64().unwrap() + 1;
        let parts: Vec<&str> = hint["label"].as_str().unwrap().split(", ").collect();
        let is_inclusive = |part: &str| part.ends_with("% inclusive");
        if is_inclusive(parts[0]) {
            continue;
        }
        let share = parts[0].split(' ').next().unwrap().to_owned();
        let explanation: Vec<&str> = parts[1..]
            .iter()
            .copied()
            .filter(|part| !is_inclusive(part))
            .collect();
        readings.insert(
            line,
            Reading {
                share,
                reason: reason_in(&explanation.join(", ")),
            },
        );
    }
    readings
}

fn read_viewer(sandbox: &Sandbox, lines: &[u64]) -> Readings {
    assert!(
        tests_path("../node_modules/playwright-core").exists(),
        "missing prerequisite: the npm packages; run `cargo xtask test`"
    );
    let script = tests_path("viewer/margin.mjs");
    let numbers: Vec<String> = lines.iter().map(u64::to_string).collect();
    let command = format!(
        "lineheat view -o page.html; node '{}' page.html {SOURCE} {}",
        script.display(),
        numbers.join(" ")
    );
    let found: Vec<Value> = serde_json::from_str(&sandbox.sh(&command).stdout).unwrap();
    let mut readings = Readings::new();
    for (&line, cells) in lines.iter().zip(found) {
        let share = cells["share"].as_str().unwrap().to_owned();
        readings.insert(
            line,
            Reading {
                share,
                reason: reason_in(cells["explanation"].as_str().unwrap()),
            },
        );
    }
    readings
}

/// Checks every reader of the latest recording against the lines that one screen shows, and returns those lines.
///
/// Lines under 0.1% get no hint, so they are left out. `record`'s screen has room for only a few lines, so it is
/// checked on those that it has.
#[track_caller]
fn assert_all_agree_with(sandbox: &Sandbox, mut expected: Readings) -> Readings {
    expected.retain(|_, reading| !matches!(reading.share.as_str(), "0.0%" | "0.1%"));
    assert!(!expected.is_empty(), "the screen shows no line of {SOURCE}");
    let lines: Vec<u64> = expected.keys().copied().collect();
    let report = read_report(sandbox);
    for (line, reading) in read_screen(&sandbox.sh("COLUMNS=500 lineheat report --summary").stdout)
    {
        assert_eq!(
            Some(&reading),
            report.get(&line),
            "line {line} on the screen and in report"
        );
    }
    for (output, readings) in [
        ("report", report),
        ("annotate", read_annotate(sandbox)),
        ("the hints", read_hints(sandbox)),
        ("the viewer", read_viewer(sandbox, &lines)),
    ] {
        for (line, reading) in &expected {
            assert_eq!(readings.get(line), Some(reading), "line {line} in {output}");
        }
    }
    expected
}

/// The metric is all wall time, since the screen takes other programs' load out of the critical path.
#[test]
fn outputs_agree_on_a_recording_with_waits_and_library_calls() {
    let sandbox = Sandbox::built(SOURCE, BUILD);
    let screen = sandbox
        .sh(&format!(
            "COLUMNS=500 lineheat record --metric wall_ns {RUN_BOTH}"
        ))
        .stderr;
    let readings = assert_all_agree_with(&sandbox, read_screen(&screen));
    let sleeps = sandbox.line_of(SOURCE, "// sleeps");
    assert!(readings[&sleeps].reason.contains("asleep"), "{screen}");
}

#[test]
fn outputs_agree_that_a_futex_is_a_lock() {
    let sandbox = Sandbox::built(SOURCE, BUILD);
    let screen = sandbox
        .sh(&format!(
            "COLUMNS=500 lineheat record --metric blocked_ns {RUN_BOTH}"
        ))
        .stderr;
    let readings = assert_all_agree_with(&sandbox, read_screen(&screen));
    let waits = sandbox.line_of(SOURCE, "// waits");
    assert_eq!(readings[&waits].reason, "waiting for a lock", "{screen}");
}

/// Such a profile has no focus, has samples in the kernel that are on no line, and sums two events in its margin.
#[test]
fn outputs_agree_on_plain_samples() {
    let sandbox = Sandbox::built(SOURCE, BUILD);
    sandbox.sh(&format!(
        "lineheat -g -e timer.profile,page-faults --save lineheat.data {RUN_BOTH}"
    ));
    let screen = sandbox.sh("COLUMNS=500 lineheat report --summary").stdout;
    let readings = assert_all_agree_with(&sandbox, read_screen(&screen));
    assert!(
        readings.contains_key(&sandbox.line_of(SOURCE, "// adds")),
        "{screen}"
    );
}

/// A tmux server with one window, which is ended when this is dropped.
struct Tmux<'a>(&'a Sandbox);

impl<'a> Tmux<'a> {
    fn start(sandbox: &'a Sandbox, command: &str) -> Self {
        let command = shell_words::quote(command);
        sandbox.sh(&format!(
            "LANG=C.UTF-8 tmux -f /dev/null -S socket new-session -d -x 200 -y 30 bash -c {command}"
        ));
        Self(sandbox)
    }

    fn press(&self, key: &str) {
        self.0.sh(&format!("tmux -S socket send-keys {key}"));
    }

    /// Returns the first screen that has `text`.
    fn wait_for(&self, text: &str) -> String {
        let mut screen = String::new();
        wait_until(text, || {
            screen = self.0.sh("tmux -S socket capture-pane -p").stdout;
            screen.contains(text)
        });
        screen
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.run("tmux -S socket kill-server");
    }
}

/// `top` samples only on the CPU, so its lines have no reasons.
#[test]
fn outputs_agree_with_top_on_the_profile_that_it_saves() {
    let sandbox = Sandbox::built(SOURCE, BUILD);
    let targets = ["./p 1000000", "./q 1000000"]
        .map(|command| sandbox.start(command).once_it_prints("running"));
    let tmux = Tmux::start(
        &sandbox,
        &format!(
            "lineheat top --own -x {},{}",
            targets[0].pid(),
            targets[1].pid()
        ),
    );
    tmux.wait_for("// adds");
    tmux.press("p");
    tmux.press("s");
    let screen = tmux.wait_for("Saved as");
    drop(tmux);
    drop(targets);
    let rows = screen.lines().filter_map(line_and_share);
    let readings = rows
        .map(|(line, share)| {
            (
                line,
                Reading {
                    share,
                    reason: String::new(),
                },
            )
        })
        .collect();
    assert_all_agree_with(&sandbox, readings);
}
