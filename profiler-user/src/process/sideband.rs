//! perf's side-band events, which report forks, execs, mappings and exits.

use crate::kernel::perf::{self, EventScope, Stream};
use perf_event_open_sys::bindings as abi;
use std::io;

const RING_BYTES: usize = 256 << 10;

pub struct Sideband {
    pub stream: Stream,
    /// The number of records that had been lost at the last check.
    lost: u64,
}

impl Sideband {
    /// Makes rings that are readable at every record, so that a mapped file is opened before it can
    /// disappear.
    pub fn new(cpus: &[u32]) -> io::Result<Self> {
        Ok(Self {
            stream: Stream::new(cpus, RING_BYTES, |_| 1)?,
            lost: 0,
        })
    }

    /// Starts the reports. The events are of the BPF output type, so that a BPF program can put its
    /// own records in order with them.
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
    pub fn has_new_losses(&mut self) -> bool {
        let lost: u64 = self
            .stream
            .events
            .iter()
            .filter_map(|opened| opened.event.read().ok())
            .map(|reading| reading.lost)
            .sum();
        let has_grown = lost > self.lost;
        self.lost = lost;
        has_grown
    }
}
