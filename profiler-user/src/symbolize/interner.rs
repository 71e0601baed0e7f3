//! Converts frames of the debuginfo to a profile's frames, and adds their functions and files to its tables.

use super::dwarf::{DwarfFrame, FileName, FunctionName};
use lineheat_model::profile::{FileId, Frame, FunctionId, ModuleId, Names, Profile};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Most frames share their names with earlier ones, and finding a name in the profile takes copying and hashing. So
/// each name is first looked up by its address. The maps keep the names alive, so that no address is used again.
pub struct Interner {
    names: Names,
    functions: FxHashMap<FunctionAddresses, (FunctionName, FunctionId)>,
    files: FxHashMap<(ModuleId, *const FileName), (Arc<FileName>, FileId)>,
}

/// All that identifies a function, with addresses in place of the shared parts.
#[derive(PartialEq, Eq, Hash)]
struct FunctionAddresses {
    text: *const str,
    linkage_name: Option<*const str>,
    file: Option<*const FileName>,
    line: u32,
}

impl Interner {
    pub fn of(profile: &Profile) -> Self {
        Self {
            names: Names::of(profile),
            functions: FxHashMap::default(),
            files: FxHashMap::default(),
        }
    }

    pub fn frame(&mut self, frame: &DwarfFrame, module: ModuleId, profile: &mut Profile) -> Frame {
        let function = frame
            .function
            .as_ref()
            .map(|name| self.function(name, profile));
        let file = frame
            .file
            .as_ref()
            .map(|name| self.file(name, module, profile));
        if let Some(file) = file {
            profile.files[file].is_unoptimised |= frame.is_unoptimised;
        }
        Frame {
            function,
            file,
            line: frame.line,
        }
    }

    fn function(&mut self, name: &FunctionName, profile: &mut Profile) -> FunctionId {
        let addresses = FunctionAddresses {
            text: Arc::as_ptr(&name.text),
            linkage_name: name.linkage_name.as_ref().map(Arc::as_ptr),
            file: name.file.as_ref().map(Arc::as_ptr),
            line: name.line,
        };
        let add = || {
            (
                name.clone(),
                self.names.function(profile, name.to_function()),
            )
        };
        self.functions.entry(addresses).or_insert_with(add).1
    }

    fn file(&mut self, name: &Arc<FileName>, module: ModuleId, profile: &mut Profile) -> FileId {
        let add = || {
            let md5 = name.md5.as_ref().map(|md5| md5.as_slice());
            (
                name.clone(),
                self.names.file(profile, module, &name.spelling, md5),
            )
        };
        self.files
            .entry((module, Arc::as_ptr(name)))
            .or_insert_with(add)
            .1
    }
}
