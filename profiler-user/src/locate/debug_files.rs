//! Finding a module's debug file, and the files that one leans on.

use super::Finder;
use crate::{
    elf::{self, ElfFile},
    recording::Binary,
};
use bstr::ByteSlice;
use debuginfod_client::Artifact;
use lineheat_model::profile::{
    Module, library,
    path::{self, as_path},
};
use std::{
    env, io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

const SYSTEM_DEBUG_DIR: &[u8] = b"/usr/lib/debug";

/// All that was found for one module. Each file is checked to belong to it.
#[derive(Default)]
pub struct DebugFiles {
    pub executable: Option<Arc<ElfFile>>,
    /// The file with the line table, which may be the executable.
    pub dwarf: Option<Arc<ElfFile>>,
    pub supplement: Option<ElfFile>,
    /// Files that have no lines but may have symbols.
    pub symbols_only: Vec<ElfFile>,
    pub warnings: Vec<String>,
    /// Where split DWARF may lie.
    directories: Vec<PathBuf>,
    package_name: PathBuf,
    package: OnceLock<Option<ElfFile>>,
}

impl DebugFiles {
    pub fn were_rewritten(&self) -> bool {
        self.executable
            .iter()
            .chain(&self.dwarf)
            .any(|file| file.was_rewritten())
    }

    /// The module's .dwp file.
    pub fn package(&self) -> Option<&ElfFile> {
        let open = || {
            self.directories
                .iter()
                .find_map(|directory| ElfFile::open(&directory.join(&self.package_name)).ok())
        };
        self.package.get_or_init(open).as_ref()
    }

    /// Files that may be the .dwo `name` of a unit compiled in `compiled_in`.
    pub fn dwo_candidates(&self, compiled_in: &[u8], name: &[u8]) -> impl Iterator<Item = ElfFile> {
        let recorded = as_path(&path::join(compiled_in, name)).to_owned();
        let moved = self.directories.iter().flat_map(move |directory| {
            [name, path::file_name(name)].map(|name| directory.join(as_path(name)))
        });
        [recorded]
            .into_iter()
            .chain(moved)
            .filter_map(|path| ElfFile::open(&path).ok())
    }
}

/// One search, with its log.
struct Search {
    label: String,
    refused: Vec<String>,
}

impl Search {
    fn open(&mut self, path: &Path, belongs: impl Fn(&ElfFile) -> bool) -> Option<ElfFile> {
        let fault = match ElfFile::open(path) {
            Ok(file) if belongs(&file) => {
                log::info!("{}: found {}", self.label, path.display());
                return Some(file);
            }
            Ok(_) => "it belongs to another build".to_owned(),
            Err(error) if error.downcast_ref::<io::Error>().is_some_and(is_absent) => {
                log::info!("{}: not at {}", self.label, path.display());
                return None;
            }
            Err(error) => format!("{error:#}"),
        };
        let refusal = format!("{}: ignored {}: {fault}", self.label, path.display());
        log::info!("{refusal}");
        self.refused.push(refusal);
        None
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename
    )
}

fn search(what: &str, module: &Module) -> Search {
    Search {
        label: format!("{what} of {}", module.name()),
        refused: Vec::new(),
    }
}

fn by_build_id(directory: &Path, id: &[u8], extension: &str) -> PathBuf {
    let id = hex::encode(id);
    let (first, rest) = id.split_at(id.len().min(2));
    directory
        .join(".build-id")
        .join(first)
        .join(format!("{rest}{extension}"))
}

/// The file of this `name` in perf's build-id cache, if there is one.
pub fn kept_by_perf(id: &[u8], name: &str) -> Option<PathBuf> {
    let cache = env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".debug")))?;
    Some(by_build_id(&cache, id, "").join(name)).filter(|path| path.exists())
}

