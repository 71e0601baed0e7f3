//! Building a profile with each location, stack and name stored once.

use super::{
    Cut, ElfAddr, FileId, FileOffset, Frame, FunctionId, Location, LocationId, Module, ModuleId, Origin, Profile,
    Sample, SourceFile, StackId, StackNode, ThreadId, path,
};
use bstr::BString;
use rustc_hash::FxHashMap;

/// Adds samples to a profile that has none yet.
pub struct Builder {
    pub profile: Profile,
    modules: FxHashMap<String, ModuleId>,
    locations: FxHashMap<(ModuleId, FileOffset), LocationId>,
    stacks: FxHashMap<StackNode, StackId>,
    samples: FxHashMap<(StackId, ThreadId, Option<Cut>), usize>,
}

impl Builder {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            modules: FxHashMap::default(),
            locations: FxHashMap::default(),
            stacks: FxHashMap::default(),
            samples: FxHashMap::default(),
        }
    }

    /// Copies of one build are one module.
    pub fn module(&mut self, module: &Module) -> ModuleId {
        *self.modules.entry(module.id.clone()).or_insert_with(|| self.profile.modules.push(module.clone()))
    }

    pub fn location(&mut self, module: ModuleId, offset: FileOffset, address: Option<ElfAddr>) -> LocationId {
        *self.locations.entry((module, offset)).or_insert_with(|| {
            self.profile.locations.push(Location { module, offset, address, frames: vec![Frame::default()] })
        })
    }

    pub fn stack(&mut self, caller: Option<StackId>, location: LocationId) -> StackId {
        let node = StackNode { location, caller };
        *self.stacks.entry(node).or_insert_with(|| self.profile.stacks.push(node))
    }

    /// The values, one for each metric, to add to.
    pub fn values(&mut self, stack: StackId, thread: ThreadId, cut: Option<Cut>) -> &mut [u64] {
        let Profile { samples, metrics, .. } = &mut self.profile;
        let index = *self.samples.entry((stack, thread, cut)).or_insert_with(|| {
            samples.push(Sample { stack, thread, cut, values: vec![0; metrics.len()] });
            samples.len() - 1
        });
        &mut samples[index].values
    }
}

/// Adds function names and source files to a profile, unless it has them.
pub struct Names {
    functions: FxHashMap<String, FunctionId>,
    files: FxHashMap<(ModuleId, BString), FileId>,
}

impl Names {
    pub fn of(profile: &Profile) -> Self {
        Self {
            functions: profile.functions.entries().map(|(id, name)| (name.clone(), id)).collect(),
            files: profile.files.entries().map(|(id, file)| ((file.module, file.path.clone()), id)).collect(),
        }
    }

    pub fn function(&mut self, profile: &mut Profile, name: &str) -> FunctionId {
        if let Some(&id) = self.functions.get(name) {
            return id;
        }
        let id = profile.functions.push(name.to_owned());
        self.functions.insert(name.to_owned(), id);
        id
    }

    pub fn file(&mut self, profile: &mut Profile, module: ModuleId, spelling: &[u8], md5: Option<&[u8]>) -> FileId {
        let id = *self.files.entry((module, path::normalize(spelling))).or_insert_with_key(|(_, path)| {
            profile.files.push(SourceFile {
                module,
                path: path.clone(),
                spelling: spelling.into(),
                md5: None,
                origin: Origin::Missing,
                found_at: None,
                text: None,
            })
        });
        let known = &mut profile.files[id].md5;
        if known.is_none() {
            *known = md5.map(BString::from);
        }
        id
    }
}
