//! Finds out from a file's symbols which allocator functions it defines.
//!
//! A file counts as an allocator if it defines both an allocating and a freeing function, without a
//! prefix or with that of a known allocator. A stripped program's own allocator cannot be found,
//! and a pool inside a program counts only as the large blocks that it takes.

use crate::{
    code::{Instruction, PltTarget, Transfer},
    elf::{ElfAddr, ElfFile},
};
use bstr::ByteSlice;
use lineheat_records::{
    allocators::{self, OPERATORS, PREFIXES, role},
    heap::RUST_REALLOC,
};
use object::{Architecture, Object, ObjectSymbol, SymbolFlags, elf};
use rustc_hash::FxHashMap;
use std::ops::Range;

const NATIVE: Architecture = if cfg!(target_arch = "aarch64") {
    Architecture::Aarch64
} else {
    Architecture::X86_64
};

const RUST_ALLOC: &str = "__rust_alloc";
/// The entry points of Rust's global allocator.
const RUST: [(u64, &str); 4] = [
    (role::FREE, "__rust_dealloc"),
    (role::MALLOC, RUST_ALLOC),
    (role::MALLOC, "__rust_alloc_zeroed"),
    (RUST_REALLOC, "__rust_realloc"),
];
/// The function behind those entry points in a program that has no `#[global_allocator]`, unless it
/// is inlined.
const RUST_DEFAULT: &str = "__rdl_alloc";

#[derive(Clone, Copy, PartialEq)]
pub enum AllocatorKind {
    /// The file defines `malloc` itself.
    Standard,
    /// The file defines functions such as `je_malloc`.
    Prefixed,
    /// The file has a `#[global_allocator]` that does not call `malloc`.
    Rust,
}

impl AllocatorKind {
    /// Whether the allocator takes all of a program's calls.
    pub fn takes_all_calls(self) -> bool {
        self == Self::Standard
    }

    /// Returns the words that follow the file's name in a message.
    pub fn explain(self) -> &'static str {
        match self {
            Self::Standard | Self::Prefixed => "has an allocator of its own",
            Self::Rust => "has a #[global_allocator]",
        }
    }
}

/// One of an allocator's functions.
pub struct EntryPoint {
    /// A constant from [`role`], or one of the extra roles in [`lineheat_records::heap`].
    pub role: u64,
    pub code: Range<u64>,
}

/// The address ranges of a file's functions by name, leaving out the names in namespaces.
pub struct Definitions<'a> {
    file: &'a ElfFile,
    functions: FxHashMap<&'a [u8], Range<u64>>,
}

