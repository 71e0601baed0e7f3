//! The events that report forks, execs, mappings and exits.

use crate::kernel::perf::{self, EventScope, Stream};
use perf_event_open_sys::bindings as abi;
use std::io;

const RING_BYTES: usize = 256 << 10;

pub struct Sideband {
    pub stream: Stream,
    lost: u64,
}

impl Sideband {
    /// Its rings are readable at each record, so that files are opened at once.
    pub fn new(cpus: &[u32]) -> io::Result<Self> {
        Ok(Self {
            stream: Stream::new(cpus, RING_BYTES, |_| 1)?,
            lost: 0,
        })
    }

    /// Starts reporting. A BPF program can write raw samples to these events too.
    pub fn watch(&mut self, scope: &EventScope) -> io::Result<()> {
        let mut attributes = perf::attributes(
            abi::PERF_TYPE_SOFTWARE,
            abi::PERF_COUNT_SW_BPF_OUTPUT.into(),
        );
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
        attributes.sample_period = 1;
        attributes.set_exclude_kernel(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_build_id(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        self.stream.add(attributes, scope)?;
        self.stream.set_enabled(true)
    }

    /// Whether records were lost since the last call.
    pub fn lost_more(&mut self) -> bool {
        let lost = self
            .stream
            .events
            .iter()
            .filter_map(|opened| opened.event.read().ok())
            .map(|reading| reading.lost)
            .sum();
        std::mem::replace(&mut self.lost, lost) < lost
    }
}
