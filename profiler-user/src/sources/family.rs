//! Telling a BPF object whose tasks to follow. `profiler-ebpf/common/family.rs` is the other side.

use crate::{
    kernel::{
        bpf::{Map, Object},
        privileged::ProcEntry,
        tasks,
    },
    process::procfs,
};
use anyhow::Result;
use lineheat_model::profile::Run;
use lineheat_records::family::Family as Record;
use std::{fs, os::unix::fs::MetadataExt};

/// The kernel's `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

pub struct Family {
    /// The processes whose descendants are followed.
    pub ancestors: Map<u32, u8>,
    record: Map<u32, Record>,
}

impl Family {
    /// Follows `pids` and whatever they start from now on. With none, any task may be the target's.
    pub fn follow(object: &mut Object, pids: &[u32]) -> Result<Self> {
        let family = Self {
            ancestors: object.map("ANCESTORS")?,
            record: object.map("FAMILY")?,
        };
        let namespace = fs::metadata("/proc/self/ns/pid")
            .ok()
            .filter(|file| file.ino() != INITIAL_PID_NAMESPACE);
        let (namespace_device, namespace_inode) =
            namespace.map_or((0, 0), |file| (file.dev(), file.ino()));
        // From inside a container, the kernel gives ids only for that container's own namespace.
        let is_nested = |&pid: &u32| {
            procfs::open(pid, ProcEntry::PidNamespace)
                .and_then(|file| file.metadata())
                .is_ok_and(|file| file.ino() != namespace_inode)
        };
        let is_incomplete = pids.is_empty()
            || (namespace_inode != 0 && tasks::has_own_proc() && pids.iter().any(is_nested));
        family.record.insert(
            &0,
            &Record {
                namespace_device,
                namespace_inode,
                is_incomplete: is_incomplete.into(),
            },
        )?;
        pids.iter()
            .try_for_each(|pid| family.ancestors.insert(pid, &0))?;
        object.attach_to_tracepoint("release_task", "sched_process_free")?;
        object.attach_to_tracepoint("adopt_task", "task_newtask")?;
        Ok(family)
    }

    /// Marks the run if the kernel could not know some tasks. It is for a collector that cannot make up for them.
    pub fn mark_if_incomplete(&self, run: &mut Run) {
        let warning = "some of the target's threads could not be followed, so counts may be too low; \
                       give it fewer threads, and run lineheat in its PID namespace or on the host";
        if self
            .record
            .get(&0)
            .ok()
            .flatten()
            .is_some_and(|record| record.is_incomplete != 0)
        {
            run.mark_incomplete(warning.to_owned());
        }
    }
}
