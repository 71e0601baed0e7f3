//! Finding the text of source files, and telling whether it is the right text.

use super::{
    Finder, patience,
    rust_src::{self, Toolchains},
    snapshots::SourceText,
    source_dirs::{Match, SourceDirs},
    trust::TrustedDirectories,
};
use crate::recording::{Binary, Recording};
use bstr::{BString, ByteSlice};
use lineheat_model::profile::{
    FileId, Module, Origin, Profile, SourceFile, Table, library,
    path::{self, as_path},
    text,
};
use md5::{Digest, Md5};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    fs::Metadata,
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// Bazel spells the directory of the build so.
const STAND_IN: &[u8] = b"/proc/self/cwd/";
const OTHER_ROOTS: &str = "/proc/self/fd";

/// How a path came to be tried, which decides what its timestamps mean.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Recorded,
    Mapped,
    /// By a suffix of its path, so it may be another file altogether.
    Guessed,
    /// By the compiler's commit.
    Toolchain,
    Server,
}

impl Finder {
    /// Gives text to each of the `wanted` files that lacks it, in that order. Each comes with its cost.
    /// `project` stands for the working directory. Returns warnings.
    pub fn sources(
        &self,
        recording: &mut Recording,
        wanted: &[(FileId, u64)],
        ask_servers: bool,
        project: Option<&Path>,
    ) -> Vec<String> {
        let Recording { profile, binaries } = recording;
        let trusted = profile
            .is_from_elsewhere
            .then(|| TrustedDirectories::new(&self.paths, project));
        let last_lines = last_lines(profile);
        let mut guesses = self.guesses(profile);
        let mut toolchains = Toolchains::default();
        let plan = |&id: &FileId| {
            let file = &profile.files[id];
            let binary = &binaries[file.module];
            let mut paths = self.named_paths(
                &file.spelling,
                &file.path,
                &profile.modules[file.module],
                binary,
            );
            paths.extend(
                toolchains
                    .source(&file.path)
                    .map(|path| (path, Route::Toolchain)),
            );
            paths.extend(
                guesses
                    .remove(&id)
                    .map(|guess| (guess.path, Route::Guessed)),
            );
            // A file that is looked for only now may have been edited since the run.
            let ran = || {
                SystemTime::UNIX_EPOCH.checked_add(
                    profile
                        .runs
                        .first()?
                        .start
                        .filter(|_| file.is_own.is_none())?,
                )
            };
            let built = binary
                .elf
                .as_ref()
                .and_then(|elf| elf.modified())
                .or_else(ran);
            let last_line = last_lines[id] as usize;
            (
                Search {
                    id,
                    file: file.clone(),
                    last_line,
                    built,
                    distrusted: None,
                    warnings: Vec::new(),
                },
                paths,
            )
        };
        let plans: Vec<_> = wanted
            .iter()
            .map(|(id, _)| id)
            .filter(|&&id| profile.files[id].text.is_none())
            .map(plan)
            .collect();
        let search_here = |(mut search, paths): (Search, Vec<(PathBuf, Route)>)| {
            let module_id = &profile.modules[search.file.module].id;
            let is_found = paths.iter().any(|(path, route)| {
                let snapshot = self.snapshots.get(module_id, path);
                let is_trusted = trusted.as_ref().is_none_or(|trusted| trusted.allow(path));
                snapshot.is_some_and(|text| search.try_text(path, *route, text))
                    || search.try_path(path, *route, is_trusted)
            });
            (search, is_found)
        };
        lineheat_analysis::workers::prepare();
        let mut searches: Vec<(Search, bool)> = plans.into_par_iter().map(search_here).collect();

        // Servers index sources by absolute path only.
        let unfound = searches.iter_mut().filter(|(search, is_found)| {
            ask_servers && !is_found && search.file.path.starts_with(b"/")
        });
        let minor: FxHashSet<FileId> = patience::minor(wanted.to_vec()).collect();
        let with_query = unfound.filter_map(|(search, _)| {
            let file = &profile.files[search.id];
            let query = (
                profile.modules[file.module].build_id()?,
                as_path(&file.spelling),
                minor.contains(&search.id),
            );
            Some((search, query))
        });
        let (unfound, queries): (Vec<&mut Search>, Vec<_>) = with_query.unzip();
        for (search, fetched) in unfound.into_iter().zip(self.servers.sources(&queries)) {
            fetched.inspect(|path| _ = search.try_path(path, Route::Server, true));
        }
        let distrust = distrust_warning(searches.iter().map(|(search, _)| search));
        let keep = |(
            Search {
                id, file, warnings, ..
            },
            _,
        )| {
            profile.files[id] = file;
            warnings
        };
        searches
            .into_iter()
            .flat_map(keep)
            .chain(distrust)
            .collect()
    }

