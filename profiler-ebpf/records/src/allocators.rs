//! The names of allocators' functions, and what each function does. The preloaded library compiles
//! this file too.

/// The roles that a function can have. Each comment gives the arguments that matter, and the
/// result.
pub mod role {
    /// `(size) -> block`.
    pub const MALLOC: u64 = 0;
    /// `(count, size) -> block`.
    pub const CALLOC: u64 = 1;
    /// `(alignment, size) -> block`.
    pub const MEMALIGN: u64 = 2;
    /// `(&block, alignment, size) -> error`.
    pub const POSIX_MEMALIGN: u64 = 3;
    /// `(block, size) -> block`.
    pub const REALLOC: u64 = 4;
    /// `(block, count, size) -> block`.
    pub const REALLOCARRAY: u64 = 5;
    /// `(block)`.
    pub const FREE: u64 = 6;
    /// The same as [`MALLOC`], but the function may throw.
    pub const NEW: u64 = 7;
}

use role::{CALLOC, FREE, MALLOC, MEMALIGN, NEW, POSIX_MEMALIGN, REALLOC, REALLOCARRAY};

/// A list of roles, each with the names of the functions that have it.
pub type Names = [(u64, &'static [&'static str])];

/// The prefixes of function names: none, and those of jemalloc, Rust's jemalloc, mimalloc, tcmalloc
/// and tbbmalloc.
pub const PREFIXES: [&str; 6] = ["", "je_", "_rjem_", "mi_", "tc_", "scalable_"];

/// The names that count with or without a prefix.
const COMMON: &Names = &[
    (
        FREE,
        &[
            "free",
            "free_sized",
            "free_aligned_sized",
            "dallocx",
            "sdallocx",
        ],
    ),
    (MALLOC, &["malloc", "valloc", "pvalloc", "mallocx"]),
    (CALLOC, &["calloc"]),
    (MEMALIGN, &["memalign", "aligned_alloc"]),
    (POSIX_MEMALIGN, &["posix_memalign"]),
    (REALLOC, &["realloc", "rallocx"]),
    (REALLOCARRAY, &["reallocarray"]),
];

/// The names that count only after a prefix, because alone they may mean anything.
const PREFIXED: &Names = &[
    (
        FREE,
        &[
            "free_size",
            "free_size_aligned",
            "free_aligned",
            "aligned_free",
            "delete",
            "deletearray",
        ],
    ),
    (
        MALLOC,
        &[
            "zalloc",
            "malloc_small",
            "zalloc_small",
            "malloc_aligned",
            "zalloc_aligned",
            "aligned_malloc",
        ],
    ),
    (CALLOC, &["mallocn", "calloc_aligned"]),
    (
        REALLOC,
        &[
            "rezalloc",
            "realloc_aligned",
            "rezalloc_aligned",
            "aligned_realloc",
        ],
    ),
    (
        NEW,
        &[
            "new",
            "newarray",
            "new_aligned",
            "new_nothrow",
            "new_aligned_nothrow",
        ],
    ),
];

/// The mangled names of C++'s `operator delete` and `operator new`. They count only where an
/// allocator defines them, since the standard library's versions call `malloc`.
pub const OPERATORS: &Names = &[
    (
        FREE,
        &[
            "_ZdlPv",
            "_ZdlPvm",
            "_ZdlPvRKSt9nothrow_t",
            "_ZdlPvSt11align_val_t",
            "_ZdlPvmSt11align_val_t",
        ],
    ),
    (
        FREE,
        &[
            "_ZdaPv",
            "_ZdaPvm",
            "_ZdaPvRKSt9nothrow_t",
            "_ZdaPvSt11align_val_t",
            "_ZdaPvmSt11align_val_t",
        ],
    ),
    (
        FREE,
        &[
            "_ZdlPvSt11align_val_tRKSt9nothrow_t",
            "_ZdaPvSt11align_val_tRKSt9nothrow_t",
        ],
    ),
    (
        NEW,
        &[
            "_Znwm",
            "_ZnwmRKSt9nothrow_t",
            "_ZnwmSt11align_val_t",
            "_ZnwmSt11align_val_tRKSt9nothrow_t",
        ],
    ),
    (
        NEW,
        &[
            "_Znam",
            "_ZnamRKSt9nothrow_t",
            "_ZnamSt11align_val_t",
            "_ZnamSt11align_val_tRKSt9nothrow_t",
        ],
    ),
];

/// Returns each name with its role.
pub fn listed(names: &'static Names) -> impl Iterator<Item = (u64, &'static str)> + Clone {
    names
        .iter()
        .flat_map(|&(role, names)| names.iter().map(move |&name| (role, name)))
}

/// Returns the names that may follow `prefix`, each with its role.
pub fn functions(prefix: &str) -> impl Iterator<Item = (u64, &'static str)> + Clone + use<> {
    listed(COMMON).chain(listed(if prefix.is_empty() { &[] } else { PREFIXED }))
}

/// Whether a function with this role resizes the block in its first argument.
#[inline(always)]
pub fn resizes(role: u64) -> bool {
    role == REALLOC || role == REALLOCARRAY
}

/// Returns the number of bytes that a call asks for, given its first three arguments.
#[inline(always)]
pub fn size(role: u64, [first, second, third]: [u64; 3]) -> u64 {
    // A call whose product overflows fails, and then it matters only that the size is not 0.
    let product = |count: u64, size: u64| {
        if count != 0 && size != 0 {
            count.wrapping_mul(size).max(1)
        } else {
            0
        }
    };
    match role {
        CALLOC => product(first, second),
        REALLOCARRAY => product(second, third),
        MEMALIGN | REALLOC => second,
        POSIX_MEMALIGN => third,
        _ => first,
    }
}

/// Whether a call to `mmap` asks for anonymous memory, and does not just reserve addresses with
/// `PROT_NONE`.
#[inline(always)]
pub fn maps_memory(protection: u64, flags: u64) -> bool {
    const ANONYMOUS: u64 = 0x20;
    protection as u32 != 0 && flags & ANONYMOUS != 0
}
