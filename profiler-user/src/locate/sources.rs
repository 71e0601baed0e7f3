//! Finds the text of a profile's source files: lists the candidate paths of each file, tries them
//! in parallel, and then asks debuginfod for the files that are still missing.

use super::{
    Finder, lock,
    moved::{self, MovedSource, MovedSources, Places},
    priority,
    rust_src::{self, StandardLibraryPath, Toolchains},
    servers::SourceRequest,
    source_dirs::{SourceDirs, SuffixMatch},
    source_search::{BAZEL_BUILD_DIRECTORY, Candidate, Route, SourceSearch},
    trust::TrustedDirectories,
};
use crate::recording::{Binary, Recording};
use bstr::{BStr, BString};
use indexmap::{IndexMap, IndexSet};
use lineheat_analysis::query::own_code;
use lineheat_model::profile::{
    FileId, Module, Profile, SourceFile, Table,
    path::{self, as_path},
};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::LazyCell, env, path::Path, time::SystemTime};

/// A search that has not started, with the local paths to try in order.
struct PlannedSearch {
    search: SourceSearch,
    candidates: Vec<Candidate>,
}

impl Finder {
    /// Finds the text of each `wanted` file that has none, and returns warnings.
    ///
    /// `wanted` gives each file with its cost, and earlier files are downloaded first. `project`
    /// replaces the working directory in deciding which directories are trusted. The user's moved
    /// sources are found whether they are wanted or not, since their places tell whose they are.
    pub fn sources(
        &self,
        recording: &mut Recording,
        wanted: &[(FileId, u64)],
        ask_servers: bool,
        project: Option<&Path>,
    ) -> Vec<String> {
        let trusted = self.trusted_directories(&recording.profile, project);
        let moved = self.moved_sources(recording, project, trusted.as_ref());
        let plans = self.plan_searches(recording, wanted, &moved);
        self.search(recording, plans, wanted, ask_servers, trusted)
    }

    /// Like [`sources`](Self::sources), for a second pass over a profile. It asks the servers, and does not look for
    /// moved sources again.
    pub fn further_sources(
        &self,
        recording: &mut Recording,
        wanted: &[(FileId, u64)],
        project: Option<&Path>,
    ) -> Vec<String> {
        let trusted = self.trusted_directories(&recording.profile, project);
        let plans = self.plan_searches(recording, wanted, &IndexMap::new());
        self.search(recording, plans, wanted, true, trusted)
    }

    /// Returns the limits on what may be read, if the profile was recorded elsewhere.
    fn trusted_directories(
        &self,
        profile: &Profile,
        project: Option<&Path>,
    ) -> Option<TrustedDirectories> {
        profile
            .is_from_elsewhere
            .then(|| TrustedDirectories::new(&self.paths, project))
    }

    fn search(
        &self,
        recording: &mut Recording,
        plans: Vec<PlannedSearch>,
        wanted: &[(FileId, u64)],
        ask_servers: bool,
        trusted: Option<TrustedDirectories>,
    ) -> Vec<String> {
        let profile = &mut recording.profile;
        lineheat_analysis::workers::prepare();
        let mut searches: Vec<SourceSearch> = plans
            .into_par_iter()
            .map(|plan| self.search_locally(profile, plan, trusted.as_ref()))
            .collect();
        if ask_servers {
            self.search_servers(profile, wanted, &mut searches);
        }

        let trust_warning = trust_warning(&searches);
        let mut warnings = Vec::new();
        for search in searches {
            if let Some(error) = search.read_error {
                lock(&self.read_errors).insert(search.file.path.clone(), error);
            }
            profile.files[search.id] = search.file;
            warnings.extend(search.warnings);
        }
        warnings.extend(trust_warning);
        warnings
    }

    /// Looks in the user's projects for the sources that are not at their recorded paths.
    fn moved_sources(
        &self,
        recording: &Recording,
        project: Option<&Path>,
        trusted: Option<&TrustedDirectories>,
    ) -> IndexMap<FileId, MovedSource> {
        let profile = &recording.profile;
        let working_directory = env::current_dir().unwrap_or_default();
        let mut missing = Vec::new();
        for (id, file) in profile.files.entries() {
            let module = &profile.modules[file.module];
            if file.text.is_some() || !moved::may_have_moved(module, &file.path, &working_directory)
            {
                continue;
            }
            let binary = &recording.binaries[file.module];
            let candidates = self.direct_candidates(&file.spelling, &file.path, binary);
            if !candidates.iter().any(|candidate| candidate.path.is_file()) {
                missing.push(id);
            }
        }
        let search = MovedSources {
            profile,
            snapshots: &self.snapshots,
            indexes: &self.project_indexes,
            working_directory: &working_directory,
            project: project.unwrap_or(&working_directory),
            trusted,
        };
        search.find(&missing)
    }

