//! Finds a module's executable, its debug file, and the files that the debug file refers to.

use super::{
    Finder,
    elf_search::{ElfSearch, build_id_path, perf_cache_path},
};
use crate::{
    elf::{self, ElfFile, SupplementLink},
    recording::Binary,
};
use bstr::ByteSlice;
use debuginfod_client::Artifact;
use lineheat_model::profile::{
    Module, library,
    path::{self, as_path},
};
use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

const SYSTEM_DEBUG_DIR: &[u8] = b"/usr/lib/debug";

/// The files that were found for one module. Each has been checked to be of the same build.
#[derive(Default)]
pub struct DebugFiles {
    pub executable: Option<Arc<ElfFile>>,
    /// The file with the line table, which may be the executable.
    pub dwarf: Option<Arc<ElfFile>>,
    /// The dwz supplement that `dwarf` refers to.
    pub supplement: Option<ElfFile>,
    /// Files that have no line table but may have symbols.
    pub symbols_only: Vec<ElfFile>,
    pub warnings: Vec<String>,
    /// The module's own directory and each `--debug-dir`, where files are looked for by name.
    directories: Vec<PathBuf>,
    dwp_name: PathBuf,
    dwp: OnceLock<Option<ElfFile>>,
}

impl DebugFiles {
    /// Returns the executable and the file with the line table, which may be the same file twice.
    pub fn main_files(&self) -> impl Iterator<Item = &ElfFile> {
        self.executable.iter().chain(&self.dwarf).map(Arc::as_ref)
    }

    pub fn were_rewritten(&self) -> bool {
        self.main_files().any(ElfFile::was_rewritten)
    }

    /// Returns the module's .dwp file, which is looked for on the first call.
    pub fn dwp(&self) -> Option<&ElfFile> {
        let open = || {
            self.directories
                .iter()
                .find_map(|directory| ElfFile::open(&directory.join(&self.dwp_name)).ok())
        };
        self.dwp.get_or_init(open).as_ref()
    }

    /// Opens, one at a time, the files that may be a unit's .dwo file.
    /// `comp_dir` and `name` are the unit's `DW_AT_comp_dir` and `DW_AT_dwo_name`.
    pub fn dwo_candidates(&self, comp_dir: &[u8], name: &[u8]) -> impl Iterator<Item = ElfFile> {
        let mut paths = vec![as_path(&path::join(comp_dir, name)).to_owned()];
        for directory in &self.directories {
            paths.push(directory.join(as_path(name)));
            paths.push(directory.join(as_path(path::file_name(name))));
        }
        paths
            .into_iter()
            .filter_map(|path| ElfFile::open(&path).ok())
    }

    /// Adds the symbols that a stripped executable carries in compressed form.
    fn add_mini_debuginfo(&mut self, module: &Module) {
        let Some(executable) = &self.executable else {
            return;
        };
        match executable.mini_debuginfo() {
            Ok(symbols) => self.symbols_only.extend(symbols),
            Err(error) => self.warnings.push(format!(
                "{}: its MiniDebugInfo cannot be used: {error:#}",
                module.name()
            )),
        }
    }

    /// Uses the file for its line table if it has one, and otherwise for its symbols.
    fn add_debug_file(&mut self, file: ElfFile) {
        if file.has_line_table() {
            self.dwarf = Some(Arc::new(file));
        } else {
            self.symbols_only.push(file);
        }
    }
}

impl Finder {
    /// Returns the file that was mapped if it is still open and intact, and otherwise a copy of it.
    pub fn executable(
        &self,
        module: &Module,
        binary: &Binary,
        ask_servers: bool,
    ) -> Option<Arc<ElfFile>> {
        if let Some(open) = &binary.elf
            && !open.was_rewritten()
        {
            return Some(Arc::clone(open));
        }
        let mut search = ElfSearch::new("executable", module);
        let build_id = module.build_id();
        let is_right_build = |file: &ElfFile| match &build_id {
            // A debug file has the same build-id, but neither the code nor the right offsets.
            Some(_) => file.build_id == build_id && file.section(".text").is_some(),
            None => elf::content_hash(file.bytes()) == module.id,
        };
        let mut found = search.open_first(&self.executable_paths(module, binary), is_right_build);
        if found.is_none() && ask_servers {
            let build_id = build_id.as_ref()?;
            let path =
                self.servers
                    .binary(&module.id, build_id, Artifact::Executable, &search.label)?;
            found = search.open(&path, is_right_build);
        }
        found.map(Arc::new)
    }