impl Finder {
    /// The file that was mapped: the open one, or else a copy of it.
    pub fn executable(
        &self,
        module: &Module,
        binary: &Binary,
        ask_servers: bool,
    ) -> Option<Arc<ElfFile>> {
        if let Some(open) = binary.elf.as_ref().filter(|open| !open.was_rewritten()) {
            return Some(Arc::clone(open));
        }
        let mut search = search("executable", module);
        let build_id = module.build_id();
        let belongs = |file: &ElfFile| match &build_id {
            // A debug file has the id too, but neither code nor the right offsets.
            Some(_) => file.build_id == build_id && file.section(".text").is_some(),
            None => elf::content_hash(file.bytes()) == module.id,
        };
        let moved = self
            .paths
            .debug_dirs
            .iter()
            .map(|directory| directory.join(as_path(module.name())));
        let kept = build_id.iter().filter_map(|id| {
            kept_by_perf(
                id,
                if module.path == "[vdso]" {
                    "vdso"
                } else {
                    "elf"
                },
            )
        });
        let mut local = self
            .views_of(binary, &module.path)
            .filter(|path| path.is_absolute())
            .chain(moved)
            .chain(kept);
        let found = local
            .find_map(|path| search.open(&path, belongs))
            .or_else(|| {
                let build_id = build_id.as_ref().filter(|_| ask_servers)?;
                let fetched = self.servers.binary(
                    &module.id,
                    build_id,
                    Artifact::Executable,
                    &search.label,
                )?;
                search.open(&fetched, belongs)
            });
        found.map(Arc::new)
    }

    /// How the user can get a module's debuginfo.
    pub fn debuginfo_advice(&self, module: &Module) -> String {
        let otherwise = self
            .server_advice()
            .filter(|_| module.has_build_id)
            .unwrap_or("pass --debug-dir");
        if library::is_third_party(&module.path) {
            return format!("install its debug package, or {otherwise}");
        }
        // Stripping leaves both of these sections.
        match self.executable(module, &Binary::default(), false) {
            Some(file) if file.section(".go.buildinfo").is_some() => {
                "make it with `go build` or `go test -c`, without -ldflags=-s or -w".to_owned()
            }
            Some(file) if file.section_data(".comment").is_ok_and(|text| text.contains_str("rustc version")) => {
                "build it with `debug = true` and no `strip`, as `cargo lineheat` does, or with rustc -g".to_owned()
            }
            _ => format!("build it with -g, or {otherwise}"),
        }
    }

    pub fn debug_files(&self, module: &Module, binary: &Binary) -> DebugFiles {
        let home = as_path(&module.path)
            .parent()
            .filter(|home| home.is_absolute());
        let homes = home
            .into_iter()
            .flat_map(|home| self.views_of(binary, &path::from_path(home)));
        let mut files = DebugFiles {
            executable: self.executable(module, binary, false),
            directories: homes.chain(self.paths.debug_dirs.iter().cloned()).collect(),
            package_name: as_path(&[module.name(), &b".dwp"[..]].concat()).to_owned(),
            ..DebugFiles::default()
        };
        let roots: Vec<PathBuf> = self
            .paths
            .debug_dirs
            .iter()
            .cloned()
            .chain(self.views_of(binary, SYSTEM_DEBUG_DIR))
            .collect();
        let dwarf_path = match files
            .executable
            .clone()
            .filter(|executable| executable.has_line_table())
        {
            Some(executable) => {
                log::info!("debuginfo of {}: found in the binary", module.name());
                files.dwarf = Some(executable);
                as_path(&module.path).to_owned()
            }
            None => self
                .find_separate(module, &roots, &mut files)
                .unwrap_or_default(),
        };
        if let Some(dwarf) = files.dwarf.clone() {
            self.find_supplement(module, &dwarf, &dwarf_path, &roots, &mut files);
        } else if let Some(executable) = &files.executable {
            match executable.mini_debuginfo() {
                Ok(symbols) => files.symbols_only.extend(symbols),
                Err(error) => files.warnings.push(format!(
                    "{}: its MiniDebugInfo cannot be used: {error:#}",
                    module.name()
                )),
            }
        }
        files
    }

