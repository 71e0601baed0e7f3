//! The stored facts that tell functions of one name apart.

use crate::{
    profile::{FileId, Function, FunctionId, Profile, Table},
    store::records::id,
};
use bstr::BString;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Declaration {
    linkage_name: Option<String>,
    file: Option<BString>,
    start_line: u32,
}

impl From<&Function> for Declaration {
    fn from(function: &Function) -> Self {
        Self {
            linkage_name: function.linkage_name.clone(),
            file: function.file.clone(),
            start_line: function.start_line,
        }
    }
}

/// Pairs each name with its declaration. A file from an earlier release has no declarations at all.
pub fn join(
    names: Vec<String>,
    mut declarations: Vec<Declaration>,
) -> Result<Table<FunctionId, Function>, &'static str> {
    if declarations.is_empty() {
        declarations.resize_with(names.len(), Declaration::default);
    }
    if declarations.len() != names.len() {
        return Err("a function has no declaration");
    }
    let functions = names
        .into_iter()
        .zip(declarations)
        .map(|(name, declaration)| Function {
            name,
            linkage_name: declaration.linkage_name,
            file: declaration.file,
            start_line: declaration.start_line,
            parameters: None,
        });
    Ok(functions.collect())
}

/// Upgrades a file in which functions went by their names alone.
///
/// Such a file has a start line for each file in which a name was seen. Each of those becomes a function of its own,
/// and the frames in that file are pointed to it.
pub fn split_namesakes(
    profile: &mut Profile,
    start_lines: &[(u32, u32, u32)],
) -> Result<(), &'static str> {
    let mut declared = FxHashSet::default();
    let mut namesakes = FxHashMap::default();
    for &(function, file, start_line) in start_lines {
        let function: FunctionId = id(function);
        let file: FileId = id(file);
        if !profile.functions.holds(function) || !profile.files.holds(file) {
            return Err("a start line has no function");
        }
        let in_file = Function {
            file: Some(profile.files[file].path.clone()),
            start_line,
            ..profile.functions[function].clone()
        };
        if declared.insert(function) {
            profile.functions[function] = in_file;
        } else if profile.functions[function] != in_file {
            namesakes.insert((function, file), profile.functions.push(in_file));
        }
    }
    for frame in profile
        .locations
        .iter_mut()
        .flat_map(|location| &mut location.frames)
    {
        if let Some(&namesake) = frame
            .function
            .zip(frame.file)
            .and_then(|key| namesakes.get(&key))
        {
            frame.function = Some(namesake);
        }
    }
    Ok(())
}
