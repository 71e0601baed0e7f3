//! The code that samples fell in: modules, their source files, and locations with their frames.

use super::{
    ElfAddr, FileId, FileOffset, FunctionId, LocationId, ModuleId, Place, StackId, path, text,
};
use bstr::{BStr, BString, ByteSlice};

#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// Lowercase hex: the build-id, or a hash where there is none.
    pub id: String,
    pub has_build_id: bool,
    /// As the profiled process saw it, or a label such as `[vdso]`.
    pub path: BString,
    pub kind: ModuleKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModuleKind {
    /// An executable or a shared library.
    File,
    /// All the code that one process made at run time.
    Generated,
    /// User code that the kernel maps into processes, such as the vDSO.
    Supplied,
    Kernel,
}

impl Module {
    /// What stands for the path of generated code.
    pub const GENERATED: &str = "[jit]";
    /// The same for the kernel and for code that no mapping holds, where those have shares of their own, as in perf.
    pub const KERNEL: &str = "[kernel]";
    pub const UNKNOWN: &str = "[unknown]";

    /// The reason that its samples would otherwise be counted under.
    pub fn stands_for(&self) -> Option<Place> {
        let places = [
            (Self::KERNEL, Place::Kernel),
            (Self::UNKNOWN, Place::Unknown),
        ];
        places
            .into_iter()
            .find(|(path, _)| self.kind == ModuleKind::Supplied && self.path == *path)
            .map(|(_, place)| place)
    }

    /// For user code, whose path tells its kind.
    pub fn new(id: String, has_build_id: bool, path: BString) -> Self {
        let kind = match path.first() {
            _ if path == Self::GENERATED => ModuleKind::Generated,
            Some(b'[') => ModuleKind::Supplied,
            _ => ModuleKind::File,
        };
        Self {
            id,
            has_build_id,
            path,
            kind,
        }
    }

    pub fn name(&self) -> &BStr {
        path::file_name(&self.path).as_bstr()
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        hex::decode(&self.id).ok().filter(|_| self.has_build_id)
    }
}

/// One source file of one module.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub module: ModuleId,
    /// From the debuginfo, with `.` and `..` folded away.
    pub path: BString,
    /// As the debuginfo spells it, which matters where `..` follows a symlink.
    pub spelling: BString,
    /// The compiler's checksum of the text.
    pub md5: Option<BString>,
    pub origin: Origin,
    /// Where the text was read from, if from this machine.
    pub found_at: Option<BString>,
    pub text: Option<BString>,
    /// Whether it is the user's own code, once that was looked into.
    pub is_own: Option<bool>,
}

impl SourceFile {
    /// Each line with its ending; none if there is no text.
    pub fn lines(&self) -> Vec<&[u8]> {
        self.text
            .as_ref()
            .map_or_else(Vec::new, |text| text::lines(&self.path, text))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Local,
    Debuginfod,
    Missing,
    /// Found, but changed since the build.
    Stale,
}

impl Origin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Debuginfod => "debuginfod",
            Self::Missing => "missing",
            Self::Stale => "stale",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub module: ModuleId,
    /// For a caller, one byte before the return address: inside the call. Absent where only frames are known.
    pub offset: Option<FileOffset>,
    /// Absent when the mapped file could not be read.
    pub address: Option<ElfAddr>,
    /// Innermost inlined function first. Never empty.
    pub frames: Vec<Frame>,
    /// Why no frame has a file, once debuginfo was looked for.
    pub miss: Option<Miss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    NoDebuginfo,
    /// There is debuginfo, but it cannot be parsed.
    DamagedDebuginfo,
    /// The mapped file could not be opened, so the offset has no address.
    UnreadableBinary,
}

impl Location {
    /// Whether debuginfo has spoken about this location.
    pub fn is_resolved(&self) -> bool {
        self.frames.iter().any(|frame| frame.file.is_some())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frame {
    pub function: Option<FunctionId>,
    pub file: Option<FileId>,
    /// Counted from 1; 0 where the compiler gave none.
    pub line: u32,
}

impl Frame {
    pub fn source_line(&self) -> Option<(FileId, u32)> {
        self.file
            .filter(|_| self.line != 0)
            .map(|file| (file, self.line))
    }
}

/// Stacks form a tree, and a caller always comes before what it called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    pub location: LocationId,
    pub caller: Option<StackId>,
}
