//! Recognising library code by its path, its name or its symbol.
//!
//! *Third-party* code belongs to the system, a toolchain or a package manager. A *wrapper* is third-party code that
//! allocates on its caller's behalf: the standard libraries, and the allocators themselves.
//!
//! These functions know only well-known names. The decision about which files are the user's own builds on them, and
//! is made in `lineheat_analysis::query::own_code`.

use super::{Module, path};
use bstr::{ByteSlice, Finder};
use std::sync::LazyLock;

const STANDARD_ROOTS: [&str; 2] = ["/rustc/", "/rust/deps/"];
const STANDARD_PARTS: [&str; 4] = [
    "/lib/rustlib/",
    "/include/c++/",
    "/libstdc++-v3/",
    "/libcxx/",
];
const SYSTEM_ROOTS: [&str; 7] = [
    "/usr/",
    "/lib/",
    "/lib64/",
    "/bin/",
    "/sbin/",
    "/include/",
    "/nix/store/",
];
const PACKAGE_PARTS: [&str; 12] = [
    "/.cargo/registry/",
    "/.cargo/git/",
    // `CARGO_HOME` can be any directory, and a prefix map can hide it.
    "/cargo/registry/",
    "/cargo/git/",
    "index.crates.io-",
    "github.com-1ecc6299db9ec823/",
    "/pkg/mod/",
    "/.conan/",
    "/.conan2/",
    "/vcpkg/",
    "/usr/include/",
    "/usr/lib/",
];
/// Where compilers, interpreters and their binary packages are installed.
const TOOLCHAIN_PARTS: [&str; 20] = [
    "/.rustup/",
    "/rustup/toolchains/",
    "/lib/rustlib/",
    "/lib/gcc/",
    "/lib/gcc-cross/",
    "/libexec/gcc/",
    "/lib/clang/",
    "/lib/llvm",
    "/pkg/tool/",
    "/.pyenv/",
    "/uv/python/",
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
    "/.nvm/",
    "/.rbenv/",
    "conda/",
    "conda3/",
    "/miniforge3/",
    "/micromamba/",
];
/// The file names of build tools, without a target prefix or a version suffix.
const TOOLS: [&str; 15] = [
    "cargo", "rustc", "rustup", "rustdoc", "go", "cc", "c++", "gcc", "g++", "clang", "clang++",
    "as", "ld", "lld", "mold",
];

/// The crates of Rust's standard library. `std` also covers the namespace of C++'s.
const STANDARD_CRATES: [&str; 4] = ["std", "alloc", "core", "hashbrown"];
const STANDARD_PREFIXES: [&str; 4] = ["__gnu_cxx::", "_start", "__libc_", "_IO_"];

/// Functions with these prefixes or names wrap the allocator, wherever their source is.
const WRAPPER_PREFIXES: [&str; 5] = ["operator new", "__rust_", "__rdl_", "__rg_", "__rustc"];
const WRAPPERS: [&str; 8] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "strdup",
    "strndup",
    "__strdup",
    "__strndup",
];

// Each of the next three lists holds prefixes of the file names of shared libraries.
const C_LIBRARY: [&str; 5] = ["libc.", "libc-", "ld-", "ld.so", "libpthread"];
const OTHER_RUNTIMES: [&str; 4] = ["libstdc++", "libc++", "libgcc_s", "libstd-"];
const ALLOCATORS: [&str; 4] = ["libjemalloc", "libmimalloc", "libtcmalloc", "libtbbmalloc"];

fn file_name_starts_with_any(path: &[u8], prefixes: &[&str]) -> bool {
    let name = path.rsplit_str("/").next().unwrap_or_default();
    prefixes.iter().any(|prefix| name.starts_with_str(prefix))
}

/// Whether a module's path is that of the C library or of its loader.
pub fn is_c_library(path: &[u8]) -> bool {
    file_name_starts_with_any(path, &C_LIBRARY)
}

