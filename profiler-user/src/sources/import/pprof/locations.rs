//! Turning the mappings, functions and locations of a pprof file into modules, frames and
//! locations.
//!
//! A mapping's locations may come with source lines, which are taken as they are. Otherwise their
//! addresses are kept, so that lineheat can symbolize them.

use super::decode::PprofFile;
use crate::{
    elf::{self, ElfFile, FileOffset},
    pprof,
    recording::Binary,
    sources::import::Source,
    stacks::Recorder,
    symbolize::demangle::{demangle, linkage_name, parameters},
};
use lineheat_model::profile::{
    Frame, Function, LocationId, Module, ModuleId, ModuleKind, Names, Role, path,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Adds the file's locations to the recording, and returns them by their ids in the file.
pub fn import(
    file: &PprofFile,
    source: &Source,
    recorder: &mut Recorder,
) -> FxHashMap<u64, LocationId> {
    let message = &file.message;
    let mut importer = LocationImporter {
        file,
        source,
        names: Names::of(&recorder.builder.profile),
        recorder,
        functions: message
            .functions
            .iter()
            .map(|function| (function.id, function))
            .collect(),
    };
    let mappings: FxHashMap<u64, &pprof::Mapping> = message
        .mappings
        .iter()
        .map(|mapping| (mapping.id, mapping))
        .collect();
    let mappings_with_lines = importer.mappings_with_lines();
    let mut modules = FxHashMap::default();
    let mut locations = FxHashMap::default();
    for location in &message.locations {
        let mapping = mappings.get(&location.mapping).copied();
        let has_lines = mappings_with_lines.contains(&location.mapping);
        let module = *modules
            .entry(location.mapping)
            .or_insert_with(|| importer.add_module(mapping, has_lines));
        let offset = match mapping {
            Some(mapping) if !has_lines => file_offset(location.address, mapping),
            _ => None,
        };
        locations.insert(
            location.id,
            importer.add_location(module, offset, &location.lines),
        );
    }
    locations
}

fn file_offset(address: u64, mapping: &pprof::Mapping) -> Option<FileOffset> {
    if address == 0 {
        return None;
    }
    let in_mapping = address.checked_sub(mapping.memory_start)?;
    in_mapping.checked_add(mapping.file_offset).map(FileOffset)
}

struct LocationImporter<'a> {
    file: &'a PprofFile,
    source: &'a Source,
    recorder: &'a mut Recorder,
    names: Names,
    /// The file's functions by id.
    functions: FxHashMap<u64, &'a pprof::Function>,
}

impl LocationImporter<'_> {
    /// Returns the ids of the mappings in which some location names a source file.
    fn mappings_with_lines(&self) -> FxHashSet<u64> {
        let has_source_file = |line: &pprof::Line| {
            let function = self.functions.get(&line.function);
            function.is_some_and(|function| !self.file.bytes(function.file_name).is_empty())
        };
        let locations = self.file.message.locations.iter();
        locations
            .filter(|location| location.lines.iter().any(has_source_file))
            .map(|location| location.mapping)
            .collect()
    }

    /// A location with an `offset` is symbolized later, and `lines` serve only if that fails.
    fn add_location(
        &mut self,
        module: ModuleId,
        offset: Option<FileOffset>,
        lines: &[pprof::Line],
    ) -> LocationId {
        let mut frames: Vec<Frame> = lines.iter().map(|line| self.frame(module, line)).collect();
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        let builder = &mut self.recorder.builder;
        let id = match offset {
            Some(offset) => {
                let elf = self.recorder.binaries[module].elf.as_ref();
                let address = elf.and_then(|elf| elf.segments.address_of(offset));
                builder.location(module, offset, address)
            }
            None => builder.location_of_frames(module, frames.clone()),
        };
        builder.profile.locations[id].frames = frames;
        id
    }

    fn add_module(&mut self, mapping: Option<&pprof::Mapping>, has_lines: bool) -> ModuleId {
        let file = self.file;
        let path = match mapping.map(|mapping| file.bytes(mapping.file_name)) {
            None | Some(b"") => b"[unmapped]".as_slice(),
            Some(path) => path,
        };
        let build_id = mapping.and_then(|mapping| hex::decode(file.bytes(mapping.build_id)).ok());
        let mut module;
        let elf;
        if let Some(build_id) = build_id
            && !build_id.is_empty()
        {
            module = Module::new(hex::encode(build_id), true, path.into());
            elf = self
                .source
                .finder
                .executable(&module, &Binary::default(), false);
        } else {
            let lookup = self.source.look_up_path(path);
            if !has_lines && let Some(warning) = lookup.warning(path) {
                self.recorder.builder.run().warnings.push(warning);
            }
            elf = lookup.elf();
            module = module_of_file(path, elf.as_ref());
        }
        // In a wall-time profile, time in the kernel's frames is attributed to the line that
        // entered the kernel.
        let profile = &self.recorder.builder.profile;
        let is_wall_time = profile.metric_with_role(Role::WallTime).is_some();
        if is_wall_time && module.path == Module::KERNEL {
            module.kind = ModuleKind::Kernel;
        }
        self.recorder.add_module(
            &module,
            Binary {
                elf,
                ..Binary::default()
            },
        )
    }

    fn frame(&mut self, module: ModuleId, line: &pprof::Line) -> Frame {
        let Some(&function) = self.functions.get(&line.function) else {
            return Frame::default();
        };
        let profile = &mut self.recorder.builder.profile;
        let mut name = demangle(self.file.bytes(function.name));
        let linkage_name = linkage_name(self.file.bytes(function.system_name));
        // An export names an overload with its parameters, which are no part of a function's name.
        if let Some(parameters) = linkage_name.as_deref().and_then(parameters)
            && let Some(without_parameters) = name.strip_suffix(&parameters)
        {
            name = without_parameters.to_owned();
        }
        let path = self.file.bytes(function.file_name);
        let mut frame = Frame {
            function: None,
            file: None,
            line: line.line.try_into().unwrap_or(0),
        };
        // lineheat's export names an unknown function after its module.
        let is_placeholder = name == format!("[{}]", profile.modules[module].name());
        if !name.is_empty() && !is_placeholder {
            let start_line = function.start_line.try_into().unwrap_or(0);
            // pprof repeats a function for each file that it has lines in. Only a start line shows
            // that the file is the one with the declaration.
            let file = (start_line != 0).then(|| path::normalize(path));
            let declared = Function {
                linkage_name,
                file,
                start_line,
                ..Function::named(&name)
            };
            frame.function = Some(self.names.function(profile, declared));
        }
        if !path.is_empty() {
            frame.file = Some(self.names.file(profile, module, path, None));
        }
        frame
    }
}

/// Makes the module for a mapping without a build-id, from the `elf` that was found at its path, if
/// any.
fn module_of_file(path: &[u8], elf: Option<&Arc<ElfFile>>) -> Module {
    let Some(elf) = elf else {
        return Module::new(elf::content_hash(path), false, path.into());
    };
    match &elf.build_id {
        Some(build_id) => Module::new(hex::encode(build_id), true, path.into()),
        None => Module::new(elf::content_hash(elf.bytes()), false, path.into()),
    }
}
