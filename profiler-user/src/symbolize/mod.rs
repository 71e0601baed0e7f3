//! Giving each location its functions, files and lines.

pub mod assembly;
pub mod demangle;
pub mod dwarf;
mod folded;
mod go;
mod memory;
mod module;
mod overloads;
pub mod perf_map;

pub use module::describe;
pub use overloads::name_overloads;

use crate::{
    elf::ElfAddr,
    locate::{DebugFiles, Finder},
    recording::{Binary, Recording},
};
use dwarf::{DebugInfo, DwarfFrame, FunctionName};
use lineheat_model::profile::{
    Frame, LocationId, Miss, Module, ModuleId, ModuleKind, Names, Place, Profile, Table, function,
};
use memory::Memory;
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    ops::Range,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    thread,
};

/// Threads that wait on downloads use no CPU, so this is not the CPU count.
const MODULES_AT_ONCE: usize = 8;

pub struct Symbolizer {
    pub finder: Finder,
    /// By module id.
    found: Mutex<FxHashMap<String, Arc<OnceLock<Arc<DebugFiles>>>>>,
    /// By module id: what was resolved ahead, so that the file could be given up.
    ahead: Mutex<FxHashMap<String, Resolved>>,
    /// By module id: files that the recording has given up, each with its sorted addresses that are yet to be resolved.
    retired: Mutex<FxHashMap<String, (Binary, Vec<u64>)>>,
    /// If it serves a series of recordings.
    memory: Option<Memory>,
}

/// The frames at some addresses of one module.
struct Resolved {
    frames: FxHashMap<u64, Vec<DwarfFrame>>,
    /// Why an address may have no file.
    miss: Miss,
    warnings: Vec<String>,
}

/// What was learnt of one module's locations.
struct Answer {
    module: ModuleId,
    locations: Vec<(LocationId, Option<ElfAddr>, Vec<DwarfFrame>)>,
    /// Why a location that has an address may have no file.
    miss: Miss,
    warnings: Vec<String>,
    /// Those that bear on the figures, and are saved with them.
    doubts: Vec<String>,
}

/// What fell at each location itself, on the metrics of the margin, and its sum.
struct Heat {
    locations: Table<LocationId, u64>,
    whole: u64,
}

impl Symbolizer {
    pub fn new(finder: Finder) -> Arc<Self> {
        Arc::new(Self::with_memory(finder, None))
    }

    /// It keeps what one recording resolved for the next, within bounds.
    pub fn for_series(finder: Finder) -> Self {
        Self::with_memory(finder, Some(Memory::default()))
    }

    fn with_memory(finder: Finder, memory: Option<Memory>) -> Self {
        Self {
            finder,
            found: Mutex::default(),
            ahead: Mutex::default(),
            retired: Mutex::default(),
            memory,
        }
    }

    /// Searches once for each module, however many threads ask.
    pub fn debug_files(&self, module: &Module, binary: &Binary) -> Arc<DebugFiles> {
        let slot = Arc::clone(
            self.found
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(module.id.clone())
                .or_default(),
        );
        let search = || Arc::new(self.finder.debug_files(module, binary));
        match slot.get_or_init(search) {
            files if files.were_rewritten() => search(),
            files => Arc::clone(files),
        }
    }

    /// Frees the debuginfo, in the background. Whoever needs it later searches again.
    pub fn release(&self) {
        if self.memory.is_some() {
            return;
        }
        let found = std::mem::take(&mut *self.found.lock().unwrap_or_else(PoisonError::into_inner));
        let _ = thread::Builder::new().spawn(move || drop(found));
    }

    /// Takes over a file that the recording has given up, until [`resolve_retired`](Self::resolve_retired).
    pub fn retire(&self, module: &Module, binary: Binary, addresses: Vec<u64>) {
        self.retired
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(module.id.clone(), (binary, addresses));
    }

