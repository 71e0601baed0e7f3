//! Telling a BPF object which tasks belong to the target. The programs' side is in
//! `profiler-ebpf/common/family.rs`.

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

/// The inode of the initial PID namespace, which the kernel calls `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

pub struct Family {
    /// The processes whose descendants are followed.
    pub ancestors: Map<u32, u8>,
    /// An array with one entry, which the programs update too.
    record: Map<u32, Record>,
}

impl Family {
    /// Follows `pids` and every task that they start from now on. If `pids` is empty, any task may
    /// be the target's.
    pub fn follow(object: &mut Object, pids: &[u32]) -> Result<Self> {
        let family = Self {
            ancestors: object.map("ANCESTORS")?,
            record: object.map("FAMILY")?,
        };
        // The programs take zeros for the initial namespace.
        let mut record = Record {
            namespace_device: 0,
            namespace_inode: 0,
            is_incomplete: pids.is_empty().into(),
        };
        if let Ok(namespace) = fs::metadata("/proc/self/ns/pid")
            && namespace.ino() != INITIAL_PID_NAMESPACE
        {
            record.namespace_device = namespace.dev();
            record.namespace_inode = namespace.ino();
            // Inside a container, the kernel gives the programs ids only for that container's own
            // namespace, and not for nested ones.
            let is_nested = |&pid: &u32| is_in_other_namespace(pid, namespace.ino());
            if tasks::has_own_proc() && pids.iter().any(is_nested) {
                record.is_incomplete = 1;
            }
        }
        family.record.insert(&0, &record)?;
        for pid in pids {
            family.ancestors.insert(pid, &0)?;
        }
        object.attach_to_tracepoint("release_task", "sched_process_free")?;
        object.attach_to_tracepoint("adopt_task", "task_newtask")?;
        Ok(family)
    }

    /// Marks the run as incomplete if the programs could not follow every task. A collector calls
    /// this if it has no other way to see those tasks.
    pub fn mark_if_incomplete(&self, run: &mut Run) {
        let warning = "some of the target's threads could not be followed, so counts may be too low; \
                       give it fewer threads, and run lineheat in its PID namespace or on the host";
        if let Ok(Some(record)) = self.record.get(&0)
            && record.is_incomplete != 0
        {
            run.mark_incomplete(warning.to_owned());
        }
    }
}

fn is_in_other_namespace(pid: u32, own_inode: u64) -> bool {
    procfs::open(pid, ProcEntry::PidNamespace)
        .and_then(|file| file.metadata())
        .is_ok_and(|namespace| namespace.ino() != own_inode)
}
