//! Tries the candidate paths of one source file, and checks that a text is the one that was
//! compiled.

use super::snapshots::SourceText;
use bstr::ByteSlice;
use lineheat_model::profile::{
    FileId, Origin, SourceFile,
    path::{self, as_path},
    text,
};
use md5::{Digest, Md5};
use std::{
    fs::Metadata,
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// Bazel records the directory of the build under this name.
pub const BAZEL_BUILD_DIRECTORY: &[u8] = b"/proc/self/cwd/";
/// lineheat reaches the root directory of a container through a descriptor in this directory.
const CONTAINER_ROOTS: &str = "/proc/self/fd";
/// A file that was modified this soon after its creation was probably copied, and not edited.
const MAX_COPY_TIME: Duration = Duration::from_secs(2);

/// A path at which a source may be.
#[derive(PartialEq)]
pub struct Candidate {
    pub path: PathBuf,
    pub route: Route,
}

/// The way in which a candidate was derived, which decides how its timestamps are judged.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The path is the one in the debuginfo.
    Recorded,
    /// The path comes from `--path-map` or `--sysroot`.
    Mapped,
    /// Only a suffix of the path matches, so the candidate may be another file altogether.
    Guessed,
    /// The path is in an installed Rust toolchain.
    Toolchain,
    /// The file was downloaded from debuginfod.
    Server,
}

impl Candidate {
    pub fn new(path: PathBuf, route: Route) -> Self {
        Self { path, route }
    }
}

/// The state of the search for one file.
pub struct SourceSearch {
    pub id: FileId,
    /// A copy of the profile's entry, which receives the text.
    pub file: SourceFile,
    /// The highest line of the file that the profile refers to.
    pub last_line: usize,
    /// The time at which the file's binary was built, if that is known.
    pub build_time: Option<SystemTime>,
    /// Whether the right text has been found. Until then, `file` may hold a stale text.
    pub is_complete: bool,
    /// A file that exists but was not used, because the profile was recorded elsewhere.
    pub untrusted_path: Option<PathBuf>,
    /// The reason why a file that exists could not be read.
    pub read_error: Option<String>,
    pub warnings: Vec<String>,
}

impl SourceSearch {
    /// Reads a candidate and offers its text to [`Self::try_text`].
    ///
    /// An untrusted file is used only if it has the checksum in the profile, which proves that the
    /// profile's author has the text already.
    pub fn try_file(&mut self, candidate: &Candidate, is_trusted: bool) {
        let text = match SourceText::read(&candidate.path) {
            Ok(text) => text,
            Err(error) => return self.report_unreadable(&candidate.path, &error),
        };
        if is_trusted || matches_checksum(&self.file, &text.bytes) == Some(true) {
            self.try_text(candidate, text);
        } else {
            self.untrusted_path = Some(candidate.path.clone());
        }
    }

    fn report_unreadable(&mut self, path: &Path, error: &io::Error) {
        let path = path.display();
        log::info!("source {}: not at {path}: {error}", self.file.path);
        if matches!(
            error.kind(),
            io::ErrorKind::FileTooLarge | io::ErrorKind::PermissionDenied
        ) {
            self.warnings
                .push(format!("cannot read source {path}: {error}"));
            self.read_error = Some(error.to_string());
        }
    }

    /// Completes the search if `text` is the right one. The first stale text is kept as a fallback.
    pub fn try_text(&mut self, candidate: &Candidate, text: SourceText) {
        let is_long_enough = self.has_last_line(&text.bytes);
        let is_current = match matches_checksum(&self.file, &text.bytes) {
            Some(matches) => matches,
            None => is_long_enough && !self.was_edited_since_build(&text.metadata, candidate.route),
        };
        log::info!(
            "source {}: found {}{}",
            self.file.path,
            candidate.path.display(),
            if is_current { "" } else { ", but it differs" }
        );
        let is_another_file = candidate.route == Route::Guessed && !is_long_enough;
        if is_current {
            let origin = match candidate.route {
                Route::Server => Origin::Debuginfod,
                _ => Origin::Local,
            };
            self.keep(candidate, text, origin);
            self.is_complete = true;
        } else if self.file.text.is_none() && !is_another_file {
            self.keep(candidate, text, Origin::Stale);
        }
    }

    fn keep(&mut self, candidate: &Candidate, text: SourceText, origin: Origin) {
        self.file.text = Some(text.bytes.into());
        self.file.origin = origin;
        if candidate.route == Route::Server {
            self.file.found_at = None;
            return;
        }
        let real = real_path(&candidate.path);
        self.file.found_at = Some(path::from_path(&real));
        if self.has_misleading_path(candidate, &real) {
            self.file.path = path::from_path(&real);
        }
    }

    /// Whether the file is where the debuginfo says, but its path in the profile does not lead
    /// there.
    fn has_misleading_path(&self, candidate: &Candidate, real: &Path) -> bool {
        if candidate.route != Route::Recorded || candidate.path.starts_with(CONTAINER_ROOTS) {
            return false;
        }
        if self.file.path.starts_with(BAZEL_BUILD_DIRECTORY) {
            return true;
        }
        // Normalising a path removes each `..`, which changes its meaning after a symbolic link.
        let normalized = as_path(&self.file.path);
        normalized != candidate.path && real_path(normalized) != real
    }

    fn has_last_line(&self, text: &[u8]) -> bool {
        // Counting newlines is quicker than splitting lines, and settles most cases.
        memchr::memchr_iter(b'\n', text).count() >= self.last_line
            || text::lines(&self.file.path, text).len() >= self.last_line
    }

    fn was_edited_since_build(&self, metadata: &Metadata, route: Route) -> bool {
        let Some(build_time) = self.build_time else {
            return false;
        };
        let Ok(modified) = metadata.modified() else {
            return false;
        };
        if modified <= build_time {
            return false;
        }
        match route {
            Route::Recorded => true,
            // Away from the place of the build, a file that was created after the build and not
            // changed since is probably a fresh checkout.
            Route::Mapped | Route::Guessed => metadata
                .created()
                .is_ok_and(|created| created < build_time || modified > created + MAX_COPY_TIME),
            Route::Toolchain | Route::Server => false,
        }
    }
}

/// Returns `None` if the debuginfo has no checksum for the file.
pub fn matches_checksum(file: &SourceFile, text: &[u8]) -> Option<bool> {
    let md5: &[u8] = file.md5.as_ref()?;
    let matches = |text: &[u8]| Md5::digest(text)[..] == *md5;
    // A checkout may have changed the line endings, and nothing else.
    Some(matches(text) || matches(&text.replace("\r\n", "\n")))
}

/// Resolves symbolic links and `..`, unless the path leads through the root of a container.
fn real_path(path: &Path) -> PathBuf {
    if !path.starts_with(CONTAINER_ROOTS)
        && let Ok(real) = path.canonicalize()
    {
        return real;
    }
    std::path::absolute(path).unwrap_or_default()
}