    /// If the module's file is retired, resolves its addresses now, and frees the file.
    pub fn resolve_retired(&self, module: &Module) {
        // The lock is held throughout, so that the end of the recording cannot come in between.
        let mut ahead = self.ahead.lock().unwrap_or_else(PoisonError::into_inner);
        let retired = self
            .retired
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&module.id);
        if let Some((binary, addresses)) = retired {
            let resolved = self.frames(module, &binary, &addresses, ahead.remove(&module.id));
            ahead.insert(module.id.clone(), resolved);
            self.found
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .remove(&module.id);
        }
    }

    /// Reads the user's sources that the module was built from, so that later edits to them do not matter.
    /// It gives up as soon as `is_wanted` turns false.
    pub fn snapshot_sources(&self, module: &Module, binary: &Binary, is_wanted: impl Fn() -> bool) {
        let files = self.debug_files(module, binary);
        let Some(info) = files
            .dwarf
            .as_deref()
            .and_then(|elf| DebugInfo::new(&files, elf).ok())
        else {
            return;
        };
        let sources = info.source_files(&is_wanted);
        if is_wanted() {
            self.finder.snapshot_sources(module, binary, sources);
        }
    }

    /// Adds the frames at those of the sorted `addresses` that are not `known`.
    fn frames(
        &self,
        module: &Module,
        binary: &Binary,
        addresses: &[u64],
        known: Option<Resolved>,
    ) -> Resolved {
        let is_new = |address: &u64| {
            known
                .as_ref()
                .is_none_or(|known| !known.frames.contains_key(address))
        };
        let addresses: Vec<u64> = addresses.iter().copied().filter(is_new).collect();
        let mut frames = match known {
            Some(known) if addresses.is_empty() => return known,
            known => known.map(|known| known.frames).unwrap_or_default(),
        };
        let files = self.debug_files(module, binary);
        let mut warnings = files.warnings.clone();
        let indexes = self
            .memory
            .as_ref()
            .map(|memory| memory.indexes(module, &files));
        let (found, mut miss) = module::frames(
            module,
            &files,
            &addresses,
            indexes.as_deref(),
            &mut warnings,
        );
        if files.were_rewritten() {
            warnings = vec![format!(
                "{} was rewritten while it was read; run again when it is at rest",
                module.path
            )];
            miss = Miss::UnreadableBinary;
        } else {
            frames.extend(addresses.into_iter().zip(found));
        }
        Resolved {
            frames,
            miss,
            warnings,
        }
    }

    /// Resolves every location that has no line yet, and returns warnings.
    pub fn resolve(&self, recording: &mut Recording) -> Vec<String> {
        let heat = Heat::of(&recording.profile);
        let of_modules = heat.of_modules(&recording.profile);
        self.finder.set_module_costs(
            recording
                .profile
                .modules
                .iter()
                .zip(of_modules.iter().copied())
                .collect(),
        );
        let queue = Mutex::new(unresolved_by_heat(&recording.profile, &of_modules).into_iter());
        let next = || queue.lock().ok()?.next();
        let work = || {
            std::iter::from_fn(next)
                .map(|(module, locations)| self.answer(recording, module, &locations, &heat))
                .collect()
        };
        let mut answers: Vec<Answer> = thread::scope(|scope| {
            // Modules that are read at once are in memory at once.
            let count = if self.memory.is_some() {
                1
            } else {
                recording.profile.modules.len().min(MODULES_AT_ONCE)
            };
            let helpers: Vec<_> = (1..count)
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let mut answers: Vec<Answer> = work();
            for helper in helpers {
                answers.extend(
                    helper
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
            answers
        });
        answers.sort_by_key(|answer| answer.module);

        let profile = &mut recording.profile;
        let mut names = Names::of(profile);
        let mut warnings = Vec::new();
        for answer in answers {
            for (id, address, frames) in answer.locations {
                profile.locations[id].address = address;
                // A saved profile may have the names of a binary that has been stripped since.
                let is_stand_in = |name: &FunctionName| {
                    function::is_stand_in(&profile.modules[answer.module], &name.text)
                };
                let is_worse = profile.locations[id].frames[0].function.is_some()
                    && frames
                        .iter()
                        .flat_map(|frame| &frame.function)
                        .any(is_stand_in);
                if !frames.is_empty() && !is_worse {
                    profile.locations[id].frames = frames
                        .iter()
                        .map(|frame| intern(frame, answer.module, &mut names, profile))
                        .collect();
                }
                let is_unreadable =
                    address.is_none() && profile.modules[answer.module].kind == ModuleKind::File;
                let location = &mut profile.locations[id];
                location.miss = (!location.is_resolved()).then_some(if is_unreadable {
                    Miss::UnreadableBinary
                } else {
                    answer.miss
                });
            }
            warnings.extend(answer.warnings);
            if let Some(run) = profile.runs.first_mut() {
                let new = Vec::from_iter(
                    answer
                        .doubts
                        .into_iter()
                        .filter(|doubt| !run.warnings.contains(doubt)),
                );
                run.warnings.extend_from_slice(&new);
                warnings.extend(new);
            }
        }
        self.memory.iter().for_each(|memory| memory.trim(self));
        warnings
    }

    fn answer(
        &self,
        recording: &Recording,
        id: ModuleId,
        locations: &[LocationId],
        heat: &Heat,
    ) -> Answer {
        let Recording { profile, binaries } = recording;
        let module = &profile.modules[id];
        let binary = &binaries[id];
        let locations = locations.iter().map(|&id| (id, &profile.locations[id]));
        if let Some(pid) = binary.jit_pid {
            let addresses: Vec<u64> = locations
                .clone()
                .filter_map(|(_, location)| Some(location.offset?.0))
                .collect();
            let names = perf_map::names(binary, pid, &addresses).into_iter();
            let frames =
                names.map(|name| vec![module::named(name.as_deref().unwrap_or(Module::GENERATED))]);
            let locations = locations
                .zip(frames)
                .map(|((id, _), frames)| (id, None, frames))
                .collect();
            return Answer {
                module: id,
                locations,
                miss: Miss::NoDebuginfo,
                warnings: Vec::new(),
                doubts: Vec::new(),
            };
        }

        // Only the mapped file's own segments turn an offset into an address.
        let lacks_addresses = binary.elf.is_none()
            && locations
                .clone()
                .any(|(_, location)| location.address.is_none());
        let executable = lacks_addresses
            .then(|| self.finder.executable(module, binary, true))
            .flatten();
        let located: Vec<(LocationId, Option<ElfAddr>)> = locations
            .map(|(id, location)| {
                (
                    id,
                    location
                        .address
                        .or_else(|| executable.as_ref()?.segments.address_of(location.offset?)),
                )
            })
            .collect();
        let mut addresses: Vec<u64> = located
            .iter()
            .filter_map(|(_, address)| Some(address.as_ref()?.0))
            .collect();
        addresses.sort_unstable();
        addresses.dedup();

        let binary = Binary {
            elf: binary.elf.clone().or(executable),
            ..binary.clone()
        };
        self.resolve_retired(module);
        let ahead = self
            .ahead
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&module.id);
        let mut hit = Vec::from_iter(
            located
                .iter()
                .filter_map(|&(id, at)| Some((at?.0, heat.locations[id]))),
        );
        hit.retain(|&(_, heat)| heat != 0 && ahead.is_none());
        hit.sort_unstable();
        let Resolved {
            mut frames,
            miss,
            warnings,
        } = self.frames(module, &binary, &addresses, ahead);
        let doubts = match hit.is_empty() {
            true => Vec::new(),
            false => folded::warnings(module, &self.debug_files(module, &binary), &hit, heat.whole),
        };
        let mut frames_at = |ElfAddr(address)| {
            if self.memory.is_some() {
                frames.get(&address).cloned()
            } else {
                frames.remove(&address)
            }
        };
        let locations = located
            .into_iter()
            .map(|(id, address)| {
                (
                    id,
                    address,
                    address.and_then(&mut frames_at).unwrap_or_default(),
                )
            })
            .collect();
        if let Some(memory) = &self.memory {
            memory.keep(
                self,
                module,
                Resolved {
                    frames,
                    miss,
                    warnings: Vec::new(),
                },
            );
        }
        Answer {
            module: id,
            locations,
            miss,
            warnings,
            doubts,
        }
    }
}

