//! Ctrl-C, hangups, and readers that are slow.

use super::awkward;
use crate::{
    sampling::{assert_baseline, plain},
    support::{Sandbox, wait_until},
};
use rustix::{
    fs::{OFlags, fcntl_setfl},
    pty::{self, OpenptFlags},
};
use std::{
    fs::File,
    io::{Read, Write},
    process::Child,
};

/// A command that leads a session on a terminal of its own.
struct Terminal {
    master: File,
    shown: Vec<u8>,
    child: Child,
}

impl Terminal {
    fn start(sandbox: &Sandbox, command: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let script = format!("exec setsid --ctty env --default-signal {command} >&0 2>&0");
        Self {
            master: master.into(),
            shown: Vec::new(),
            child: sandbox.command(&script).stdin(slave).spawn().unwrap(),
        }
    }

    /// Types `keys`, and waits for `text` to come after them.
    #[track_caller]
    fn answers(&mut self, keys: &str, text: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self.shown.clear();
        wait_until(text, || {
            let _ = self.master.read_to_end(&mut self.shown);
            String::from_utf8_lossy(&self.shown).contains(text)
        });
        self
    }

    fn status(&mut self) -> Option<i32> {
        wait_until("lineheat ends", || {
            let _ = self.master.read_to_end(&mut self.shown);
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap().code()
    }
}

#[test]
fn the_first_ctrl_c_is_the_commands() {
    let sandbox = awkward();
    for collector in ["", "times -f work", "heap", "memtrace"] {
        let command = format!("lineheat {collector} -- ./awkward 'handles Ctrl-C'");
        let mut terminal = Terminal::start(&sandbox, &command);
        terminal
            .answers("", "ready")
            .answers("\x03", "a second Ctrl-C")
            .answers("one\n", "1 interrupts");
        assert_eq!(
            terminal.answers("quit\n", "").status(),
            Some(42),
            "{collector}"
        );
    }
    let mut terminal = Terminal::start(&sandbox, "lineheat -- ./awkward 'handles Ctrl-C'");
    terminal
        .answers("", "ready")
        .answers("\x03", "a second Ctrl-C")
        .answers("\x03", "Stopped");
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn a_command_that_the_terminal_ends_gives_its_status_and_its_profile() {
    let sandbox = plain();
    for (key, status) in [("\x03", 130), ("\x1c", 131)] {
        let mut terminal = Terminal::start(
            &sandbox,
            "prlimit --core=0 lineheat --save saved -- ./p 1000000",
        );
        assert_eq!(
            terminal
                .answers("", "running")
                .answers(key, "Stopped")
                .status(),
            Some(status)
        );
        sandbox.sh("lineheat report saved; rm saved");
    }
}

#[test]
fn a_hangup_keeps_the_recording() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    let attached = format!("lineheat --save saved -x {}", target.pid());
    let traced = "lineheat memtrace --save saved -- ./p 1000000";
    for (command, first_word) in [(&*attached, "Starting"), (traced, "running")] {
        let mut terminal = Terminal::start(&sandbox, command);
        terminal.answers("", first_word);
        target.wait_for_cpu_time(200);
        let Terminal {
            master, mut child, ..
        } = terminal;
        drop(master);
        assert!(child.wait().unwrap().code().is_some());
        let json = sandbox.profile("lineheat annotate saved $JSON; rm saved");
        assert!(json.total() > 20, "{json}");
    }
    let json = sandbox.profile("nohup lineheat $JSON -c 'kill -HUP $PPID; ./p'");
    assert_baseline(&sandbox, &json);
}

#[test]
fn all_output_reaches_a_slow_reader_though_the_target_made_the_pipe_non_blocking() {
    let sandbox = awkward();
    sandbox.sh("seq -f '// filler %g' 20000 >> awkward.c; gcc -g -O1 -static awkward.c -o awkward");
    let count = "(sleep 1; grep -c '// filler')";
    sandbox
        .sh(&format!(
            "(lineheat heap -p -- ./awkward unblocks || true) | {count}"
        ))
        .prints("20000");
    sandbox.sh("lineheat memtrace --trace t -- true; lineheat dump t > rows");
    sandbox.sh("(./awkward unblocks || lineheat dump t) | (sleep 1; cmp - rows)");
}
