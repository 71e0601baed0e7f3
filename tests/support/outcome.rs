//! The status and the output of a finished command, and assertions on them.

use serde_json::Value;
use std::{fmt, os::unix::process::ExitStatusExt, process::Output};

pub struct Outcome {
    script: String,
    /// The exit code, or 128 plus the number of the fatal signal, as a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Fails the test at once if a program was missing or panicked.
    pub fn of(script: &str, output: Output) -> Self {
        let status = output.status;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        if let Some(line) = stderr
            .lines()
            .find(|line| line.ends_with(": command not found"))
        {
            panic!("missing prerequisite: {line}; run `cargo xtask test`");
        }
        assert!(!stderr.contains("panicked at"), "{script}: {stderr}");
        Self {
            script: script.to_owned(),
            status: status
                .code()
                .unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{self}");
        self
    }

    #[track_caller]
    pub fn exits_with(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{self}");
        self
    }

    /// Asserts that standard output contains `text`.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} on stdout of {self}"
        );
        self
    }

    #[track_caller]
    pub fn never_prints(&self, text: &str) -> &Self {
        assert!(!self.stdout.contains(text), "{text:?} on stdout of {self}");
        self
    }

    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} on stderr of {self}"
        );
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.stderr.contains(text), "{text:?} on stderr of {self}");
        self
    }

    #[track_caller]
    pub fn says_nothing(&self) -> &Self {
        assert_eq!(self.stderr, "", "{self}");
        self
    }

    /// Parses standard output as JSON.
    #[track_caller]
    pub fn stdout_json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error} in {self}"),
        }
    }

    /// Asserts that the command ended with `status`, and that all its output is one message that contains `text`.
    #[track_caller]
    pub fn refuses(&self, status: i32, text: &str) {
        self.says(text);
        assert_eq!(
            (self.status, self.stderr.lines().count(), &*self.stdout),
            (status, 1, ""),
            "{self}"
        );
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            script,
            status,
            stdout,
            stderr,
        } = self;
        write!(
            formatter,
            "`{script}`, status {status}\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.4000}"
        )
    }
}