    fn plan_searches(
        &self,
        recording: &Recording,
        wanted: &[(FileId, u64)],
        moved: &IndexMap<FileId, MovedSource>,
    ) -> Vec<PlannedSearch> {
        let profile = &recording.profile;
        let last_lines = last_lines(profile);
        let mut suffix_matches = self.suffix_matches(profile);
        let mut toolchains = Toolchains::default();
        let mut plans = Vec::new();
        let mut ids: IndexSet<FileId> = wanted.iter().map(|&(id, _)| id).collect();
        ids.extend(moved.keys());
        for id in ids {
            if profile.files[id].text.is_some() {
                continue;
            }
            let mut file = profile.files[id].clone();
            let binary = &recording.binaries[file.module];
            let mut candidates = self.direct_candidates(&file.spelling, &file.path, binary);
            let first_guess = candidates.len();
            if let Some(path) = toolchains.source(&file.path) {
                candidates.push(Candidate::new(path, Route::Toolchain));
            }
            if let Some(found) = suffix_matches.remove(&id) {
                candidates.push(Candidate::new(found.path, Route::Guessed));
            }
            if let Some(moved) = moved.get(&id) {
                // A directory that the user named outranks a search, but not the recorded path.
                let position = if moved.is_in_working_directory {
                    first_guess
                } else {
                    candidates.len()
                };
                candidates.insert(position, candidate_of_moved(&file, moved));
                if let Some(corrected) = &moved.corrected_path {
                    file.path = corrected.clone();
                }
            }
            let search = SourceSearch {
                id,
                last_line: last_lines[id] as usize,
                build_time: build_time(profile, &file, binary),
                file,
                is_complete: false,
                untrusted_path: None,
                read_error: None,
                warnings: Vec::new(),
            };
            plans.push(PlannedSearch { search, candidates });
        }
        plans
    }

    /// Tries each candidate until one has the right text. If `trusted` is `None`, all are trusted.
    fn search_locally(
        &self,
        profile: &Profile,
        plan: PlannedSearch,
        trusted: Option<&TrustedDirectories>,
    ) -> SourceSearch {
        let mut search = plan.search;
        let module_id = &profile.modules[search.file.module].id;
        for candidate in &plan.candidates {
            if let Some(snapshot) = self.snapshots.get(module_id, &candidate.path) {
                search.try_text(candidate, snapshot);
            }
            if !search.is_complete {
                let is_trusted = trusted.is_none_or(|trusted| trusted.allow(&candidate.path));
                search.try_file(candidate, is_trusted);
            }
            if search.is_complete {
                break;
            }
        }
        search
    }

    /// Downloads the files of the searches that are not complete.
    fn search_servers(
        &self,
        profile: &Profile,
        costs: &[(FileId, u64)],
        searches: &mut [SourceSearch],
    ) {
        let cold_files: FxHashSet<FileId> = priority::coldest(costs.to_vec()).into_iter().collect();
        let mut incomplete = Vec::new();
        let mut requests = Vec::new();
        for search in searches {
            // Servers index sources by absolute path only.
            if search.is_complete || !search.file.path.starts_with(b"/") {
                continue;
            }
            let file = &profile.files[search.id];
            if let Some(build_id) = profile.modules[file.module].build_id() {
                requests.push(SourceRequest {
                    build_id,
                    path: as_path(&file.spelling),
                    is_cold: cold_files.contains(&search.id),
                });
                incomplete.push(search);
            }
        }
        let downloads = self.servers.sources(&requests);
        for (search, download) in incomplete.into_iter().zip(downloads) {
            if let Some(path) = download {
                search.try_file(&Candidate::new(path, Route::Server), true);
            }
        }
    }

    /// Takes a snapshot of the user's own files among `spellings`, which are the source paths in
    /// the module's debuginfo.
    pub fn snapshot_sources(
        &self,
        module: &Module,
        binary: &Binary,
        spellings: impl IntoIterator<Item = BString>,
    ) {
        let source_dirs = SourceDirs::new(&self.paths.source_dirs);
        let working_directory = env::current_dir().unwrap_or_default();
        let places = LazyCell::new(|| {
            let beside_binary = as_path(&module.path).with_file_name("");
            Places::around(&[beside_binary, working_directory.clone()])
        });
        let mut paths = Vec::new();
        for spelling in spellings {
            let normalized = path::normalize(&spelling);
            if !own_code::may_be_remapped_own_path(&normalized) {
                continue;
            }
            let candidates = self.direct_candidates(&spelling, &normalized, binary);
            if let Some(existing) = candidates
                .into_iter()
                .find(|candidate| candidate.path.is_file())
            {
                if own_code::may_be_own_path(&normalized) {
                    paths.push(existing.path);
                }
                continue;
            }
            // Which of these is the source is decided later, when the profile has functions to judge by.
            paths.extend(source_dirs.find(&normalized).map(|found| found.path));
            paths.extend(moved::path_in_working_directory(
                module,
                &normalized,
                &working_directory,
            ));
            paths.extend(places.in_go_modules(&normalized));
            paths.extend(places.probe(&normalized));
        }
        self.snapshots.take(&module.id, paths);
    }

    /// Returns why a source has no text, as the end of a sentence that starts with the source.
    pub fn source_fault(&self, path: &[u8]) -> String {
        let read_error = lock(&self.read_errors).get(BStr::new(path)).cloned();
        match read_error {
            Some(error) => format!("cannot be read: {error}"),
            None => format!("was not found; {}", self.source_advice(path)),
        }
    }

