//! Resolves the locations of a recording, several modules at a time, and stores the results in its
//! profile.

use super::{
    Interner, ResolvedAddresses, Symbolizer,
    dwarf::DwarfFrame,
    identical_code::{self, AddressCost},
    lock, perf_map,
};
use crate::{
    elf::{ElfAddr, ElfFile},
    recording::{Binary, Recording},
};
use lineheat_model::profile::{
    Location, LocationId, Miss, Module, ModuleId, ModuleKind, Place, Profile, Table, function,
};
use std::{cmp::Reverse, sync::Mutex, thread};

/// This limit is not the number of CPUs, because a thread that waits for a download uses none.
const MAX_CONCURRENT_MODULES: usize = 8;

/// The unresolved locations of one module, in order of offset.
struct ModuleTask {
    module: ModuleId,
    locations: Vec<LocationId>,
}

/// The outcome of a [`ModuleTask`].
struct ModuleResult {
    module: ModuleId,
    locations: Vec<LocationResult>,
    /// The reason to give for a location that has an address but no source file.
    miss: Miss,
    warnings: Vec<String>,
    /// Warnings about the figures themselves, which are saved in the profile too.
    accuracy_warnings: Vec<String>,
}

struct LocationResult {
    id: LocationId,
    address: Option<ElfAddr>,
    /// The frames, innermost first. The list is empty if nothing is known about the address.
    frames: Vec<DwarfFrame>,
}

/// The self cost of each part of a profile, summed over the metrics that the margin shows.
struct SelfCosts {
    by_location: Table<LocationId, u64>,
    by_module: Table<ModuleId, u64>,
    total: u64,
}

impl Symbolizer {
    /// Resolves every location that has no line yet, and returns warnings.
    pub fn resolve(&self, recording: &mut Recording) -> Vec<String> {
        let profile = &recording.profile;
        let costs = SelfCosts::of(profile);
        let module_costs = profile.modules.iter().zip(costs.by_module.iter().copied());
        self.finder.set_module_costs(module_costs.collect());

        let mut results = self.run_tasks(recording, tasks_by_cost(profile, &costs), &costs);
        // The ids of functions and files must not depend on which thread finished first.
        results.sort_by_key(|result| result.module);

        let profile = &mut recording.profile;
        let mut interner = Interner::of(profile);
        let mut warnings = Vec::new();
        for result in results {
            for location in result.locations {
                store_location(profile, &mut interner, location, result.miss);
            }
            warnings.extend(result.warnings);
            warnings.extend(save_new_warnings(profile, result.accuracy_warnings));
        }
        if let Some(cache) = &self.cache {
            cache.evict(self);
        }
        warnings
    }

    /// Runs the tasks on several threads, which take them in order.
    fn run_tasks(
        &self,
        recording: &Recording,
        tasks: Vec<ModuleTask>,
        costs: &SelfCosts,
    ) -> Vec<ModuleResult> {
        // A series runs for long, so it saves memory by reading one module at a time.
        let thread_count = match self.cache {
            Some(_) => 1,
            None => tasks.len().min(MAX_CONCURRENT_MODULES),
        };
        let queue = Mutex::new(tasks.into_iter());
        let next_task = || lock(&queue).next();
        let work = || {
            let mut results = Vec::new();
            while let Some(task) = next_task() {
                results.push(self.run_task(recording, &task, costs));
            }
            results
        };
        thread::scope(|scope| {
            let mut workers = Vec::new();
            for _ in 1..thread_count {
                // If a thread cannot be started, the others do its share.
                if let Ok(worker) = thread::Builder::new().spawn_scoped(scope, work) {
                    workers.push(worker);
                }
            }
            let mut results = work();
            for worker in workers {
                match worker.join() {
                    Ok(more) => results.extend(more),
                    Err(panic) => std::panic::resume_unwind(panic),
                }
            }
            results
        })
    }

