//! Which allocators a file defines, by its symbols.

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

/// The entry points of Rust's global allocator.
const RUST: [(u64, &str); 4] = [
    (role::FREE, "__rust_dealloc"),
    (role::MALLOC, "__rust_alloc"),
    (role::MALLOC, "__rust_alloc_zeroed"),
    (RUST_REALLOC, "__rust_realloc"),
];
/// What they call in a program that has no `#[global_allocator]`, unless that is inlined.
const RUST_DEFAULT: &str = "__rdl_alloc";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It defines `malloc` itself.
    Standard,
    Prefixed,
    Rust,
}

impl Kind {
    /// Whether it takes all of a program's calls.
    pub fn is_total(self) -> bool {
        self == Self::Standard
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::Standard | Self::Prefixed => "has an allocator of its own",
            Self::Rust => "has a #[global_allocator]",
        }
    }
}

/// The functions that may matter, by name.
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
            if let Some(name) = (is_function && !symbol.is_undefined())
                .then(|| plain(symbol.name_bytes().ok()?))
                .flatten()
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

    /// It finds those in namespaces too.
    pub fn exported(&self, name: &[u8]) -> Option<u64> {
        let object = self.file.object().ok()?;
        let found = object
            .dynamic_symbols()
            .find(|symbol| !symbol.is_undefined() && symbol.name_bytes() == Ok(name));
        found.map(|symbol| symbol.address())
    }

    pub fn ends(&self) -> impl Iterator<Item = u64> {
        self.functions.values().map(|code| code.end)
    }

    fn has_own_rust_allocator(&self) -> bool {
        let is_malloc = |instruction: &Instruction| {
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
        };
        let entry = self
            .named(RUST[1].1)
            .filter(|_| self.named(RUST_DEFAULT).is_none());
        entry.is_some_and(|code| {
            !self
                .file
                .instructions_in(&code)
                .unwrap_or_default()
                .iter()
                .any(is_malloc)
        })
    }

    fn with_prefix(&self, prefix: &str) -> Vec<(u64, Range<u64>)> {
        let defined = |(role, name)| Some((role, self.named(format!("{prefix}{name}"))?));
        let found: Vec<_> = allocators::functions(prefix).filter_map(defined).collect();
        // Alone, such a name may mean anything.
        let has = |frees: bool| {
            found
                .iter()
                .any(|&(role, _)| (role == role::FREE) == frees && role != role::NEW)
        };
        if has(true) && has(false) {
            found
        } else {
            Vec::new()
        }
    }

    /// The one that a preloaded library would miss the most of.
    pub fn kind(&self) -> Option<Kind> {
        match PREFIXES
            .into_iter()
            .find(|prefix| !self.with_prefix(prefix).is_empty())
        {
            Some("") => Some(Kind::Standard),
            Some(_) => Some(Kind::Prefixed),
            None => self.has_own_rust_allocator().then_some(Kind::Rust),
        }
    }

    /// Each entry point with its role, frees first.
    pub fn entry_points(&self) -> Vec<(u64, Range<u64>)> {
        let mut found: Vec<_> = PREFIXES
            .into_iter()
            .flat_map(|prefix| self.with_prefix(prefix))
            .collect();
        let defined = |(role, name)| Some((role, self.named(name)?));
        match self.kind() {
            Some(Kind::Rust) => found.extend(RUST.into_iter().filter_map(defined)),
            Some(_) => found.extend(allocators::listed(OPERATORS).filter_map(defined)),
            None => {}
        }
        // Code that is both `malloc` and `new` may throw.
        found.sort_by_key(|&(role, _)| (role != role::FREE, role != role::NEW));
        found
    }
}

/// The name to go by, unless it is in a namespace, as nearly all of a large program's are.
fn plain(name: &[u8]) -> Option<&[u8]> {
    if !name.starts_with(b"_ZN") && !name.starts_with(b"_R") {
        return Some(name);
    }
    // The compiler's own crate holds the allocator's entry points. A length and a separator come before the name.
    let (_, rest) = name.strip_prefix(b"_RNv")?.split_once_str("7___rustc")?;
    rest.trim_start_with(|digit| digit.is_ascii_digit())
        .strip_prefix(b"_")
}
