//! Telling library code from the user's own, by path, by name and by symbol.
//!
//! *Third-party* code belongs to the system, a toolchain or a package manager. A *wrapper* is the part of that
//! which allocates on its caller's behalf: the standard libraries, and the allocators themselves.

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
const PACKAGE_PARTS: [&str; 8] = [
    "/.cargo/registry/",
    "/.cargo/git/",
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
/// Without a target before them or a version after.
const TOOLS: [&str; 15] = [
    "cargo", "rustc", "rustup", "rustdoc", "go", "cc", "c++", "gcc", "g++", "clang", "clang++",
    "as", "ld", "lld", "mold",
];

/// The crates of Rust's standard library. C++'s namespace is among them.
const STANDARD_CRATES: [&str; 4] = ["std", "alloc", "core", "hashbrown"];
const STANDARD_PREFIXES: [&str; 4] = ["__gnu_cxx::", "_start", "__libc_", "_IO_"];

/// These wrap the allocator wherever their source is.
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

/// How the names of these files start.
const C_LIBRARY: [&str; 5] = ["libc.", "libc-", "ld-", "ld.so", "libpthread"];
const OTHER_RUNTIMES: [&str; 4] = ["libstdc++", "libc++", "libgcc_s", "libstd-"];
const ALLOCATORS: [&str; 4] = ["libjemalloc", "libmimalloc", "libtcmalloc", "libtbbmalloc"];

fn is_among(path: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| {
        path.rsplit_str("/")
            .next()
            .unwrap_or_default()
            .starts_with_str(name)
    })
}

/// With its loader.
pub fn is_c_library(path: &[u8]) -> bool {
    is_among(path, &C_LIBRARY)
}

pub fn is_allocator(path: &[u8]) -> bool {
    is_among(path, &ALLOCATORS)
}

/// For the path of a source file or of a module.
pub fn is_third_party(path: &[u8]) -> bool {
    is_standard_source(path)
        || (SYSTEM_ROOTS.iter().any(|root| path.starts_with_str(root))
            && !path.starts_with(b"/usr/src/"))
        || is_in_package(path)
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
    let name = path::file_name(path)
        .rsplit_str("-linux-gnu-")
        .next()
        .unwrap_or_default();
    let tool = name
        .split(|byte| b"-.".contains(byte))
        .next()
        .unwrap_or_default();
    let is_versioned = name[tool.len()..]
        .iter()
        .all(|byte| !byte.is_ascii_alphabetic())
        || name.starts_with(b"ld.");
    TOOLCHAIN_PARTS.iter().any(|part| path.contains_str(part))
        || (path.contains_str("/bin/")
            && is_versioned
            && TOOLS.iter().any(|known| known.as_bytes() == tool))
}

fn is_standard_source(path: &[u8]) -> bool {
    STANDARD_ROOTS.iter().any(|root| path.starts_with_str(root))
        || STANDARD_PARTS.iter().any(|part| path.contains_str(part))
        // glibc's inline functions, as under _FORTIFY_SOURCE.
        || (path.starts_with(b"/usr/include/") && path.contains_str("/bits/"))
}

fn is_standard_name(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    // In `<T as Trait>::method`, a generic or primitive type leaves it to the trait.
    let owner = name
        .split_once(" as ")
        .filter(|(of, _)| !of.contains("::"))
        .map_or(name, |(_, by)| by);
    owner
        .split_once("::")
        .is_some_and(|(root, _)| STANDARD_CRATES.contains(&root))
        || STANDARD_PREFIXES
            .iter()
            .any(|prefix| owner.starts_with(prefix))
}

/// Whether all the module's code is wrappers.
pub fn is_runtime(module: &Module) -> bool {
    is_c_library(&module.path)
        || is_allocator(&module.path)
        || is_among(&module.path, &OTHER_RUNTIMES)
}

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

/// The functions that most likely hand on what they allocate.
pub const ALLOCATING: [&str; 2] = ["*alloc*", "*Alloc*"];

/// Rust's older scheme of mangling is valid C++ too, and differs by ending in a hash.
pub fn may_be_rust(symbol: &[u8]) -> bool {
    symbol.starts_with(b"_R") || (symbol.starts_with(b"_ZN") && symbol.contains_str("17h"))
}

/// [`is_wrapper`] or [`ALLOCATING`], as far as a mangled symbol tells. It errs toward yes.
pub fn may_be_wrapper(symbol: &[u8]) -> bool {
    match symbol.strip_prefix(b"_Z") {
        _ if symbol.contains_str("lloc") => true,
        _ if may_be_rust(symbol) => STANDARD_CRATES.iter().any(|name| symbol.contains_str(name)),
        // After the marks of nesting come `S` for `std`, and `n` for `operator new`.
        Some(rest) => {
            let name = rest.trim_start_with(|mark| "ZNKVRO".contains(mark));
            name.starts_with(b"S")
                || name.starts_with(b"n")
                || name.trim_start_with(char::is_numeric).starts_with(b"__")
        }
        None => symbol.starts_with(b"_") || symbol.contains_str("dup"),
    }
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