    /// Keeps the present text of the user's own files among those that the module's debuginfo spells so.
    pub fn snapshot_sources(
        &self,
        module: &Module,
        binary: &Binary,
        spellings: impl IntoIterator<Item = BString>,
    ) {
        let directories = SourceDirs::new(&self.paths.source_dirs);
        let mut found = Vec::new();
        for spelling in spellings {
            let normalized = path::normalize(&spelling);
            if library::is_third_party(&normalized) {
                continue;
            }
            let mut named = self
                .named_paths(&spelling, &normalized, module, binary)
                .into_iter()
                .map(|(path, _)| path);
            found.extend(
                named
                    .find(|path| path.is_file())
                    .or_else(|| Some(directories.find(&normalized)?.path)),
            );
        }
        self.snapshots.take(&module.id, found);
    }

    /// How the user can get a source that is missing.
    pub fn source_advice(&self, path: &[u8]) -> String {
        let for_rust =
            rust_src::split(path).and_then(|(commit, _)| Toolchains::default().advice(commit));
        for_rust
            .or_else(|| rust_src::dependency_advice(path))
            .unwrap_or_else(
                || match self.server_advice().filter(|_| path.starts_with(b"/")) {
                    Some(advice) => format!("pass --source-dir or --path-map, or {advice}"),
                    None => "pass --source-dir or --path-map".to_owned(),
                },
            )
    }

    fn named_paths(
        &self,
        spelling: &[u8],
        normalized: &[u8],
        module: &Module,
        binary: &Binary,
    ) -> Vec<(PathBuf, Route)> {
        let mapped = self
            .paths
            .path_maps
            .iter()
            .filter_map(|map| map.apply(normalized));
        let mut paths: Vec<_> = mapped
            .map(|path| (as_path(&path).to_owned(), Route::Mapped))
            .collect();
        if normalized.starts_with(b"/") {
            paths.extend(
                self.views_of(binary, spelling)
                    .chain(self.views_of(binary, normalized))
                    .map(|path| {
                        let is_copy = self
                            .paths
                            .sysroot
                            .as_ref()
                            .is_some_and(|root| path.starts_with(root));
                        (
                            path,
                            if is_copy {
                                Route::Mapped
                            } else {
                                Route::Recorded
                            },
                        )
                    }),
            );
        } else if std::env::current_dir()
            .is_ok_and(|here| here.parent().is_some() && as_path(&module.path).starts_with(here))
        {
            // Only a program built around here can have meant this directory.
            paths.push((as_path(normalized).to_owned(), Route::Guessed));
        }
        paths.dedup();
        paths
    }

    /// Matches under `--source-dir`. Where several of a module's files lead to
    /// the same one, as many a `mod.rs` would, only the longest match keeps it.
    fn guesses(&self, profile: &Profile) -> FxHashMap<FileId, Match> {
        let directories = SourceDirs::new(&self.paths.source_dirs);
        let find = |file: &SourceFile| match rust_src::split(&file.path) {
            // `library/core/src/lib.rs` is not the user's `src/lib.rs`.
            Some((_, rest)) => directories
                .find(rest)
                .filter(|found| found.length + 1 >= path::components(rest).count()),
            None => directories.find(&file.path),
        };
        let mut guesses: FxHashMap<FileId, Match> = (profile.files.entries())
            .filter(|_| !self.paths.source_dirs.is_empty())
            .filter_map(|(id, file)| Some((id, find(file)?)))
            .collect();
        let mut longest = FxHashMap::default();
        for (&id, guess) in &guesses {
            let length = longest
                .entry((profile.files[id].module, guess.path.clone()))
                .or_insert(0);
            *length = guess.length.max(*length);
        }
        guesses.retain(|&id, guess| {
            longest[&(profile.files[id].module, guess.path.clone())] == guess.length
        });
        guesses
    }
}

/// The search for one file.
struct Search {
    id: FileId,
    file: SourceFile,
    /// The last that the profile names.
    last_line: usize,
    /// When its binary was written.
    built: Option<SystemTime>,
    /// A file that was found but not used, since the profile is from elsewhere.
    distrusted: Option<PathBuf>,
    warnings: Vec<String>,
}