    fn executable_paths(&self, module: &Module, binary: &Binary) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self.local_paths_of(binary, &module.path).collect();
        paths.retain(|path| path.is_absolute());
        paths.extend(self.copies_in_debug_dirs(module));
        if let Some(build_id) = module.build_id() {
            let name = if module.path == "[vdso]" {
                "vdso"
            } else {
                "elf"
            };
            paths.extend(perf_cache_path(&build_id, name));
        }
        paths
    }

    /// Returns the path that a copy of the module would have in each `--debug-dir`.
    fn copies_in_debug_dirs(&self, module: &Module) -> impl Iterator<Item = PathBuf> {
        let name = as_path(module.name());
        self.paths
            .debug_dirs
            .iter()
            .map(move |directory| directory.join(name))
    }

    /// Returns advice on how the user can get a module's debuginfo.
    pub fn debuginfo_advice(&self, module: &Module) -> String {
        let alternative = match self.server_advice() {
            Some(advice) if module.has_build_id => advice,
            _ => "pass --debug-dir",
        };
        if library::is_third_party(&module.path) {
            return format!("install its debug package, or {alternative}");
        }
        match self.executable(module, &Binary::default(), false) {
            Some(file) if is_built_by_go(&file) => {
                "make it with `go build` or `go test -c`, without -ldflags=-s or -w".to_owned()
            }
            Some(file) if is_built_by_rustc(&file) => {
                "build it with `debug = true` and no `strip`, as `cargo lineheat` does, \
                 or with rustc -g"
                    .to_owned()
            }
            _ => format!("build it with -g, or {alternative}"),
        }
    }

    /// Searches for all the files that describe a module's code.
    pub fn debug_files(&self, module: &Module, binary: &Binary) -> DebugFiles {
        let mut directories = Vec::new();
        if let Some(directory) = as_path(&module.path).parent()
            && directory.is_absolute()
        {
            directories.extend(self.local_paths_of(binary, &path::from_path(directory)));
        }
        directories.extend_from_slice(&self.paths.debug_dirs);
        let mut files = DebugFiles {
            executable: self.executable(module, binary, false),
            directories,
            dwp_name: name_with_extension(module, b".dwp"),
            ..DebugFiles::default()
        };

        // A root is a directory that is laid out like /usr/lib/debug.
        let mut roots = self.paths.debug_dirs.clone();
        roots.extend(self.local_paths_of(binary, SYSTEM_DEBUG_DIR));

        let dwarf_path = match &files.executable {
            Some(executable) if executable.has_line_table() => {
                log::info!("debuginfo of {}: found in the binary", module.name());
                files.dwarf = Some(Arc::clone(executable));
                Some(as_path(&module.path).to_owned())
            }
            _ => self.find_separate_debug_file(module, &roots, &mut files),
        };
        match dwarf_path {
            Some(dwarf_path) => self.find_supplement(module, &dwarf_path, &roots, &mut files),
            None => files.add_mini_debuginfo(module),
        }
        files
    }

    /// Sets `files.dwarf` to the module's separate debug file, and returns the path of that file.
    fn find_separate_debug_file(
        &self,
        module: &Module,
        roots: &[PathBuf],
        files: &mut DebugFiles,
    ) -> Option<PathBuf> {
        let mut search = ElfSearch::new("debuginfo", module);
        let build_id = module.build_id();
        let debuglink = files.executable.as_deref().and_then(ElfFile::debuglink);
        let is_right_build = |file: &ElfFile| {
            if build_id.is_some() && file.build_id.is_some() {
                return file.build_id == build_id;
            }
            debuglink
                .as_ref()
                .is_some_and(|(_, crc)| crc32fast::hash(file.bytes()) == *crc)
        };
        let name = match &debuglink {
            Some((name, _)) => as_path(path::file_name(name)).to_owned(),
            None => name_with_extension(module, b".debug"),
        };
        let local_paths = self.debug_file_paths(module, &name, roots, &files.directories);

        // The servers are asked only if the loop gets past all the local paths.
        let label = search.label.clone();
        let download = std::iter::once_with(|| {
            self.servers
                .binary(&module.id, build_id.as_ref()?, Artifact::Debuginfo, &label)
        });
        for path in local_paths.into_iter().chain(download.flatten()) {
            if let Some(file) = search.open(&path, is_right_build) {
                files.add_debug_file(file);
            }
            if files.dwarf.is_some() {
                return Some(path);
            }
        }
        files.warnings.append(&mut search.rejections);
        None
    }

    /// Returns the local paths at which a debug file called `name` may be, best first.
    fn debug_file_paths(
        &self,
        module: &Module,
        name: &Path,
        roots: &[PathBuf],
        directories: &[PathBuf],
    ) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if let Some(build_id) = module.build_id() {
            paths.extend(
                roots
                    .iter()
                    .map(|root| build_id_path(root, &build_id, ".debug")),
            );
            paths.extend(perf_cache_path(&build_id, "debug"));
        }
        for directory in directories {
            paths.push(directory.join(name));
            paths.push(directory.join(".debug").join(name));
        }
        if let Some(directory) = as_path(&module.path).parent()
            && let Ok(relative) = directory.strip_prefix("/")
        {
            paths.extend(roots.iter().map(|root| root.join(relative).join(name)));
        }
        // A copy of the module itself may not have been stripped.
        paths.extend(self.copies_in_debug_dirs(module));
        paths
    }

    /// Sets `files.supplement`, if the debug file at `dwarf_path` refers to a supplement.
    fn find_supplement(
        &self,
        module: &Module,
        dwarf_path: &Path,
        roots: &[PathBuf],
        files: &mut DebugFiles,
    ) {
        let Some(link) = files.dwarf.as_deref().and_then(ElfFile::supplement_link) else {
            return;
        };
        let mut search = ElfSearch::new("dwz supplement", module);
        let is_right_build = |file: &ElfFile| file.is_supplement(&link.id);
        let local_paths = supplement_paths(&link, dwarf_path, roots, &files.directories);
        files.supplement = search.open_first(&local_paths, is_right_build);
        if files.supplement.is_none()
            && let Some(path) =
                self.servers
                    .binary(&module.id, &link.id, Artifact::Debuginfo, &search.label)
        {
            files.supplement = search.open(&path, is_right_build);
        }
        if files.supplement.is_none() {
            files.warnings.append(&mut search.rejections);
            files.warnings.push(format!(
                "{}: its dwz supplement {} is missing, so some names and paths are too; \
                 pass its directory with --debug-dir",
                module.name(),
                link.path
            ));
        }
    }
}

