//! Readable names for Rust and C++ symbols.

use cpp_demangle::DemangleOptions;

pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// Demangles without hashes, parameters or the suffixes of compiler-made
/// copies, so that all parts of a function share one name.
pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    if !is_mangled(name.as_bytes()) {
        return without_clone_suffix(&name).to_owned();
    }
    // Rust's older scheme is valid C++ too, and differs by ending in a hash.
    let is_rust = name.starts_with("_R") || name.contains("17h");
    let stem = without_clone_suffix(&name);
    let rust = || addr2line::demangle(stem, gimli::DW_LANG_Rust).filter(|_| is_rust);
    let cpp = || {
        let options = DemangleOptions::new().no_params().no_return_type();
        // The name comes first, and stands even where the parameters cannot be read.
        cpp_demangle::Symbol::with_tail(stem).ok()?.0.demangle_with_options(&options).ok()
    };
    rust().or_else(cpp).unwrap_or_else(|| stem.to_owned())
}

fn without_clone_suffix(name: &str) -> &str {
    const SUFFIXES: [&str; 7] = [".cold", ".constprop.", ".isra.", ".part.", ".lto_priv.", ".llvm.", ".localalias"];
    let starts = SUFFIXES.iter().filter_map(|suffix| {
        let (stem, rest) = name.split_once(suffix)?;
        // Go has dots in its names: `main.coldStart`.
        (!rest.starts_with(|c: char| c.is_alphabetic())).then_some(stem.len())
    });
    &name[..starts.min().unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_readable() {
        for (symbol, name) in [
            ("_ZN3app3hot17h0123456789abcdefE.llvm.42", "app::hot"),
            ("_RNvCs1234_3app3hot", "app::hot"),
            ("_ZN3geo4areaEdd.cold", "geo::area"),
            ("_ZSt3sinIiEN9__gnu_cxx11__enable_ifIXsrSt12__is_integerIT_E7__valueEdE6__typeES3_", "std::sin<int>"),
            ("hot.constprop.0.isra.0", "hot"),
            ("main.coldStart", "main.coldStart"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(super::demangle(symbol.as_bytes()), name);
        }
    }
}
