//! The code that samples fell in: modules, their source files, and locations with their frames.

use super::{
    ElfAddr, FileId, FileOffset, FunctionId, LocationId, ModuleId, Place, StackId, path, text,
};
use bstr::{BStr, BString, ByteSlice};

/// One build of a program or a library, or other code that is treated as one.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// The build-id in lowercase hex, or a hash where there is no build-id.
    pub id: String,
    /// Whether `id` is a real build-id, which debuginfod servers can be asked for.
    pub has_build_id: bool,
    /// The path as the profiled process saw it, or a label such as `[vdso]`.
    pub path: BString,
    /// Where the code came from.
    pub kind: ModuleKind,
}

/// Where a module's code came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModuleKind {
    /// An executable or a shared library.
    File,
    /// All the code that one process made at run time.
    Generated,
    /// User code that the kernel maps into processes, such as the vDSO.
    Supplied,
    /// The kernel's own code.
    Kernel,
}

impl Module {
    /// The path of a module of generated code.
    pub const GENERATED: &str = "[jit]";
    /// The path of the kernel's module.
    pub const KERNEL: &str = "[kernel]";
    /// The path of a placeholder for code that no mapping holds. Imports use it, so that such code
    /// has a share of its own, as in perf.
    pub const UNKNOWN: &str = "[unknown]";

    /// Returns the place that this module is a placeholder for, if it is one.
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

    /// Returns a module of user code. The path tells its kind.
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

    /// Returns the last component of the module's path.
    pub fn name(&self) -> &BStr {
        path::file_name(&self.path).as_bstr()
    }

    /// Returns the build-id as bytes, if the module has one.
    pub fn build_id(&self) -> Option<Vec<u8>> {
        hex::decode(&self.id).ok().filter(|_| self.has_build_id)
    }
}

/// One source file of one module.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    /// The module whose debuginfo names the file.
    pub module: ModuleId,
    /// The path from the debuginfo, with `.` and `..` resolved.
    pub path: BString,
    /// The path as the debuginfo spells it, which matters where `..` follows a symbolic link.
    pub spelling: BString,
    /// The compiler's checksum of the text.
    pub md5: Option<BString>,
    /// Where the text came from.
    pub origin: Origin,
    /// The path that the text was read from, if it was on this machine.
    pub found_at: Option<BString>,
    /// The file's contents, if they were found.
    pub text: Option<BString>,
    /// Whether the file is the user's own code. It is `None` until that has been looked into.
    pub is_own: Option<bool>,
    /// Whether the debuginfo shows that code of this file was compiled without optimisation.
    pub is_unoptimised: bool,
}

impl SourceFile {
    /// Returns each line with its line ending. A file with no text has no lines.
    pub fn lines(&self) -> Vec<&[u8]> {
        self.text
            .as_ref()
            .map_or_else(Vec::new, |text| text::lines(&self.path, text))
    }
}

/// Where a source file's text came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The file was found on this machine.
    Local,
    /// A debuginfod server sent the file.
    Debuginfod,
    /// The file was not found, or not looked for.
    Missing,
    /// The file was found, but has changed since the build.
    Stale,
}

impl Origin {
    /// Returns the word that JSON output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Debuginfod => "debuginfod",
            Self::Missing => "missing",
            Self::Stale => "stale",
        }
    }
}

/// One address in a module, with the source lines that it belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// The module that holds the address.
    pub module: ModuleId,
    /// The offset in the module's file, or `None` if only the frames are known. For a caller it is
    /// one byte before the return address, and so inside the call.
    pub offset: Option<FileOffset>,
    /// The ELF address, or `None` if the mapped file could not be read.
    pub address: Option<ElfAddr>,
    /// The functions at this address, with the innermost inlined one first. There is always at
    /// least one.
    pub frames: Vec<Frame>,
    /// Why no frame has a file, once debuginfo has been looked for.
    pub miss: Option<Miss>,
}

/// Why a location has no source line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    /// No debuginfo was found.
    NoDebuginfo,
    /// There is debuginfo, but it cannot be parsed.
    DamagedDebuginfo,
    /// The mapped file could not be opened, so the offset has no address.
    UnreadableBinary,
}

impl Location {
    /// Returns whether debuginfo has given this location a source file.
    pub fn is_resolved(&self) -> bool {
        self.frames.iter().any(|frame| frame.file.is_some())
    }
}

/// A line in a function, which may be an inlined one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frame {
    /// The function, if its name is known.
    pub function: Option<FunctionId>,
    /// The source file, if it is known.
    pub file: Option<FileId>,
    /// The line, counted from 1. It is 0 where the compiler gave none.
    pub line: u32,
}

impl Frame {
    /// Returns the file and the line, if both are known.
    pub fn source_line(&self) -> Option<(FileId, u32)> {
        self.file
            .filter(|_| self.line != 0)
            .map(|file| (file, self.line))
    }
}

/// The top of a stack. Stacks form a tree, and a caller's node always comes before its callee's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    /// The innermost location of the stack.
    pub location: LocationId,
    /// The rest of the stack.
    pub caller: Option<StackId>,
}
