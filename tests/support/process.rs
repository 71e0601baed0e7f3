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

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "waited in vain until {what}"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

pub struct Running {
    description: String,
    child: Child,
    streams: [NamedTempFile; 2],
}

impl Running {
    pub fn start(description: &str, mut command: Command) -> Self {
        let streams = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr] = streams
            .each_ref()
            .map(|file| File::options().append(true).open(file).unwrap());
        Self {
            description: description.to_owned(),
            child: command.stdout(stdout).stderr(stderr).spawn().unwrap(),
            streams,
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
            printed = self
                .streams
                .iter()
                .any(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(text));
            printed || has_ended
        });
        assert!(printed, "no {text:?} from {}", self.finish());
        self
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.streams[0]).unwrap()
    }

    pub fn finish(mut self) -> Outcome {
        wait_until("the process ends", || !self.is_running());
        let [stdout, stderr] = self.streams.each_ref().map(|file| fs::read(file).unwrap());
        Outcome::of(
            &self.description,
            Output {
                status: self.child.wait().unwrap(),
                stdout,
                stderr,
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