    /// Returns advice on how the user can get a source that is missing, or the reason why it cannot be read.
    pub fn source_advice(&self, path: &[u8]) -> String {
        if let Some(error) = lock(&self.read_errors).get(BStr::new(path)) {
            return format!("it cannot be read: {error}");
        }
        if let Some(advice) = rust_src::advice(path) {
            return advice;
        }
        match self.server_advice() {
            Some(advice) if path.starts_with(b"/") => {
                format!("pass --source-dir or --path-map, or {advice}")
            }
            _ => "pass --source-dir or --path-map".to_owned(),
        }
    }

    /// Returns the candidates that follow from a source's path with no search, best first.
    fn direct_candidates(
        &self,
        spelling: &[u8],
        normalized: &[u8],
        binary: &Binary,
    ) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for map in &self.paths.path_maps {
            if let Some(mapped) = map.apply(normalized) {
                candidates.push(Candidate::new(as_path(&mapped).to_owned(), Route::Mapped));
            }
        }
        // Bazel's directory stands for that of the build, so a path in it is a relative one.
        if normalized.starts_with(b"/") && !normalized.starts_with(BAZEL_BUILD_DIRECTORY) {
            let sysroot = self.paths.sysroot.as_ref();
            for path in self
                .local_paths_of(binary, spelling)
                .chain(self.local_paths_of(binary, normalized))
            {
                let is_in_sysroot = sysroot.is_some_and(|sysroot| path.starts_with(sysroot));
                let route = if is_in_sysroot {
                    Route::Mapped
                } else {
                    Route::Recorded
                };
                candidates.push(Candidate::new(path, route));
            }
        }
        candidates.dedup();
        candidates
    }

    /// Returns the match under `--source-dir` for each file that has one.
    ///
    /// Several of a module's files can lead to the same local file, as happens with `mod.rs`.
    /// Only the longest of those matches is kept.
    fn suffix_matches(&self, profile: &Profile) -> FxHashMap<FileId, SuffixMatch> {
        let mut matches = FxHashMap::default();
        if self.paths.source_dirs.is_empty() {
            return matches;
        }
        let source_dirs = SourceDirs::new(&self.paths.source_dirs);
        let mut longest = FxHashMap::default();
        for (id, file) in profile.files.entries() {
            if let Some(found) = find_by_suffix(&source_dirs, &file.path) {
                let length = longest
                    .entry((file.module, found.path.clone()))
                    .or_insert(0);
                *length = found.length.max(*length);
                matches.insert(id, found);
            }
        }
        matches.retain(|&id, found| {
            let module = profile.files[id].module;
            found.length == longest[&(module, found.path.clone())]
        });
        matches
    }
}

fn find_by_suffix(source_dirs: &SourceDirs, path: &[u8]) -> Option<SuffixMatch> {
    let Some(StandardLibraryPath { relative, .. }) = StandardLibraryPath::parse(path) else {
        return source_dirs.find(path);
    };
    // All but the first component must match, or `library/core/src/lib.rs` would be taken for the
    // user's `src/lib.rs`.
    let found = source_dirs.find(relative)?;
    (found.length + 1 >= path::components(relative).count()).then_some(found)
}

fn candidate_of_moved(file: &SourceFile, moved: &MovedSource) -> Candidate {
    let route = if file.path.starts_with(BAZEL_BUILD_DIRECTORY) {
        Route::Recorded
    } else {
        Route::Guessed
    };
    Candidate::new(moved.path.clone(), route)
}

/// Returns the time after which an edit to `file` cannot be part of the profiled binary.
fn build_time(profile: &Profile, file: &SourceFile, binary: &Binary) -> Option<SystemTime> {
    if let Some(modified) = binary.elf.as_ref().and_then(|elf| elf.modified()) {
        return Some(modified);
    }
    // A saved profile has no open binary. A file that was not looked for at the time of the run
    // may have been edited since, so the start of the run is the next best bound.
    if file.is_own.is_some() {
        return None;
    }
    SystemTime::UNIX_EPOCH.checked_add(profile.runs.first()?.start?)
}

/// Returns a warning if any file has no text because its candidates were not trusted.
fn trust_warning(searches: &[SourceSearch]) -> Option<String> {
    let mut unused_paths = searches
        .iter()
        .filter(|search| search.file.text.is_none())
        .filter_map(|search| search.untrusted_path.as_ref());
    let first = unused_paths.next()?.display();
    let others = match unused_paths.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!(
        "the profile was not recorded here, so only source code in this project is used, \
         and not {first}{others}; name a directory that you trust with --source-dir"
    ))
}

/// Returns the highest line that the profile refers to in each file.
fn last_lines(profile: &Profile) -> Table<FileId, u32> {
    let mut last_lines = profile.files.map(|_| 0);
    for location in profile.locations.iter() {
        for (file, line) in location
            .frames
            .iter()
            .filter_map(|frame| frame.source_line())
        {
            last_lines[file] = line.max(last_lines[file]);
        }
    }
    last_lines
}
