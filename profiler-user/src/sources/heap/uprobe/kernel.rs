//! Loads the heap's BPF programs, and gives access to their maps.

use super::super::Settings;
use crate::{
    kernel::bpf::{Heartbeat, Map, Object, ObjectName, Ring},
    sources::family::Family,
};
use anyhow::{Context, Result, anyhow, ensure};
use lineheat_records::heap::{self as records, CallSite, Losses};

const RING_BYTES: u32 = 16 << 20;

/// Returns the maximum number of stack bytes to copy. 8 KiB is enough to get past the frames of a
/// standard library that was built without optimization.
pub fn stack_bytes(settings: &Settings) -> u32 {
    settings.stack_bytes.unwrap_or(if settings.whole_stacks {
        16 << 10
    } else {
        8 << 10
    })
}

pub struct HeapPrograms {
    pub object: Object,
    /// The processes that stop at gates.
    pub family: Family,
    /// The threads at a gate. Removing a thread's entry releases the thread.
    pub waiting: Map<u32, u8>,
    /// The return addresses for which no stack is copied.
    pub stackless_sites: Map<CallSite, u8>,
    settings: records::Settings,
}

impl HeapPrograms {
    pub fn load(settings: &Settings, pids: &[u32]) -> Result<(Self, Ring)> {
        ensure!(
            Heartbeat::is_supported(),
            "cannot find the kernel's BTF; mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF"
        );
        let load = || {
            let mut object = Object::load(ObjectName::Heap, &[("EVENTS", RING_BYTES)])?;
            let family = Family::follow(&mut object, pids)?;
            object.attach_to_tracepoint("note_exec", "sched_process_exec")?;
            object.attach_to_tracepoint("note_exit", "sched_process_exit")?;
            Ok((object, family))
        };
        let (object, family) = load().map_err(|error: anyhow::Error| {
            anyhow!(
                "the kernel refused BPF: {}; `lineheat doctor` shows what it lacks",
                error.root_cause()
            )
        })?;
        let ring = Ring::new(object.map_descriptor("EVENTS")?, RING_BYTES as usize)
            .context("cannot map the ring of events")?;
        let kernel = Self {
            family,
            waiting: object.map("WAITING")?,
            stackless_sites: object.map("PLAIN_SITES")?,
            settings: records::Settings {
                sample_bytes: settings.sample_bytes.into(),
                stack_bytes: stack_bytes(settings),
                is_recording: 0,
            },
            object,
        };
        Ok((kernel, ring))
    }

    /// Switches all probes on or off at one moment, however long they take to attach and to remove.
    pub fn set_recording(&self, is_recording: bool) -> Result<()> {
        let settings = records::Settings {
            is_recording: is_recording.into(),
            ..self.settings
        };
        self.object
            .map("SETTINGS")?
            .insert(&0u32, &settings)
            .context("cannot switch the probes")
    }

    pub fn losses(&self) -> Result<Losses> {
        self.object
            .map("LOSSES")?
            .get(&0u32)?
            .context("cannot read the count of lost events")
    }
}
