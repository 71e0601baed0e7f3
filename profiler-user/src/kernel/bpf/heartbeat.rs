//! Showing the threads that wait in a BPF program that lineheat is alive, however long it is busy.
//! `profiler-ebpf/common/wait.rs` is the other side.

use super::{Map, Object};
use anyhow::Result;
use lineheat_records::gates::Heartbeat as Record;
use std::{
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

const BETWEEN_BEATS: Duration = Duration::from_millis(250);

/// Threads stop waiting for lineheat once this is dropped, or lineheat is killed.
pub struct Heartbeat {
    _alive: Sender<()>,
}

impl Heartbeat {
    /// Whether a program that waits can be loaded. The helper by which a waiting thread yields needs the kernel's BTF.
    pub fn is_supported() -> bool {
        Path::new("/sys/kernel/btf/vmlinux").exists()
    }

    pub fn start(object: &Object) -> Result<Self> {
        let map = object.map("HEARTBEAT")?;
        let (alive, dropped) = mpsc::channel();
        // If no thread can be started, waits work all the same until one of them takes two seconds.
        let _ = thread::Builder::new()
            .name("heartbeat".to_owned())
            .spawn(move || beat(&map, &dropped));
        Ok(Self { _alive: alive })
    }
}

fn beat(map: &Map<u32, Record>, dropped: &Receiver<()>) {
    let thread = rustix::thread::gettid().as_raw_pid() as u32;
    for beats in 1.. {
        let _ = map.insert(
            &0,
            &Record {
                beats,
                thread,
                is_stopped: 0,
            },
        );
        if dropped.recv_timeout(BETWEEN_BEATS) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