impl<'a> Definitions<'a> {
    pub fn of(file: &'a ElfFile) -> Self {
        let mut functions = FxHashMap::default();
        let object = file
            .object()
            .ok()
            .filter(|_| file.architecture == NATIVE && !file.was_rewritten());
        // Local symbols come first in a table, so a global one of the same name wins.
        for symbol in object
            .iter()
            .flat_map(|object| object.symbols().chain(object.dynamic_symbols()))
        {
            let is_function = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == elf::STT_FUNC);
            if is_function
                && !symbol.is_undefined()
                && let Some(name) = symbol.name_bytes().ok().and_then(unscoped_name)
            {
                functions.insert(
                    name,
                    symbol.address()..symbol.address().saturating_add(symbol.size()),
                );
            }
        }
        Self { file, functions }
    }

    pub fn named(&self, name: impl AsRef<[u8]>) -> Option<Range<u64>> {
        self.functions.get(name.as_ref()).cloned()
    }

    /// Returns the address of a dynamic symbol. Unlike `named`, it also finds names in namespaces.
    pub fn exported(&self, name: &[u8]) -> Option<u64> {
        let object = self.file.object().ok()?;
        let found = object
            .dynamic_symbols()
            .find(|symbol| !symbol.is_undefined() && symbol.name_bytes() == Ok(name));
        found.map(|symbol| symbol.address())
    }

    /// Returns the end address of each function.
    pub fn ends(&self) -> impl Iterator<Item = u64> {
        self.functions.values().map(|code| code.end)
    }

    /// Whether Rust's `__rust_alloc` leads to neither the default allocator nor `malloc`.
    fn has_own_rust_allocator(&self) -> bool {
        let Some(code) = self.named(RUST_ALLOC) else {
            return false;
        };
        if self.named(RUST_DEFAULT).is_some() {
            return false;
        }
        let instructions = self.file.instructions_in(&code).unwrap_or_default();
        !instructions
            .iter()
            .any(|instruction| self.calls_malloc(instruction))
    }

    fn calls_malloc(&self, instruction: &Instruction) -> bool {
        let target = match instruction.transfer {
            Transfer::Jump(to) | Transfer::Call(Some(to)) if self.file.is_plt(ElfAddr(to)) => {
                self.file.plt_target(ElfAddr(to))
            }
            Transfer::Indirect | Transfer::Call(None) => instruction
                .reference
                .and_then(|slot| self.file.slot_target(slot)),
            _ => None,
        };
        matches!(target, Some(PltTarget::Symbol(b"malloc")))
    }

    fn entry_point(&self, role: u64, name: &str) -> Option<EntryPoint> {
        Some(EntryPoint {
            role,
            code: self.named(name)?,
        })
    }

    /// Returns the allocator functions whose names have this prefix.
    fn with_prefix(&self, prefix: &str) -> Vec<EntryPoint> {
        let found: Vec<_> = allocators::functions(prefix)
            .filter_map(|(role, name)| self.entry_point(role, &format!("{prefix}{name}")))
            .collect();
        // A name such as `free` may mean anything, unless the file has its counterpart too.
        let frees = found.iter().any(|entry| entry.role == role::FREE);
        let allocates = found
            .iter()
            .any(|entry| !matches!(entry.role, role::FREE | role::NEW));
        if frees && allocates {
            found
        } else {
            Vec::new()
        }
    }

    /// Returns the kind of the file's allocator. Of several, it returns the kind that a preloaded
    /// library would miss the most calls to.
    pub fn kind(&self) -> Option<AllocatorKind> {
        match PREFIXES
            .into_iter()
            .find(|prefix| !self.with_prefix(prefix).is_empty())
        {
            Some("") => Some(AllocatorKind::Standard),
            Some(_) => Some(AllocatorKind::Prefixed),
            None => self.has_own_rust_allocator().then_some(AllocatorKind::Rust),
        }
    }

    /// Returns all entry points of the file's allocators, with the freeing functions first.
    pub fn entry_points(&self) -> Vec<EntryPoint> {
        let mut found: Vec<_> = PREFIXES
            .into_iter()
            .flat_map(|prefix| self.with_prefix(prefix))
            .collect();
        let defined = |(role, name)| self.entry_point(role, name);
        match self.kind() {
            Some(AllocatorKind::Rust) => found.extend(RUST.into_iter().filter_map(defined)),
            Some(_) => found.extend(allocators::listed(OPERATORS).filter_map(defined)),
            None => {}
        }
        // Code that is both `malloc` and `new` may throw, so its role as `new` has to come first.
        found.sort_by_key(|entry| (entry.role != role::FREE, entry.role != role::NEW));
        found
    }
}

/// Returns the name to look a symbol up by, or `None` if it is in a namespace, as nearly all of a
/// large program's symbols are.
fn unscoped_name(name: &[u8]) -> Option<&[u8]> {
    if !name.starts_with(b"_ZN") && !name.starts_with(b"_R") {
        return Some(name);
    }
    // The compiler's own crate holds the allocator's entry points. A length and a separator come
    // before the name.
    let (_, rest) = name.strip_prefix(b"_RNv")?.split_once_str("7___rustc")?;
    rest.trim_start_with(|digit| digit.is_ascii_digit())
        .strip_prefix(b"_")
}