    fn run_task(
        &self,
        recording: &Recording,
        task: &ModuleTask,
        costs: &SelfCosts,
    ) -> ModuleResult {
        match recording.binaries[task.module].jit_pid {
            Some(pid) => resolve_jit_code(recording, task, pid),
            None => self.resolve_elf_code(recording, task, costs),
        }
    }

    fn resolve_elf_code(
        &self,
        recording: &Recording,
        task: &ModuleTask,
        costs: &SelfCosts,
    ) -> ModuleResult {
        let profile = &recording.profile;
        let module = &profile.modules[task.module];
        let mut binary = recording.binaries[task.module].clone();

        // Only the segments of the mapped file can turn an offset into an address.
        let has_no_address = |&id: &LocationId| profile.locations[id].address.is_none();
        let mut executable = None;
        if binary.elf.is_none() && task.locations.iter().any(has_no_address) {
            executable = self.finder.executable(module, &binary, true);
            binary.elf = executable.clone();
        }
        let mut locations = Vec::with_capacity(task.locations.len());
        for &id in &task.locations {
            locations.push(LocationResult {
                id,
                address: address_of(&profile.locations[id], executable.as_deref()),
                frames: Vec::new(),
            });
        }

        self.resolve_retired(module);
        let earlier = lock(&self.resolved).remove(&module.id);
        let is_first_lookup = earlier.is_none();
        let addresses = distinct_addresses(&locations);
        let mut resolved = self.resolve_addresses(module, &binary, &addresses, earlier);
        // After an earlier lookup the files may be closed, and this check is not worth opening
        // them.
        let accuracy_warnings = if is_first_lookup {
            self.identical_code_warnings(module, &binary, &locations, costs)
        } else {
            Vec::new()
        };
        self.assign_frames(&mut resolved, &mut locations);

        let result = ModuleResult {
            module: task.module,
            locations,
            miss: resolved.miss,
            // Taking the warnings keeps a series from repeating them for each recording.
            warnings: std::mem::take(&mut resolved.warnings),
            accuracy_warnings,
        };
        if let Some(cache) = &self.cache {
            cache.insert(self, module, resolved);
        }
        result
    }

    /// Gives each location its frames. They are copied only if the cache will need them again.
    fn assign_frames(&self, resolved: &mut ResolvedAddresses, locations: &mut [LocationResult]) {
        for location in locations {
            let Some(ElfAddr(address)) = location.address else {
                continue;
            };
            let frames = match self.cache {
                Some(_) => resolved.frames.get(&address).cloned(),
                None => resolved.frames.remove(&address),
            };
            location.frames = frames.unwrap_or_default();
        }
    }

    fn identical_code_warnings(
        &self,
        module: &Module,
        binary: &Binary,
        locations: &[LocationResult],
        costs: &SelfCosts,
    ) -> Vec<String> {
        let mut sampled = Vec::new();
        for location in locations {
            let cost = costs.by_location[location.id];
            if let Some(ElfAddr(address)) = location.address
                && cost != 0
            {
                sampled.push(AddressCost { address, cost });
            }
        }
        if sampled.is_empty() {
            return Vec::new();
        }
        sampled.sort_unstable_by_key(|sampled| sampled.address);
        identical_code::warnings(
            module,
            &self.debug_files(module, binary),
            &sampled,
            costs.total,
        )
    }
}

/// Names the locations of a JIT module from the perf map of its process.
fn resolve_jit_code(recording: &Recording, task: &ModuleTask, pid: u32) -> ModuleResult {
    // The offset of a location in JIT code is its runtime address.
    let addresses: Vec<u64> = task
        .locations
        .iter()
        .filter_map(|&id| recording.profile.locations[id].offset)
        .map(|offset| offset.0)
        .collect();
    let names = perf_map::names(&recording.binaries[task.module], pid, &addresses);
    let mut locations = Vec::new();
    for (&id, name) in task.locations.iter().zip(names) {
        let name = name.as_deref().unwrap_or(Module::GENERATED);
        locations.push(LocationResult {
            id,
            address: None,
            frames: vec![DwarfFrame::named(name)],
        });
    }
    ModuleResult {
        module: task.module,
        locations,
        miss: Miss::NoDebuginfo,
        warnings: Vec::new(),
        accuracy_warnings: Vec::new(),
    }
}

