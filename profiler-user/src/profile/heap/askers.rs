//! Moving each allocation from the allocator's wrappers to the line that asked.

use crate::profile::{Builder, Frame, Location, LocationId, Module, ModuleId, Profile, Sample, Table};
use bstr::ByteSlice;
use std::mem;

/// How the names of the C, C++ and Rust runtimes and of allocators start.
const RUNTIME_MODULES: [&str; 12] = [
    "libc.",
    "libc-",
    "ld-",
    "ld.so",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
    "libjemalloc",
    "libmimalloc",
    "libtcmalloc",
];
const LIBRARY_ROOTS: [&str; 2] = ["/rustc/", "/rust/deps/"];
const LIBRARY_PARTS: [&str; 4] = ["/lib/rustlib/", "/include/c++/", "/libstdc++-v3/", "/libcxx/"];
/// These wrap the allocator wherever their source is.
const WRAPPER_PREFIXES: [&str; 5] = ["operator new", "__rust_", "__rdl_", "__rg_", "__rustc"];
const WRAPPERS: [&str; 8] =
    ["malloc", "calloc", "realloc", "reallocarray", "strdup", "strndup", "__strdup", "__strndup"];
/// Where there is no source, these tell the standard libraries.
const LIBRARY_PREFIXES: [&str; 8] =
    ["std::", "__gnu_cxx::", "alloc::", "core::", "hashbrown::", "_start", "__libc_", "_IO_"];

impl Module {
    /// Whether all its code allocates on its callers' behalf.
    pub fn is_runtime(&self) -> bool {
        RUNTIME_MODULES.iter().any(|name| self.name().starts_with_str(name))
    }
}

impl Profile {
    /// Drops the wrappers' frames, called or inlined, from a resolved profile.
    /// Without `has_callers`, it drops the callers of the line that asked too.
    pub fn charge_to_askers(&mut self) {
        let mut has_lines = self.modules.map(|_| false);
        for location in self.locations.iter().filter(|location| location.is_resolved()) {
            has_lines[location.module] = true;
        }
        // In a module with lines, code without any is most likely a library that was linked in.
        let [likely, possible] = [true, false].map(|trusts_lines| -> Table<LocationId, Option<usize>> {
            self.locations.map(|Location { module, frames, .. }| {
                let is_linked_in = |frame: &Frame| trusts_lines && has_lines[*module] && frame.file.is_none();
                frames.iter().position(|frame| !is_linked_in(frame) && !self.is_wrapper(*module, frame))
            })
        });
        let mut inlined_wrappers = self.locations.map(|_| 0);
        let (samples, stacks) = (mem::take(&mut self.samples), mem::take(&mut self.stacks));
        let mut builder = Builder::new(mem::take(self));
        for Sample { stack, thread, cut, values } in samples {
            let nodes = std::iter::successors(Some(stack), |&id| stacks[id].caller);
            let called: Vec<LocationId> = nodes.map(|id| stacks[id].location).collect();
            // What the runtime allocates for itself stays where it fell.
            let asker = [&likely, &possible]
                .into_iter()
                .find_map(|askers| called.iter().position(|&location| askers[location].is_some()));
            let (leaf, has_callers) = (asker.unwrap_or(0), builder.profile.has_callers);
            inlined_wrappers[called[leaf]] = possible[called[leaf]].unwrap_or(0);
            let callers = called[leaf + 1..].iter().rev().filter(|_| has_callers);
            let callers = callers.fold(None, |caller, &location| Some(builder.stack(caller, location)));
            let stack = builder.stack(callers, called[leaf]);
            let sums = builder.values(stack, thread, cut.filter(|_| has_callers || asker.is_none()));
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(value));
        }
        *self = builder.profile;
        for (location, &count) in self.locations.iter_mut().zip(inlined_wrappers.iter()) {
            location.frames.drain(..count);
        }
    }

    fn is_wrapper(&self, module: ModuleId, frame: &Frame) -> bool {
        let name = self.function_name(frame.function);
        let is_library = match frame.file {
            Some(file) => is_standard_library(&self.files[file].path),
            None => is_named_by_standard_library(name),
        };
        is_library
            || self.modules[module].is_runtime()
            || WRAPPERS.contains(&name)
            || WRAPPER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || name.contains("GlobalAlloc>::")
            || name.contains("::__rust_")
    }
}

fn is_standard_library(path: &[u8]) -> bool {
    LIBRARY_ROOTS.iter().any(|root| path.starts_with_str(root))
        || LIBRARY_PARTS.iter().any(|part| path.contains_str(part))
        // glibc's inline functions, as under _FORTIFY_SOURCE.
        || (path.starts_with(b"/usr/include/") && path.contains_str("/bits/"))
}

fn is_named_by_standard_library(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    // In `<T as Trait>::method`, a generic or primitive type leaves it to the trait.
    let owner = name.split_once(" as ").filter(|(of, _)| !of.contains("::")).map_or(name, |(_, by)| by);
    LIBRARY_PREFIXES.iter().any(|prefix| owner.starts_with(prefix))
}
