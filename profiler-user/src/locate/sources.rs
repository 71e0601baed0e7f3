//! Finds the text of a profile's source files: lists the candidate paths of each file, tries them
//! in parallel, and then asks debuginfod for the files that are still missing.

use super::{
    Finder, priority,
    rust_src::{self, StandardLibraryPath, Toolchains},
    servers::SourceRequest,
    source_dirs::{SourceDirs, SuffixMatch},
    source_search::{Candidate, Route, SourceSearch},
    trust::TrustedDirectories,
};
use crate::recording::{Binary, Recording};
use bstr::BString;
use lineheat_model::profile::{
    FileId, Module, Profile, SourceFile, Table, library,
    path::{self, as_path},
};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{path::Path, time::SystemTime};

/// A search that has not started, with the local paths to try in order.
struct PlannedSearch {
    search: SourceSearch,
    candidates: Vec<Candidate>,
}

impl Finder {
    /// Finds the text of each `wanted` file that has none, and returns warnings.
    ///
    /// `wanted` gives each file with its cost, and earlier files are downloaded first. `project`
    /// replaces the working directory in deciding which directories are trusted.
    pub fn sources(
        &self,
        recording: &mut Recording,
        wanted: &[(FileId, u64)],
        ask_servers: bool,
        project: Option<&Path>,
    ) -> Vec<String> {
        let plans = self.plan_searches(recording, wanted);
        let profile = &mut recording.profile;
        let trusted = profile
            .is_from_elsewhere
            .then(|| TrustedDirectories::new(&self.paths, project));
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
            profile.files[search.id] = search.file;
            warnings.extend(search.warnings);
        }
        warnings.extend(trust_warning);
        warnings
    }

    fn plan_searches(&self, recording: &Recording, wanted: &[(FileId, u64)]) -> Vec<PlannedSearch> {
        let profile = &recording.profile;
        let last_lines = last_lines(profile);
        let mut suffix_matches = self.suffix_matches(profile);
        let mut toolchains = Toolchains::default();
        let mut plans = Vec::new();
        for &(id, _) in wanted {
            let file = &profile.files[id];
            if file.text.is_some() {
                continue;
            }
            let module = &profile.modules[file.module];
            let binary = &recording.binaries[file.module];
            let mut candidates = self.direct_candidates(&file.spelling, &file.path, module, binary);
            if let Some(path) = toolchains.source(&file.path) {
                candidates.push(Candidate::new(path, Route::Toolchain));
            }
            if let Some(found) = suffix_matches.remove(&id) {
                candidates.push(Candidate::new(found.path, Route::Guessed));
            }
            let search = SourceSearch {
                id,
                file: file.clone(),
                last_line: last_lines[id] as usize,
                build_time: build_time(profile, file, binary),
                is_complete: false,
                untrusted_path: None,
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
        let mut paths = Vec::new();
        for spelling in spellings {
            let normalized = path::normalize(&spelling);
            if library::is_third_party(&normalized) {
                continue;
            }
            let candidates = self.direct_candidates(&spelling, &normalized, module, binary);
            if let Some(existing) = candidates
                .into_iter()
                .find(|candidate| candidate.path.is_file())
            {
                paths.push(existing.path);
            } else if let Some(found) = source_dirs.find(&normalized) {
                paths.push(found.path);
            }
        }
        self.snapshots.take(&module.id, paths);
    }

    /// Returns advice on how the user can get a source that is missing.
    pub fn source_advice(&self, path: &[u8]) -> String {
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
        module: &Module,
        binary: &Binary,
    ) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for map in &self.paths.path_maps {
            if let Some(mapped) = map.apply(normalized) {
                candidates.push(Candidate::new(as_path(&mapped).to_owned(), Route::Mapped));
            }
        }
        if normalized.starts_with(b"/") {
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
        } else if is_under_working_directory(module) {
            // A relative path can mean the working directory only for a program that was built
            // here.
            candidates.push(Candidate::new(
                as_path(normalized).to_owned(),
                Route::Guessed,
            ));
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

/// Whether the module's file is under the working directory, unless that directory is `/`.
fn is_under_working_directory(module: &Module) -> bool {
    std::env::current_dir()
        .is_ok_and(|here| here.parent().is_some() && as_path(&module.path).starts_with(here))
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
