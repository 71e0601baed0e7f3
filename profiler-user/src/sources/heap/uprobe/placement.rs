//! Placing a file's probes so that they bother other processes as little as this kernel allows.

use super::{allocators::Plan, kernel::Kernel};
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

/// A file's device, inode and time of change.
type FileKey = (u64, u64, i64, i64);

/// A file, with where its probes go.
pub struct Planned {
    key: FileKey,
    elf: Arc<ElfFile>,
    pub plan: Rc<Plan>,
}

pub struct Placement {
    kernel: Rc<Kernel>,
    plans: FxHashMap<FileKey, Rc<Plan>>,
    by_process: FxHashMap<u32, FxHashMap<FileKey, Vec<Arc<Probes>>>>,
    /// The gates that are on every process that maps a file, while a followed one does.
    shared_gates: FxHashMap<FileKey, Weak<Probes>>,
    /// Present if the kernel has one link for each probe.
    slow: Option<SlowKernel>,
    /// Whether the probes are being removed, so that no more are placed.
    is_detached: bool,
}

/// Here removing a probe takes a tenth of a second, and blocks the placing of others. So
/// none is removed before the end, and descendants share probes that are on every process.
#[derive(Default)]
struct SlowKernel {
    targets: FxHashSet<u32>,
    shared_allocators: FxHashSet<FileKey>,
    kept: Vec<Arc<Probes>>,
}

impl Placement {
    pub fn new(kernel: Rc<Kernel>, targets: &[u32]) -> Result<Self> {
        let is_slow = uprobe::multi_support() != MultiSupport::Full;
        let slow = is_slow.then(|| SlowKernel {
            targets: targets.iter().copied().collect(),
            ..SlowKernel::default()
        });
        let (plans, by_process, shared_gates) = Default::default();
        Ok(Self {
            kernel,
            plans,
            by_process,
            shared_gates,
            slow,
            is_detached: false,
        })
    }

    pub fn plan(&mut self, elf: Arc<ElfFile>) -> Option<Planned> {
        let file = &elf.mapped().filter(|_| !elf.was_rewritten())?.metadata;
        let key = (file.dev(), file.ino(), file.mtime(), file.mtime_nsec());
        Some(Planned {
            key,
            plan: Rc::clone(
                self.plans
                    .entry(key)
                    .or_insert_with(|| Rc::new(Plan::of(&elf))),
            ),
            elf,
        })
    }

    /// Whether the process's calls to an allocator in `file` would go unseen.
    pub fn misses(&self, pid: u32, file: &Planned) -> bool {
        let is_shared = self
            .slow
            .as_ref()
            .is_some_and(|slow| slow.shared_allocators.contains(&file.key));
        file.plan.has_allocator() && !is_shared && !self.has_placed(pid, file)
    }

    fn has_placed(&self, pid: u32, file: &Planned) -> bool {
        self.by_process
            .get(&pid)
            .is_some_and(|files| files.contains_key(&file.key))
    }

    /// Does nothing if it is done already.
    pub fn place(&mut self, pid: u32, file: &Planned) -> Result<()> {
        if self.is_detached || self.has_placed(pid, file) {
            return Ok(());
        }
        if !self.by_process.contains_key(&pid) {
            self.kernel.family.ancestors.insert(&pid, &0)?;
        }
        let Planned { key, elf, plan } = file;
        let process = ProbeScope::Processes(&[pid]);
        let attach = |program, points: &[Point], scope| {
            uprobe::attach(&self.kernel.object, program, elf, points, scope).map(Arc::new)
        };
        // Before Linux 6.12, a probe cannot be put on one more process while a thread waits in it.
        let (own_gates, shared_gates): (&[_], _) =
            match self.slow.is_none() && kernel::version() >= [6, 12, 0] {
                true => (&plan.loader_gates, plan.child_gates.clone()),
                false => (&[], [&plan.child_gates[..], &plan.loader_gates].concat()),
            };
        let gates = match self.shared_gates.get(key).and_then(Weak::upgrade) {
            Some(gates) => gates,
            None => attach("hold", &shared_gates, ProbeScope::Everything)?,
        };
        self.shared_gates.insert(*key, Arc::downgrade(&gates));
        let mut probes = vec![gates, attach("hold", own_gates, process)?];

        let is_shared = self
            .slow
            .as_ref()
            .is_some_and(|slow| !slow.targets.contains(&pid));
        let (scope, mark) = if is_shared {
            (ProbeScope::Everything, SHARED)
        } else {
            (process, 0)
        };
        if self.misses(pid, file) {
            // Exits first, so that no call is seen to start and never to end.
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
        if let Some(slow) = self.slow.as_mut().filter(|_| is_shared) {
            slow.shared_allocators.insert(*key);
        }
        self.by_process.entry(pid).or_default().insert(*key, probes);
        Ok(())
    }

    pub fn forget(&mut self, pid: u32) {
        let _ = self.kernel.family.ancestors.remove(&pid);
        let probes = self
            .by_process
            .remove(&pid)
            .unwrap_or_default()
            .into_values()
            .flatten();
        match &mut self.slow {
            Some(slow) => {
                slow.targets.remove(&pid);
                slow.kept.extend(probes);
            }
            // Each link waits for a grace period.
            None => drop(
                thread::Builder::new()
                    .name("detach".to_owned())
                    .spawn(move || drop(probes)),
            ),
        }
    }

    /// Starts to remove all probes. It remembers where they were, for the events that are yet to be read.
    pub fn detach(&mut self) -> Detaching {
        self.is_detached = true;
        let mut in_place = self
            .slow
            .as_mut()
            .map(|slow| std::mem::take(&mut slow.kept))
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