fn address_of(location: &Location, executable: Option<&ElfFile>) -> Option<ElfAddr> {
    match location.address {
        Some(address) => Some(address),
        None => executable?.segments.address_of(location.offset?),
    }
}

/// Returns the addresses of the locations in ascending order, each once.
fn distinct_addresses(locations: &[LocationResult]) -> Vec<u64> {
    let mut addresses: Vec<u64> = locations
        .iter()
        .filter_map(|location| location.address)
        .map(|address| address.0)
        .collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

/// Writes a result into the profile. `miss` is the module's reason for having no source file.
fn store_location(
    profile: &mut Profile,
    interner: &mut Interner,
    result: LocationResult,
    miss: Miss,
) {
    let module = profile.locations[result.id].module;
    if !result.frames.is_empty() && !would_lose_name(profile, &result) {
        profile.locations[result.id].frames = result
            .frames
            .iter()
            .map(|frame| interner.frame(frame, module, profile))
            .collect();
    }
    let is_file = profile.modules[module].kind == ModuleKind::File;
    let location = &mut profile.locations[result.id];
    location.address = result.address;
    location.miss = if location.is_resolved() {
        None
    } else if is_file && result.address.is_none() {
        Some(Miss::UnreadableBinary)
    } else {
        Some(miss)
    };
}

/// Whether the result would replace a function's name with a placeholder. This happens when a
/// binary has been stripped since its profile was saved.
fn would_lose_name(profile: &Profile, result: &LocationResult) -> bool {
    let location = &profile.locations[result.id];
    let module = &profile.modules[location.module];
    let mut new_names = result
        .frames
        .iter()
        .filter_map(|frame| frame.function.as_ref());
    location.frames[0].function.is_some()
        && new_names.any(|name| function::is_stand_in(module, &name.text))
}

/// Adds to the first run the warnings that it does not have yet, and returns them.
fn save_new_warnings(profile: &mut Profile, mut warnings: Vec<String>) -> Vec<String> {
    let Some(run) = profile.runs.first_mut() else {
        return Vec::new();
    };
    warnings.retain(|warning| !run.warnings.contains(warning));
    run.warnings.extend_from_slice(&warnings);
    warnings
}

impl SelfCosts {
    fn of(profile: &Profile) -> Self {
        let mut by_location = profile.locations.map(|_| 0u64);
        for sample in profile.runs.iter().flat_map(|run| run.samples.iter()) {
            let Place::Stack(stack) = sample.key.place else {
                continue;
            };
            let cost = &mut by_location[profile.stacks[stack].location];
            for &metric in &profile.margin {
                *cost = cost.saturating_add(sample.values.get(metric).copied().unwrap_or(0));
            }
        }
        let mut by_module = profile.modules.map(|_| 0u64);
        let mut total = 0u64;
        for (id, location) in profile.locations.entries() {
            let cost = by_location[id];
            by_module[location.module] = by_module[location.module].saturating_add(cost);
            total = total.saturating_add(cost);
        }
        Self {
            by_location,
            by_module,
            total,
        }
    }
}

/// Returns a task for each module that has unresolved locations, with the costliest module first.
fn tasks_by_cost(profile: &Profile, costs: &SelfCosts) -> Vec<ModuleTask> {
    let mut unresolved = profile.modules.map(|_| Vec::new());
    for (id, location) in profile.locations.entries() {
        if location.offset.is_some() && !location.is_resolved() {
            unresolved[location.module].push(id);
        }
    }
    let mut tasks = Vec::new();
    for (module, _) in profile.modules.entries() {
        let mut locations = std::mem::take(&mut unresolved[module]);
        if !locations.is_empty() {
            locations.sort_by_key(|&id| profile.locations[id].offset);
            tasks.push(ModuleTask { module, locations });
        }
    }
    tasks.sort_by_key(|task| Reverse(costs.by_module[task.module]));
    tasks
}