/// Whether a module's path is that of a replacement for `malloc`, such as jemalloc.
pub fn is_allocator(path: &[u8]) -> bool {
    file_name_starts_with_any(path, &ALLOCATORS)
}

/// Whether a source file or a module belongs to the system, a toolchain or a package manager.
pub fn is_third_party(path: &[u8]) -> bool {
    // Container images often build the application in /usr/src.
    let is_in_system = SYSTEM_ROOTS.iter().any(|root| path.starts_with_str(root))
        && !path.starts_with(b"/usr/src/");
    is_in_system || is_packaged_source(path)
}

/// Whether a source file belongs to a standard library, a toolchain or a package manager.
pub fn is_packaged_source(path: &[u8]) -> bool {
    is_standard_source(path) || is_in_package(path) || path.starts_with(b"/nix/store/")
}

/// Whether some directory in the path belongs to a standard library, a toolchain or a package manager.
pub fn is_in_package(path: &[u8]) -> bool {
    static FINDERS: LazyLock<Vec<Finder>> = LazyLock::new(|| {
        STANDARD_PARTS
            .iter()
            .chain(&PACKAGE_PARTS)
            .chain(&TOOLCHAIN_PARTS)
            .map(Finder::new)
            .collect()
    });
    FINDERS.iter().any(|finder| finder.find(path).is_some())
}

/// Whether a module came ready-made with a toolchain or a wheel, so that its user cannot give it debuginfo.
pub fn is_toolchain(path: &[u8]) -> bool {
    TOOLCHAIN_PARTS.iter().any(|part| path.contains_str(part))
        || (path.contains_str("/bin/") && is_build_tool(path::file_name(path)))
}

/// Whether a file name such as `x86_64-linux-gnu-gcc-12` or `ld.bfd` is that of one of the [`TOOLS`].
fn is_build_tool(file_name: &[u8]) -> bool {
    let name = file_name
        .rsplit_str("-linux-gnu-")
        .next()
        .unwrap_or_default();
    let (tool, suffix) = name.split_at(name.find_byteset("-.").unwrap_or(name.len()));
    let suffix_is_version = !suffix.iter().any(u8::is_ascii_alphabetic);
    let is_linker_variant = name.starts_with(b"ld.");
    (suffix_is_version || is_linker_variant) && TOOLS.iter().any(|known| known.as_bytes() == tool)
}

fn is_standard_source(path: &[u8]) -> bool {
    STANDARD_ROOTS.iter().any(|root| path.starts_with_str(root))
        || STANDARD_PARTS.iter().any(|part| path.contains_str(part))
        // glibc keeps its inline functions here, such as those of _FORTIFY_SOURCE.
        || (path.starts_with(b"/usr/include/") && path.contains_str("/bits/"))
}

fn is_standard_name(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    // In `<T as Trait>::method`, a generic or primitive type has no crate, so the trait's crate decides.
    let owner = match name.split_once(" as ") {
        Some((type_name, trait_name)) if !type_name.contains("::") => trait_name,
        _ => name,
    };
    let is_in_standard_crate = owner
        .split_once("::")
        .is_some_and(|(root, _)| STANDARD_CRATES.contains(&root));
    is_in_standard_crate
        || STANDARD_PREFIXES
            .iter()
            .any(|prefix| owner.starts_with(prefix))
}

/// Whether the module is a language's runtime or an allocator, so that all its functions are wrappers.
pub fn is_runtime(module: &Module) -> bool {
    is_c_library(&module.path)
        || is_allocator(&module.path)
        || file_name_starts_with_any(&module.path, &OTHER_RUNTIMES)
}

/// Whether a function allocates on its caller's behalf.
///
/// `function` is a demangled name, and `source` the path of its file where debuginfo gives one.
pub fn is_wrapper(module: &Module, function: &str, source: Option<&[u8]>) -> bool {
    source.map_or_else(|| is_standard_name(function), is_standard_source)
        || is_runtime(module)
        || WRAPPERS.contains(&function)
        || WRAPPER_PREFIXES
            .iter()
            .any(|prefix| function.starts_with(prefix))
        || function.contains("GlobalAlloc>::")
        || function.contains("::__rust_")
}

