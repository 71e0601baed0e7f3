//! Attaches a file's probes, so that they disturb other processes as little as this kernel allows.
//!
//! An allocator's probes are on the followed processes only. The gates for fork and exec have to be
//! on every process that maps the C library, since a new child has no probes of its own. Before
//! Linux 6.12, so does the loader's gate. Other processes pay one trap each time they pass a gate.
//!
//! Before Linux 6.10, probes are removed one at a time, so lineheat takes some seconds to exit. See
//! [`SingleLinks`] for what else changes there.

use super::{allocators::ProbePlan, kernel::HeapPrograms};
use crate::{
    elf::ElfFile,
    kernel::{
        self,
        bpf::MultiSupport,
        uprobe::{self, Detaching, Point, ProbeScope, Probes},
    },
};
use anyhow::Result;
use lineheat_records::heap::SHARED;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    os::unix::fs::MetadataExt,
    rc::Rc,
    sync::{Arc, Weak},
    thread,
};

/// Identifies one version of a file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileKey {
    device: u64,
    inode: u64,
    modified_seconds: i64,
    modified_nanoseconds: i64,
}

/// A file, with the plan for its probes.
pub struct PlannedFile {
    key: FileKey,
    elf: Arc<ElfFile>,
    pub plan: Rc<ProbePlan>,
}

pub struct Placement {
    kernel: Rc<HeapPrograms>,
    plans: FxHashMap<FileKey, Rc<ProbePlan>>,
    by_process: FxHashMap<u32, FxHashMap<FileKey, Vec<Arc<Probes>>>>,
    /// The gates that are on every process that maps a file. They last while a followed process
    /// uses them.
    shared_gates: FxHashMap<FileKey, Weak<Probes>>,
    /// Present if the kernel needs a separate link for each probe.
    single_links: Option<SingleLinks>,
    /// Whether the probes are being removed, so that no more are placed.
    is_detached: bool,
}

/// The state for a kernel without working multi-uprobe links. There, removing a probe takes a tenth
/// of a second, and blocks the placing of others. So no probe is removed before the end.
/// Descendants share probes that are on every process, which slows other users of their allocator
/// too.
#[derive(Default)]
struct SingleLinks {
    /// The processes that the user named, which get probes of their own.
    targets: FxHashSet<u32>,
    /// The files whose allocator has probes on every process.
    shared_allocators: FxHashSet<FileKey>,
    /// The probes of processes that have ended.
    kept: Vec<Arc<Probes>>,
}

impl Placement {
    pub fn new(kernel: Rc<HeapPrograms>, targets: &[u32]) -> Result<Self> {
        let is_slow = uprobe::multi_support() != MultiSupport::Full;
        let single_links = is_slow.then(|| SingleLinks {
            targets: targets.iter().copied().collect(),
            ..SingleLinks::default()
        });
        Ok(Self {
            kernel,
            plans: FxHashMap::default(),
            by_process: FxHashMap::default(),
            shared_gates: FxHashMap::default(),
            single_links,
            is_detached: false,
        })
    }

    /// Returns the plan for a file, or `None` if it is not on disk as it was mapped.
    pub fn plan(&mut self, elf: Arc<ElfFile>) -> Option<PlannedFile> {
        let file = &elf.mapped().filter(|_| !elf.was_rewritten())?.metadata;
        let key = FileKey {
            device: file.dev(),
            inode: file.ino(),
            modified_seconds: file.mtime(),
            modified_nanoseconds: file.mtime_nsec(),
        };
        let plan = self
            .plans
            .entry(key)
            .or_insert_with(|| Rc::new(ProbePlan::of(&elf)));
        Some(PlannedFile {
            key,
            plan: Rc::clone(plan),
            elf,
        })
    }

    /// Whether the process's calls to an allocator in `file` would go unseen.
    pub fn misses(&self, pid: u32, file: &PlannedFile) -> bool {
        let is_shared = self
            .single_links
            .as_ref()
            .is_some_and(|single_links| single_links.shared_allocators.contains(&file.key));
        file.plan.has_allocator() && !is_shared && !self.has_placed(pid, file)
    }

