//! User space's side of the heap programs: loading them, and their maps.

use super::{Settings, ring::Ring};
use crate::kernel::bpf::{self, Map, Object};
use anyhow::{Context, Result, bail, ensure};
use lineheat_records::heap::{self as records, CallSite, Losses};
use std::{fs, os::unix::fs::MetadataExt, path::Path};

const RING_BYTES: u32 = 16 << 20;
/// The kernel's `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

pub struct Kernel {
    pub object: Object,
    /// The processes that stop at gates.
    pub followed: Map<u32, u8>,
    /// The threads at a gate. Each goes on once it is removed.
    pub waiting: Map<u32, u8>,
    pub plain_sites: Map<CallSite, u8>,
    settings: records::Settings,
}

impl Kernel {
    pub fn load(settings: &Settings) -> Result<(Self, Ring)> {
        // The helper by which a waiting thread yields needs it.
        ensure!(
            Path::new("/sys/kernel/btf/vmlinux").exists(),
            "cannot find the kernel's BTF; mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF"
        );
        let loaded = Object::load(bpf::object!("heap"), &[("EVENTS", RING_BYTES)]).and_then(|mut object| {
            for change in ["fork", "exec", "exit"] {
                object.attach_tracepoint(&format!("note_{change}"), &format!("sched_process_{change}"))?;
            }
            Ok(object)
        });
        let object = match loaded {
            Ok(object) => object,
            Err(error) => {
                bail!("the kernel refused BPF: {}; `lineheat doctor` shows what it lacks", error.root_cause())
            }
        };
        let Some(aya::maps::Map::RingBuf(events)) = object.ebpf.map("EVENTS") else {
            bail!("the BPF object has no ring");
        };
        let ring = Ring::new(events.fd(), RING_BYTES as usize).context("cannot map the ring of events")?;
        let namespace = fs::metadata("/proc/self/ns/pid").ok().filter(|file| file.ino() != INITIAL_PID_NAMESPACE);
        let (namespace_device, namespace_inode) = namespace.map_or((0, 0), |file| (file.dev(), file.ino()));
        let kernel = Self {
            followed: object.map("FOLLOWED")?,
            waiting: object.map("WAITING")?,
            plain_sites: object.map("PLAIN_SITES")?,
            settings: records::Settings {
                namespace_device,
                namespace_inode,
                sample_bytes: settings.sample_bytes.into(),
                stack_bytes: settings.stack_bytes,
                is_recording: 0,
            },
            object,
        };
        Ok((kernel, ring))
    }

    /// Switches all probes at one moment, however long they take to place and to remove.
    pub fn set_recording(&self, is_recording: bool) -> Result<()> {
        let settings = records::Settings { is_recording: is_recording.into(), ..self.settings };
        self.object.map("SETTINGS")?.insert(&0u32, &settings).context("cannot switch the probes")
    }

    pub fn losses(&self) -> Result<Losses> {
        self.object.map("LOSSES")?.get(&0u32)?.context("cannot read the count of lost events")
    }
}