    /// Sets `files.dwarf` and returns its path.
    fn find_separate(
        &self,
        module: &Module,
        roots: &[PathBuf],
        files: &mut DebugFiles,
    ) -> Option<PathBuf> {
        let mut search = search("debuginfo", module);
        let build_id = module.build_id();
        let link = files
            .executable
            .as_ref()
            .and_then(|executable| executable.debuglink());
        let belongs = |file: &ElfFile| match (&build_id, &file.build_id, &link) {
            (Some(wanted), Some(found), _) => wanted == found,
            (_, _, Some((_, crc))) => crc32fast::hash(file.bytes()) == *crc,
            _ => false,
        };

        let mut local: Vec<PathBuf> = Vec::new();
        if let Some(id) = &build_id {
            local.extend(roots.iter().map(|root| by_build_id(root, id, ".debug")));
            local.extend(kept_by_perf(id, "debug"));
        }
        let name = link
            .as_ref()
            .map_or([module.name(), &b".debug"[..]].concat(), |(name, _)| {
                path::file_name(name).to_vec()
            });
        let name = as_path(&name);
        for directory in &files.directories {
            local.extend([directory.join(name), directory.join(".debug").join(name)]);
        }
        if let Some(home) = as_path(&module.path)
            .parent()
            .and_then(|home| home.strip_prefix("/").ok())
        {
            local.extend(roots.iter().map(|root| root.join(home).join(name)));
        }
        // An unstripped copy.
        local.extend(
            self.paths
                .debug_dirs
                .iter()
                .map(|directory| directory.join(as_path(module.name()))),
        );

        let label = search.label.clone();
        let remote = std::iter::once_with(|| {
            self.servers
                .binary(&module.id, build_id.as_ref()?, Artifact::Debuginfo, &label)
        });
        for path in local.into_iter().chain(remote.flatten()) {
            match search.open(&path, belongs) {
                Some(file) if file.has_line_table() => {
                    files.dwarf = Some(Arc::new(file));
                    return Some(path);
                }
                other => files.symbols_only.extend(other),
            }
        }
        files.warnings.append(&mut search.refused);
        None
    }

    fn find_supplement(
        &self,
        module: &Module,
        dwarf: &ElfFile,
        dwarf_path: &Path,
        roots: &[PathBuf],
        files: &mut DebugFiles,
    ) {
        let Some(link) = dwarf.supplement_link() else {
            return;
        };
        let mut search = search("dwz supplement", module);
        let named = as_path(&link.path);
        // Build-id directories may hold symlinks, and the link is relative to the real file.
        let real = dwarf_path
            .canonicalize()
            .unwrap_or_else(|_| dwarf_path.to_owned());
        let under_root = named.strip_prefix(as_path(SYSTEM_DEBUG_DIR)).ok();
        let label = search.label.clone();
        files.supplement = (roots
            .iter()
            .map(|root| by_build_id(root, &link.id, ".debug")))
        .chain(real.parent().map(|directory| directory.join(named)))
        .chain(roots.iter().filter_map(|root| Some(root.join(under_root?))))
        .chain(
            files
                .directories
                .iter()
                .map(|directory| directory.join(as_path(path::file_name(&link.path)))),
        )
        .chain(
            std::iter::once_with(|| {
                self.servers
                    .binary(&module.id, &link.id, Artifact::Debuginfo, &label)
            })
            .flatten(),
        )
        .find_map(|path| search.open(&path, |file| file.is_supplement(&link.id)));
        if files.supplement.is_none() {
            files.warnings.append(&mut search.refused);
            files.warnings.push(format!(
                "{}: its dwz supplement {} is missing, so some names and paths are too; pass its directory with --debug-dir",
                module.name(),
                link.path
            ));
        }
    }
}