/// Patterns for the names of a program's own allocation helpers, which most likely allocate for their callers.
pub const ALLOCATING: [&str; 2] = ["*alloc*", "*Alloc*"];

/// Whether a mangled symbol may be Rust's. Rust's legacy mangling is valid C++ too, but ends in a hash.
pub fn may_be_rust(symbol: &[u8]) -> bool {
    symbol.starts_with(b"_R") || (symbol.starts_with(b"_ZN") && symbol.contains_str("17h"))
}

/// Whether a mangled symbol may be a [wrapper](is_wrapper) or match [`ALLOCATING`]. In doubt, the answer is yes.
pub fn may_be_wrapper(symbol: &[u8]) -> bool {
    if symbol.contains_str("lloc") {
        return true;
    }
    if may_be_rust(symbol) {
        return STANDARD_CRATES.iter().any(|name| symbol.contains_str(name));
    }
    let Some(mangled) = symbol.strip_prefix(b"_Z") else {
        return symbol.starts_with(b"_") || symbol.contains_str("dup");
    };
    // These letters mark nesting and qualifiers. After them, `S` stands for `std` and `n` for `operator new`.
    let name = mangled.trim_start_with(|mark| "ZNKVRO".contains(mark));
    let is_reserved_name = name.trim_start_with(char::is_numeric).starts_with(b"__");
    name.starts_with(b"S") || name.starts_with(b"n") || is_reserved_name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standard_libraries_are_known_by_their_symbols() {
        for symbol in [
            "_Znwm",
            "_ZNSt6vectorIiSaIiEE9push_backERKi",
            "_ZN9__gnu_cxx13new_allocatorIiE8allocateEmPKv",
            "_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE",
            "_RNvCs1234_7___rustc11___rdl_alloc",
            "strndup",
        ] {
            assert!(may_be_wrapper(symbol.as_bytes()), "{symbol}");
        }
        for symbol in [
            "main",
            "_Z4growRSt6vectorIiSaIiEE",
            "_ZN3app4main17h0123456789abcdefE",
        ] {
            assert!(!may_be_wrapper(symbol.as_bytes()), "{symbol}");
        }
    }

    #[test]
    fn toolchains_and_wheels_are_known_by_their_paths() {
        for (path, expected) in [
            ("/home/me/.cargo/bin/rustup", true),
            ("/home/me/.rustup/toolchains/stable/lib/libLLVM.so", true),
            ("/usr/bin/x86_64-linux-gnu-ld.bfd", true),
            ("/usr/bin/x86_64-linux-gnu-gcc-12", true),
            (
                "/app/.venv/lib/python3.12/site-packages/numpy.libs/libopenblas.so",
                true,
            ),
            ("/home/me/.cargo/bin/cargo-mine", false),
            ("/home/me/app/go", false),
            ("/usr/bin/gzip", false),
        ] {
            assert_eq!(is_toolchain(path.as_bytes()), expected, "{path}");
        }
    }

    #[test]
    fn a_package_is_third_party_but_asks_for_its_own_memory() {
        let app = Module::new("ab".to_owned(), true, "/home/me/app".into());
        for (path, third_party, wrapper) in [
            ("/home/me/src/a.cpp", false, false),
            ("/usr/src/app/a.cpp", false, false),
            ("/home/me/.cargo/registry/src/serde/de.rs", true, false),
            ("/opt/gcc/include/c++/14/bits/vector.tcc", true, true),
            ("/build/gcc/libstdc++-v3/src/string.cc", true, true),
        ] {
            let path = path.as_bytes();
            assert_eq!(
                (is_third_party(path), is_wrapper(&app, "f", Some(path))),
                (third_party, wrapper)
            );
        }
    }
}