/// Returns the local paths at which a supplement may be, best first.
fn supplement_paths(
    link: &SupplementLink,
    dwarf_path: &Path,
    roots: &[PathBuf],
    directories: &[PathBuf],
) -> Vec<PathBuf> {
    let linked_path = as_path(&link.path);
    let mut paths = Vec::new();
    paths.extend(
        roots
            .iter()
            .map(|root| build_id_path(root, &link.id, ".debug")),
    );
    // Build-id directories may hold symbolic links, and `link` is relative to the real file.
    let real_dwarf_path = dwarf_path
        .canonicalize()
        .unwrap_or_else(|_| dwarf_path.to_owned());
    if let Some(directory) = real_dwarf_path.parent() {
        paths.push(directory.join(linked_path));
    }
    if let Ok(relative) = linked_path.strip_prefix(as_path(SYSTEM_DEBUG_DIR)) {
        paths.extend(roots.iter().map(|root| root.join(relative)));
    }
    let name = as_path(path::file_name(&link.path));
    paths.extend(directories.iter().map(|directory| directory.join(name)));
    paths
}

fn name_with_extension(module: &Module, extension: &[u8]) -> PathBuf {
    as_path(&[module.name(), extension].concat()).to_owned()
}

/// Recognises Go by a section that stripping leaves in place.
fn is_built_by_go(file: &ElfFile) -> bool {
    file.section(".go.buildinfo").is_some()
}

/// Recognises Rust by a section that stripping leaves in place.
fn is_built_by_rustc(file: &ElfFile) -> bool {
    file.section_data(".comment")
        .is_ok_and(|text| text.contains_str("rustc version"))
}
