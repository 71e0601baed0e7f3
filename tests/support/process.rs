//! Processes that run beside a test.

use super::Outcome;
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs::{self, File},
    process::{Child, Command, Output},
    thread,
    time::{Duration, Instant},
};
use tempfile::NamedTempFile;

/// A wait that lasts this long is taken for a hang.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `holds` returns true.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A child process whose output goes to files. Dropping it kills the process.
pub struct Running {
    description: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(description: &str, mut command: Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let appending = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        command
            .stdout(appending(&stdout))
            .stderr(appending(&stderr));
        Self {
            description: description.to_owned(),
            child: command.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until either stream holds `text`.
    #[track_caller]
    pub fn once_it_prints(mut self, text: &str) -> Self {
        let mut printed = false;
        wait_until(text, || {
            let has_ended = !self.is_running();
            printed = [&self.stdout, &self.stderr]
                .iter()
                .any(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(text));
            printed || has_ended
        });
        assert!(printed, "no {text:?} from {}", self.finish());
        self
    }

    /// Waits until the process has used `milliseconds` more of CPU time, however long that takes.
    #[track_caller]
    pub fn wait_for_cpu_time(&self, milliseconds: u64) {
        let goal = self.cpu_milliseconds() + milliseconds;
        wait_until("the process has had its CPU time", || {
            self.cpu_milliseconds() >= goal
        });
    }

    fn cpu_milliseconds(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        // The name can hold spaces. The 12th and 13th fields after it are utime and stime.
        let (_, after_name) = stat.rsplit_once(") ").unwrap();
        let times = after_name.split(' ').skip(11).take(2);
        let ticks: u64 = times.map(|field| field.parse::<u64>().unwrap()).sum();
        ticks * 1000 / rustix::param::clock_ticks_per_second()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    /// Waits for the process to end.
    pub fn finish(mut self) -> Outcome {
        wait_until("the process ends", || !self.is_running());
        Outcome::of(
            &self.description,
            Output {
                status: self.child.wait().unwrap(),
                stdout: fs::read(&self.stdout).unwrap(),
                stderr: fs::read(&self.stderr).unwrap(),
            },
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
