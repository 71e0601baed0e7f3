//! Finding the text of source files, and telling whether it is the right text.

use super::{
    Finder,
    rust_src::{self, Toolchains},
    source_dirs::{Match, SourceDirs},
};
use crate::{
    files,
    limits::SOURCE_BYTES,
    profile::{
        Binary, FileId, Module, Origin, Profile, Recording, SourceFile, Table,
        path::{self, as_path},
        text,
    },
};
use bstr::ByteSlice;
use md5::{Digest, Md5};
use rustc_hash::FxHashMap;
use std::{
    fs::Metadata,
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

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
    /// Gives text to each of the `wanted` files that lacks it, in that order. Returns warnings.
    pub fn sources(&self, recording: &mut Recording, wanted: &[FileId], ask_servers: bool) -> Vec<String> {
        let Recording { profile, binaries } = recording;
        let mut search = Search { last_lines: last_lines(profile), warnings: Vec::new() };
        let mut guesses = self.guesses(profile);
        let mut toolchains = Toolchains::default();
        let lacking: Vec<FileId> = wanted.iter().copied().filter(|&id| profile.files[id].text.is_none()).collect();
        for &id in &lacking {
            let file = &mut profile.files[id];
            let (module, binary) = (&profile.modules[file.module], &binaries[file.module]);
            let built = binary.elf.as_ref().and_then(|elf| elf.modified());
            let _ = self
                .named_paths(file, module, binary)
                .into_iter()
                .any(|(path, route)| search.try_path(id, file, &path, route, built))
                || toolchains
                    .source(&file.path)
                    .is_some_and(|path| search.try_path(id, file, &path, Route::Toolchain, built))
                || guesses
                    .remove(&id)
                    .is_some_and(|guess| search.try_path(id, file, &guess.path, Route::Guessed, built));
        }

        let (ids, wanted): (Vec<FileId>, Vec<_>) = (lacking.iter())
            .filter(|_| ask_servers)
            .filter_map(|&id| {
                let file = &profile.files[id];
                // Servers index sources by absolute path only.
                let ask = matches!(file.origin, Origin::Missing | Origin::Stale) && file.path.starts_with(b"/");
                Some((id, (profile.modules[file.module].build_id().filter(|_| ask)?, as_path(&file.spelling))))
            })
            .unzip();
        for (id, fetched) in ids.into_iter().zip(self.servers.sources(&wanted)) {
            if let Some(path) = fetched {
                search.try_path(id, &mut profile.files[id], &path, Route::Server, None);
            }
        }
        search.warnings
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
            paths.extend(
                binary.views_of(&file.spelling).chain(binary.views_of(&file.path)).map(|path| (path, Route::Recorded)),
            );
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

struct Search {
    last_lines: Table<FileId, u32>,
    warnings: Vec<String>,
}

impl Search {
    /// Whether `path` has the right text. Stale text is kept until better comes.
    fn try_path(
        &mut self,
        id: FileId,
        file: &mut SourceFile,
        path: &Path,
        route: Route,
        built: Option<SystemTime>,
    ) -> bool {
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
        let last_line = self.last_lines[id] as usize;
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
            file.found_at =
                (route != Route::Server).then(|| path::from_path(&std::path::absolute(path).unwrap_or_default()));
            file.origin = match route {
                _ if !fresh => Origin::Stale,
                Route::Server => Origin::Debuginfod,
                _ => Origin::Local,
            };
        }
        fresh
    }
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