pub fn intern(
    frame: &DwarfFrame,
    module: ModuleId,
    names: &mut Names,
    profile: &mut Profile,
) -> Frame {
    let function = frame
        .function
        .as_ref()
        .map(|name| names.function(profile, name.to_function()));
    let file = frame.file.as_ref().map(|file| {
        names.file(
            profile,
            module,
            &file.spelling,
            file.md5.as_ref().map(|md5| &md5[..]),
        )
    });
    Frame {
        function,
        file,
        line: frame.line,
    }
}

impl Heat {
    fn of(profile: &Profile) -> Self {
        let mut locations = profile.locations.map(|_| 0u64);
        for sample in profile.runs.iter().flat_map(|run| run.samples.iter()) {
            if let Place::Stack(stack) = sample.key.place {
                let own = &mut locations[profile.stacks[stack].location];
                let values = profile
                    .margin
                    .iter()
                    .filter_map(|&at| sample.values.get(at));
                *own = values.fold(*own, |sum, &one| sum.saturating_add(one));
            }
        }
        Self {
            whole: locations
                .iter()
                .fold(0, |sum, &one| sum.saturating_add(one)),
            locations,
        }
    }

    fn of_modules(&self, profile: &Profile) -> Table<ModuleId, u64> {
        let mut modules = profile.modules.map(|_| 0u64);
        for (id, location) in profile.locations.entries() {
            modules[location.module] = modules[location.module].saturating_add(self.locations[id]);
        }
        modules
    }
}

