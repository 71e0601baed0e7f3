//! A heartbeat that tells BPF programs that lineheat is still alive.
//!
//! Some programs make a thread of the target wait until lineheat has caught up. They watch the
//! heartbeat, so that the thread goes on if lineheat dies. Their side is in
//! `profiler-ebpf/common/wait.rs`.

use super::{Map, Object};
use anyhow::Result;
use lineheat_records::gates::Heartbeat as Record;
use std::{
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

const BEAT_INTERVAL: Duration = Duration::from_millis(250);

/// The thread that beats. The target's threads stop waiting for lineheat once this is dropped or
/// lineheat is killed.
pub struct Heartbeat {
    /// Nothing is ever sent. Dropping the sender ends the thread.
    _alive: Sender<()>,
}

impl Heartbeat {
    /// Whether the kernel can load a program that waits. Such a program yields the CPU through a
    /// BPF helper that needs the kernel's BTF.
    pub fn is_supported() -> bool {
        Path::new("/sys/kernel/btf/vmlinux").exists()
    }

    pub fn start(object: &Object) -> Result<Self> {
        let map = object.map("HEARTBEAT")?;
        let (alive, dropped) = mpsc::channel();
        // A failure to start the thread is ignored, because only a wait of over two seconds needs a
        // beat.
        let _ = thread::Builder::new()
            .name("heartbeat".to_owned())
            .spawn(move || beat(&map, &dropped));
        Ok(Self { _alive: alive })
    }
}

fn beat(map: &Map<u32, Record>, dropped: &Receiver<()>) {
    let thread = rustix::thread::gettid().as_raw_pid() as u32;
    for beats in 1.. {
        let record = Record {
            beats,
            thread,
            is_stopped: 0,
        };
        let _ = map.insert(&0, &record);
        if dropped.recv_timeout(BEAT_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