impl Search {
    /// Whether `path` has the right text. A file that is not trusted is used only if it has the profile's checksum,
    /// which proves that the profile's author has the text already.
    fn try_path(&mut self, path: &Path, route: Route, is_trusted: bool) -> bool {
        let text = match SourceText::read(path) {
            Ok(text) => text,
            Err(error) => {
                log::info!(
                    "source {}: not at {}: {error}",
                    self.file.path,
                    path.display()
                );
                if matches!(
                    error.kind(),
                    io::ErrorKind::FileTooLarge | io::ErrorKind::PermissionDenied
                ) {
                    self.warnings
                        .push(format!("cannot read source {}: {error}", path.display()));
                }
                return false;
            }
        };
        if !is_trusted
            && !self
                .file
                .md5
                .as_ref()
                .is_some_and(|md5| has_checksum(&text.bytes, md5))
        {
            self.distrusted = Some(path.to_owned());
            return false;
        }
        self.try_text(path, route, text)
    }

    /// Whether the text that was read at `path` is the right one. Stale text is kept until better comes.
    fn try_text(
        &mut self,
        path: &Path,
        route: Route,
        SourceText {
            bytes: text,
            metadata,
        }: SourceText,
    ) -> bool {
        let file = &mut self.file;
        let last_line = self.last_line;
        let built = self.built;
        let long_enough = memchr::memchr_iter(b'\n', &text).count() >= last_line
            || text::lines(&file.path, &text).len() >= last_line;
        let fresh = match &file.md5 {
            Some(md5) if has_checksum(&text, md5) => true,
            Some(_) => false,
            None => {
                long_enough && !built.is_some_and(|built| edited_since(built, &metadata, route))
            }
        };
        log::info!(
            "source {}: found {}{}",
            file.path,
            path.display(),
            if fresh { "" } else { ", but it differs" }
        );
        let another_file = route == Route::Guessed && !long_enough;
        if fresh || (file.text.is_none() && !another_file) {
            file.text = Some(text.into());
            let real = (route != Route::Server).then(|| real_path(path));
            file.found_at = real.as_deref().map(path::from_path);
            // Folding a `..` that follows a link leads elsewhere, and a stand-in for the directory leads nowhere later.
            let is_misspelt = |real: &PathBuf| {
                let folded = as_path(&file.path);
                file.path.starts_with(STAND_IN) || (folded != path && real_path(folded) != *real)
            };
            let is_recorded_here = route == Route::Recorded && !path.starts_with(OTHER_ROOTS);
            if let Some(real) = real.filter(|real| is_recorded_here && is_misspelt(real)) {
                file.path = path::from_path(&real);
            }
            file.origin = match route {
                _ if !fresh => Origin::Stale,
                Route::Server => Origin::Debuginfod,
                _ => Origin::Local,
            };
        }
        fresh
    }
}

fn distrust_warning<'a>(searches: impl Iterator<Item = &'a Search>) -> Option<String> {
    let mut unused = searches
        .filter(|search| search.file.text.is_none())
        .filter_map(|search| search.distrusted.as_ref());
    let first = unused.next()?.display();
    let others = match unused.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!(
        "the profile was not recorded here, so only source code in this project is used, and not {first}{others}; \
         name a directory that you trust with --source-dir"
    ))
}

/// Without links and `..`, unless it leads through another process's root.
fn real_path(path: &Path) -> PathBuf {
    let real = (!path.starts_with(OTHER_ROOTS))
        .then(|| path.canonicalize().ok())
        .flatten();
    real.or_else(|| std::path::absolute(path).ok())
        .unwrap_or_default()
}

fn has_checksum(text: &[u8], md5: &[u8]) -> bool {
    let matches = |text: &[u8]| Md5::digest(text)[..] == *md5;
    // A checkout may have changed the line endings, and nothing else.
    matches(text) || matches(&text.replace("\r\n", "\n"))
}

fn edited_since(built: SystemTime, metadata: &Metadata, route: Route) -> bool {
    /// Copying a tree stamps its files in no fixed order.
    const COPYING: Duration = Duration::from_secs(2);
    let Ok(modified) = metadata.modified() else {
        return false;
    };
    // Away from where it was built, a new file is likely a fresh checkout.
    let edited_in_place = || {
        metadata
            .created()
            .is_ok_and(|created| created <= built || modified > created + COPYING)
    };
    match route {
        Route::Recorded => modified > built,
        Route::Mapped | Route::Guessed => modified > built && edited_in_place(),
        Route::Toolchain | Route::Server => false,
    }
}

fn last_lines(profile: &Profile) -> Table<FileId, u32> {
    let mut last = profile.files.map(|_| 0);
    for (file, line) in profile
        .locations
        .iter()
        .flat_map(|location| &location.frames)
        .filter_map(|frame| frame.source_line())
    {
        last[file] = line.max(last[file]);
    }
    last
}
