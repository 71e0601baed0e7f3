//! The definition of "a line".
//!
//! A profile lists a source file once for each binary that was built from it, and a line once for each function that
//! was made of it, such as each instance of a template. The user has one file and one line to edit, so every output
//! sums over both.

use super::Site;
use bstr::BString;
use lineheat_model::profile::{
    FileId, Frame, ModuleId, Origin, Profile, SourceFile, Table, flow::SourceLine,
};
use rustc_hash::FxHashMap;

/// Identifies a source line. Code without a line is identified by its module, function and file instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LineKey {
    /// The module of the code. For a line, it is the module of the [canonical](SourceFiles::canonical) file.
    pub module: ModuleId,
    /// For a line, the canonical file and the line's number, with no function.
    pub frame: Frame,
}

/// Which of a profile's files are copies of the same source.
pub struct SourceFiles {
    /// The canonical copy of each file, with the module of that copy.
    canonical: Table<FileId, (FileId, ModuleId)>,
}

/// The facts that all copies of one source share.
#[derive(PartialEq, Eq, Hash)]
struct SourceIdentity<'a> {
    path: &'a BString,
    is_own: bool,
    is_stale: bool,
    /// A library's relative path, such as `src/util.c`, identifies a file only within that library.
    module: Option<ModuleId>,
}

impl<'a> SourceIdentity<'a> {
    fn of(file: &'a SourceFile) -> Self {
        let is_own = file.is_own == Some(true);
        let path_is_unique = is_own || file.path.starts_with(b"/");
        Self {
            path: &file.path,
            is_own,
            is_stale: file.origin == Origin::Stale,
            module: (!path_is_unique).then_some(file.module),
        }
    }
}

/// Whether a checksum or the text shows that two files with one path are different versions.
fn are_different_versions(one: &SourceFile, other: &SourceFile) -> bool {
    let differ = |one: &Option<BString>, other: &Option<BString>| {
        one.is_some() && other.is_some() && one != other
    };
    differ(&one.md5, &other.md5) || differ(&one.text, &other.text)
}

impl SourceFiles {
    /// Groups the files of `profile`.
    pub fn of(profile: &Profile) -> Self {
        let mut canonical: Table<FileId, _> = profile
            .files
            .entries()
            .map(|(id, file)| (id, file.module))
            .collect();
        // The first copy of a source becomes the canonical one, and a copy with text is more useful.
        let mut files: Vec<_> = profile.files.entries().collect();
        files.sort_by_key(|(_, file)| file.text.is_none());
        let mut versions = FxHashMap::<SourceIdentity, Vec<FileId>>::default();
        for (id, file) in files {
            let known = versions.entry(SourceIdentity::of(file)).or_default();
            let same_version = known
                .iter()
                .find(|&&other| !are_different_versions(file, &profile.files[other]));
            match same_version {
                Some(&other) => canonical[id] = canonical[other],
                None => known.push(id),
            }
        }
        Self { canonical }
    }

    /// Returns the one copy that stands for all copies of the file's source.
    pub fn canonical(&self, file: FileId) -> FileId {
        self.canonical[file].0
    }

    /// Returns the same line in the canonical copy of its file.
    pub fn canonical_line(&self, (file, line): SourceLine) -> SourceLine {
        (self.canonical(file), line)
    }

    /// Returns the key of a frame's line.
    pub fn line_of(&self, site: Site) -> LineKey {
        match site.frame.source_line() {
            Some(line) => self.key_of(line),
            None => LineKey {
                module: site.module,
                frame: site.frame,
            },
        }
    }

    /// Returns the key of a line in any copy of a file.
    pub fn key_of(&self, (file, line): SourceLine) -> LineKey {
        let (file, module) = self.canonical[file];
        let frame = Frame {
            function: None,
            file: Some(file),
            line,
        };
        LineKey { module, frame }
    }
}
