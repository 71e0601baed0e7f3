//! Finding the later version of a source file that an edit made too fast to be sampled.
//!
//! A profile keeps only the files that are on its stacks. So the better a fix is, the more likely the later profile is
//! to be missing the very file that was edited.

use crate::files;
use lineheat_analysis::query::{Focus, View};
use lineheat_model::{
    limits::SOURCE_BYTES,
    profile::{ModuleId, Profile, SourceFile, path},
};
use std::{fs, time::SystemTime};

/// Adds to the later side each of the earlier side's own files that it is missing, as far as the version that it was
/// built from is still on disk.
pub fn add_to_later(sides: &mut [(Profile, View); 2]) {
    let [(earlier, _), (later, later_view)] = sides;
    // The paths in someone else's profile must not make lineheat read files.
    if earlier.is_from_elsewhere || later.is_from_elsewhere {
        return;
    }
    let file_count = later.files.len();
    for file in earlier
        .files
        .iter()
        .filter(|file| file.is_own == Some(true))
    {
        let is_missing = later.files.iter().all(|known| known.path != file.path);
        if is_missing && let Some(version) = later_version(earlier, later, file) {
            later.files.push(version);
        }
    }
    if later.files.len() != file_count {
        later_view.focus = Focus::of(later, &later.focus);
    }
}

fn later_version(earlier: &Profile, later: &Profile, file: &SourceFile) -> Option<SourceFile> {
    let module = rebuilt_module(earlier, later, file.module)?;
    let found_at = path::as_path(file.found_at.as_ref()?);
    let modified = |path| fs::metadata(path).ok()?.modified().ok();
    let built = modified(path::as_path(&later.modules[module].path))?;
    let recorded = SystemTime::UNIX_EPOCH.checked_add(later.runs.first()?.start?)?;
    // A file that is newer than the binary, or a binary that is newer than the recording, is of yet another version.
    if modified(found_at)? > built || built > recorded {
        return None;
    }
    let text = files::read_limited(&files::open_regular(found_at).ok()?, SOURCE_BYTES).ok()?;
    Some(SourceFile {
        module,
        md5: None,
        text: Some(text.into()),
        ..file.clone()
    })
}

/// Returns the later side's module that is another build at the same path.
fn rebuilt_module(earlier: &Profile, later: &Profile, module: ModuleId) -> Option<ModuleId> {
    let old = &earlier.modules[module];
    let (id, _) = later
        .modules
        .entries()
        .find(|(_, new)| new.path == old.path && new.id != old.id)?;
    Some(id)
}