/// Modules hottest first, each with its locations in order of offset.
fn unresolved_by_heat(
    profile: &Profile,
    heat: &Table<ModuleId, u64>,
) -> Vec<(ModuleId, Vec<LocationId>)> {
    let mut modules = heat.map(|&heat| (heat, Vec::new()));
    for (id, location) in profile
        .locations
        .entries()
        .filter(|(_, location)| location.offset.is_some() && !location.is_resolved())
    {
        modules[location.module].1.push(id);
    }
    let mut modules: Vec<_> = modules
        .entries()
        .filter(|(_, (_, locations))| !locations.is_empty())
        .collect();
    modules.sort_by_key(|(_, (heat, _))| Reverse(*heat));
    let sorted = |mut locations: Vec<LocationId>| {
        locations.sort_by_key(|&id| profile.locations[id].offset);
        locations
    };
    modules
        .into_iter()
        .map(|(id, (_, locations))| (id, sorted(locations.clone())))
        .collect()
}

/// The indices of those sorted `addresses` that lie in `range`.
fn indices_in(addresses: &[u64], range: Range<u64>) -> Range<usize> {
    let first = addresses.partition_point(|&address| address < range.start);
    first
        ..first
            + addresses[first..]
                .iter()
                .take_while(|&&address| address < range.end)
                .count()
}

/// [`indices_in`], for many ranges that mostly follow each other and hold no address.
struct Sweep<'a> {
    addresses: &'a [u64],
    /// The space between two addresses in which the last range ended.
    gap: Range<u64>,
}

impl<'a> Sweep<'a> {
    fn new(addresses: &'a [u64]) -> Self {
        Self {
            addresses,
            gap: 0..0,
        }
    }

    fn indices_in(&mut self, range: Range<u64>) -> Range<usize> {
        if self.gap.start <= range.start && range.end <= self.gap.end {
            return 0..0;
        }
        let indices = indices_in(self.addresses, range);
        let start = indices
            .end
            .checked_sub(1)
            .map_or(0, |index| self.addresses[index].saturating_add(1));
        self.gap = start..self.addresses.get(indices.end).copied().unwrap_or(u64::MAX);
        indices
    }
}