    fn has_placed(&self, pid: u32, file: &PlannedFile) -> bool {
        self.by_process
            .get(&pid)
            .is_some_and(|files| files.contains_key(&file.key))
    }

    /// Attaches the file's probes to the process, unless they are attached already.
    pub fn place(&mut self, pid: u32, file: &PlannedFile) -> Result<()> {
        if self.is_detached || self.has_placed(pid, file) {
            return Ok(());
        }
        if !self.by_process.contains_key(&pid) {
            self.kernel.family.ancestors.insert(&pid, &0)?;
        }
        let PlannedFile { key, elf, plan } = file;
        let process = ProbeScope::Processes(&[pid]);
        let attach = |program, points: &[Point], scope| {
            uprobe::attach(&self.kernel.object, program, elf, points, scope).map(Arc::new)
        };
        // Before Linux 6.12, a probe cannot be put on one more process while a thread waits in it.
        let mut shared_gates = plan.child_gates.clone();
        let mut own_gates: &[Point] = &[];
        if self.single_links.is_none() && kernel::version() >= [6, 12, 0] {
            own_gates = &plan.loader_gates;
        } else {
            shared_gates.extend(&plan.loader_gates);
        }
        let gates = match self.shared_gates.get(key).and_then(Weak::upgrade) {
            Some(gates) => gates,
            None => attach("hold", &shared_gates, ProbeScope::Everything)?,
        };
        self.shared_gates.insert(*key, Arc::downgrade(&gates));
        let mut probes = vec![gates, attach("hold", own_gates, process)?];

        let is_shared = self
            .single_links
            .as_ref()
            .is_some_and(|single_links| !single_links.targets.contains(&pid));
        let scope = if is_shared {
            ProbeScope::Everything
        } else {
            process
        };
        let mark = if is_shared { SHARED } else { 0 };
        if self.misses(pid, file) {
            // The exits are attached first, so that no call is seen to start and never to end.
            for (program, points) in [("leave", &plan.exits), ("enter", &plan.entries)] {
                let points = Vec::from_iter(points.iter().map(|&at| Point {
                    cookie: at.cookie | mark,
                    ..at
                }));
                probes.push(attach(program, &points, scope)?);
            }
            log::info!(
                "pid {pid}: {} probes are on an allocator",
                plan.entries.len() + plan.exits.len()
            );
        }
        if is_shared && let Some(single_links) = &mut self.single_links {
            single_links.shared_allocators.insert(*key);
        }
        self.by_process.entry(pid).or_default().insert(*key, probes);
        Ok(())
    }

    /// Stops following a process, and removes its probes if this kernel can do so cheaply.
    pub fn forget(&mut self, pid: u32) {
        let _ = self.kernel.family.ancestors.remove(&pid);
        let probes = self
            .by_process
            .remove(&pid)
            .unwrap_or_default()
            .into_values()
            .flatten();
        match &mut self.single_links {
            Some(single_links) => {
                single_links.targets.remove(&pid);
                single_links.kept.extend(probes);
            }
            None => {
                // Removing each link waits for an RCU grace period, so another thread does it.
                let _ = thread::Builder::new()
                    .name("detach".to_owned())
                    .spawn(move || drop(probes));
            }
        }
    }

    /// Starts to remove all probes. The record of where they were stays, for the events that are
    /// yet to be read.
    pub fn detach(&mut self) -> Detaching {
        self.is_detached = true;
        let mut in_place = self
            .single_links
            .as_mut()
            .map(|single_links| std::mem::take(&mut single_links.kept))
            .unwrap_or_default();
        for probes in self.by_process.values_mut().flat_map(FxHashMap::values_mut) {
            in_place.append(probes);
        }
        let mut all = Probes::default();
        // Gates that several processes share are handed over by the last of them.
        for probes in in_place.into_iter().filter_map(Arc::into_inner) {
            all.append(probes);
        }
        all.detach()
    }
}
