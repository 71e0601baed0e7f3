//! Finding the text of source files, and telling whether it is the right text.

use super::{
    Finder, patience,
    rust_src::{self, Toolchains},
    source_dirs::{Match, SourceDirs},
};
use crate::{
    files,
    limits::SOURCE_BYTES,
    profile::{
        FileId, Module, Origin, Profile, SourceFile, Table,
        path::{self, as_path},
        text,
    },
    recording::{Binary, Recording},
};
use bstr::ByteSlice;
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
    /// Returns warnings.
    pub fn sources(&self, recording: &mut Recording, wanted: &[(FileId, u64)], ask_servers: bool) -> Vec<String> {
        let Recording { profile, binaries } = recording;
        let (last_lines, mut guesses, mut toolchains) =
            (last_lines(profile), self.guesses(profile), Toolchains::default());
        let plan = |&id: &FileId| {
            let file = &profile.files[id];
            let binary = &binaries[file.module];
            let mut paths = self.named_paths(file, &profile.modules[file.module], binary);
            paths.extend(toolchains.source(&file.path).map(|path| (path, Route::Toolchain)));
            paths.extend(guesses.remove(&id).map(|guess| (guess.path, Route::Guessed)));
            // A file that is looked for only now may have been edited since the run.
            let ran =
                || SystemTime::UNIX_EPOCH.checked_add(profile.runs.first()?.start.filter(|_| file.is_own.is_none())?);
            let built = binary.elf.as_ref().and_then(|elf| elf.modified()).or_else(ran);
            (Search { id, file: file.clone(), last_line: last_lines[id] as usize, built, warnings: Vec::new() }, paths)
        };
        let plans: Vec<_> =
            wanted.iter().map(|(id, _)| id).filter(|&&id| profile.files[id].text.is_none()).map(plan).collect();
        let search_here = |(mut search, paths): (Search, Vec<(PathBuf, Route)>)| {
            let is_found = paths.iter().any(|(path, route)| search.try_path(path, *route));
            (search, is_found)
        };
        crate::workers::prepare();
        let mut searches: Vec<(Search, bool)> = plans.into_par_iter().map(search_here).collect();

        // Servers index sources by absolute path only.
        let unfound = searches
            .iter_mut()
            .filter(|(search, is_found)| ask_servers && !is_found && search.file.path.starts_with(b"/"));
        let minor: FxHashSet<FileId> = patience::minor(wanted.to_vec()).collect();
        let with_query = unfound.filter_map(|(search, _)| {
            let file = &profile.files[search.id];
            let query = (profile.modules[file.module].build_id()?, as_path(&file.spelling), minor.contains(&search.id));
            Some((search, query))
        });
        let (unfound, queries): (Vec<&mut Search>, Vec<_>) = with_query.unzip();
        for (search, fetched) in unfound.into_iter().zip(self.servers.sources(&queries)) {
            fetched.inspect(|path| _ = search.try_path(path, Route::Server));
        }
        let keep = |(Search { id, file, warnings, .. }, _)| {
            profile.files[id] = file;
            warnings
        };
        searches.into_iter().flat_map(keep).collect()
    }

    /// How the user can get a source that is missing.
    pub fn source_advice(&self, path: &[u8]) -> String {
        let for_rust = rust_src::split(path).and_then(|(commit, _)| Toolchains::default().advice(commit));
        for_rust.or_else(|| rust_src::dependency_advice(path)).unwrap_or_else(|| {
            match self.server_advice().filter(|_| path.starts_with(b"/")) {
                Some(advice) => format!("pass --source-dir or --path-map, or {advice}"),
                None => "pass --source-dir or --path-map".to_owned(),
            }
        })
    }

    fn named_paths(&self, file: &SourceFile, module: &Module, binary: &Binary) -> Vec<(PathBuf, Route)> {
        let mapped = self.paths.path_maps.iter().filter_map(|map| map.apply(&file.path));
        let mut paths: Vec<_> = mapped.map(|path| (as_path(&path).to_owned(), Route::Mapped)).collect();
        if file.path.starts_with(b"/") {
            paths.extend(self.views_of(binary, &file.spelling).chain(self.views_of(binary, &file.path)).map(|path| {
                let is_copy = self.paths.sysroot.as_ref().is_some_and(|root| path.starts_with(root));
                (path, if is_copy { Route::Mapped } else { Route::Recorded })
            }));
        } else if std::env::current_dir()
            .is_ok_and(|here| here.parent().is_some() && as_path(&module.path).starts_with(here))
        {
            // Only a program built around here can have meant this directory.
            paths.push((as_path(&file.path).to_owned(), Route::Guessed));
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
            Some((_, rest)) => {
                directories.find(rest).filter(|found| found.length + 1 >= path::components(rest).count())
            }
            None => directories.find(&file.path),
        };
        let mut guesses: FxHashMap<FileId, Match> = (profile.files.entries())
            .filter(|_| !self.paths.source_dirs.is_empty())
            .filter_map(|(id, file)| Some((id, find(file)?)))
            .collect();
        let mut longest = FxHashMap::default();
        for (&id, guess) in &guesses {
            let length = longest.entry((profile.files[id].module, guess.path.clone())).or_insert(0);
            *length = guess.length.max(*length);
        }
        guesses.retain(|&id, guess| longest[&(profile.files[id].module, guess.path.clone())] == guess.length);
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
    warnings: Vec<String>,
}

impl Search {
    /// Whether `path` has the right text. Stale text is kept until better comes.
    fn try_path(&mut self, path: &Path, route: Route) -> bool {
        let (file, last_line, built) = (&mut self.file, self.last_line, self.built);
        let read = files::open_regular(path)
            .and_then(|open| Ok((files::read_limited(&open, SOURCE_BYTES)?, open.metadata()?)));
        let (text, metadata) = match read {
            Ok(read) => read,
            Err(error) => {
                log::info!("source {}: not at {}: {error}", file.path, path.display());
                if matches!(error.kind(), io::ErrorKind::FileTooLarge | io::ErrorKind::PermissionDenied) {
                    self.warnings.push(format!("cannot read source {}: {error}", path.display()));
                }
                return false;
            }
        };
        let long_enough =
            memchr::memchr_iter(b'\n', &text).count() >= last_line || text::lines(&file.path, &text).len() >= last_line;
        let fresh = match &file.md5 {
            Some(md5) if has_checksum(&text, md5) => true,
            Some(_) => false,
            None => long_enough && !built.is_some_and(|built| edited_since(built, &metadata, route)),
        };
        log::info!("source {}: found {}{}", file.path, path.display(), if fresh { "" } else { ", but it differs" });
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

/// Without links and `..`, unless it leads through another process's root.
fn real_path(path: &Path) -> PathBuf {
    let real = (!path.starts_with(OTHER_ROOTS)).then(|| path.canonicalize().ok()).flatten();
    real.or_else(|| std::path::absolute(path).ok()).unwrap_or_default()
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
    let edited_in_place = || metadata.created().is_ok_and(|created| created <= built || modified > created + COPYING);
    match route {
        Route::Recorded => modified > built,
        Route::Mapped | Route::Guessed => modified > built && edited_in_place(),
        Route::Toolchain | Route::Server => false,
    }
}

fn last_lines(profile: &Profile) -> Table<FileId, u32> {
    let mut last = profile.files.map(|_| 0);
    for (file, line) in
        profile.locations.iter().flat_map(|location| &location.frames).filter_map(|frame| frame.source_line())
    {
        last[file] = line.max(last[file]);
    }
    last
}
