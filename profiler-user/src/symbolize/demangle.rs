//! Readable names for Rust, C++ and Fortran symbols.

use cpp_demangle::DemangleOptions;
use lineheat_model::profile::library::may_be_rust;

pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// Demangles without hashes, parameters or the suffixes of compiler-made
/// copies, so that all parts of a function share one name.
pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    if !is_mangled(name.as_bytes()) {
        let name = without_clone_suffix(&name);
        return of_fortran_module(name).unwrap_or_else(|| name.to_owned());
    }
    let is_rust = may_be_rust(name.as_bytes());
    let stem = without_clone_suffix(&name);
    let rust = || addr2line::demangle(stem, gimli::DW_LANG_Rust).filter(|_| is_rust);
    let cpp = || {
        let options = DemangleOptions::new().no_params().no_return_type();
        // The name comes first, and stands even where the parameters cannot be read.
        cpp_demangle::Symbol::with_tail(stem)
            .ok()?
            .0
            .demangle_with_options(&options)
            .ok()
    };
    rust().or_else(cpp).unwrap_or_else(|| stem.to_owned())
}

/// Demangles, and adds what only the debuginfo's name has. Rust's older scheme spells all closures of a function alike,
/// and all instances of a generic. Neither scheme tells the body of an async function from a closure in it.
pub fn with_source_name(symbol: &[u8], in_source: Option<&[u8]>) -> String {
    let name = demangle(symbol);
    let Some(in_source) = in_source
        .filter(|_| may_be_rust(symbol))
        .map(String::from_utf8_lossy)
    else {
        return name;
    };
    let (own, arguments) = in_source.split_at(in_source.find('<').unwrap_or(in_source.len()));
    match name.rsplit_once("::") {
        Some((outer, "{{closure}}")) if is_async_body(own) => format!("{outer}{arguments}"),
        Some((outer, "{closure#0}")) if is_async_body(own) => outer.to_owned(),
        Some((outer, "{{closure}}")) => format!("{outer}::{in_source}"),
        Some((_, last)) if last == own && symbol.starts_with(b"_Z") => name + arguments,
        _ => name,
    }
}

/// The mangled name that identifies a C++ function, which is the same for all the compiler's copies of it.
///
/// A Rust symbol gives `None`, because its hash differs in each crate that instantiates the same generic function.
pub fn linkage_name(symbol: &[u8]) -> Option<String> {
    if !symbol.starts_with(b"_Z") || is_legacy_rust(symbol) {
        return None;
    }
    let mut name = without_clone_suffix(&String::from_utf8_lossy(symbol)).to_owned();
    // One constructor or destructor in the source is up to five symbols, as `C1`, `C2` or `D0`. All become variant 1.
    let mut at = 0;
    while let Some(&[first, second, third]) = name.as_bytes().get(at..at + 3) {
        let length = name.as_bytes()[at..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        if length != 0 {
            // A number is the length of an identifier, which may hold anything.
            at = at
                .saturating_add(length)
                .saturating_add(name[at..at + length].parse().unwrap_or(0))
                .min(name.len());
        } else if b"CD".contains(&first)
            && (b'0'..=b'5').contains(&second)
            && b"EIB".contains(&third)
        {
            name.replace_range(at + 1..at + 2, "1");
            at += 2;
        } else if b"ST".contains(&first) && second.is_ascii_digit() {
            // The digits of a back-reference, such as `S1_`, are no length.
            at += 1 + name.as_bytes()[at + 1..]
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
        } else if first == b'L' && second.is_ascii_lowercase() {
            // The digits of a literal, such as `Li12E`, are no length either.
            at += name.as_bytes()[at..]
                .iter()
                .take_while(|&&byte| byte != b'E')
                .count();
        } else {
            at += 1;
        }
    }
    Some(name)
}

fn is_legacy_rust(symbol: &[u8]) -> bool {
    may_be_rust(symbol)
        && addr2line::demangle(
            without_clone_suffix(&String::from_utf8_lossy(symbol)),
            gimli::DW_LANG_Rust,
        )
        .is_some()
}

/// The parameter list in a C++ linkage name, with the qualifiers after it: `(int, char*) const`.
pub fn parameters(linkage_name: &str) -> Option<String> {
    let (symbol, _) = cpp_demangle::Symbol::with_tail(linkage_name).ok()?;
    let options = DemangleOptions::new().no_return_type();
    let whole = symbol.demangle_with_options(&options).ok()?;
    let name = symbol.demangle_with_options(&options.no_params()).ok()?;
    let shared = whole
        .bytes()
        .zip(name.bytes())
        .take_while(|(one, other)| one == other)
        .count();
    let rest = whole.get(shared..)?;
    Some(rest[rest.find('(')?..].to_owned())
}

/// By rustc's name for it.
pub fn is_async_body(in_source: &str) -> bool {
    in_source.starts_with("{async_fn#")
}

pub fn is_fortran(symbol: &[u8]) -> bool {
    std::str::from_utf8(symbol)
        .ok()
        .and_then(of_fortran_module)
        .is_some()
}

/// As gfortran and flang spell a module's procedure.
fn of_fortran_module(name: &str) -> Option<String> {
    let gnu = || name.strip_prefix("__")?.split_once("_MOD_");
    let flang = || name.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gnu().or_else(flang)?;
    let is_name =
        |name: &str| !name.is_empty() && !name.contains(|letter: char| letter.is_ascii_uppercase());
    (is_name(module) && is_name(procedure)).then(|| format!("{module}::{procedure}"))
}

fn without_clone_suffix(name: &str) -> &str {
    const SUFFIXES: [&str; 7] = [
        ".cold",
        ".constprop.",
        ".isra.",
        ".part.",
        ".lto_priv.",
        ".llvm.",
        ".localalias",
    ];
    let starts = SUFFIXES.iter().filter_map(|suffix| {
        let (stem, rest) = name.split_once(suffix)?;
        // Go has dots in its names: `main.coldStart`.
        (!rest.starts_with(|c: char| c.is_alphabetic())).then_some(stem.len())
    });
    &name[..starts.min().unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use super::{linkage_name, parameters};

    #[test]
    fn all_copies_of_a_function_have_one_linkage_name() {
        for (symbol, expected) in [
            ("_ZN3geo4areaEdd.cold", Some("_ZN3geo4areaEdd")),
            ("_ZN4PoolC2Ei", Some("_ZN4PoolC1Ei")),
            ("_ZN4PoolILi12ES0_ED0Ev", Some("_ZN4PoolILi12ES0_ED1Ev")),
            ("_ZN4AC2E3runEv", Some("_ZN4AC2E3runEv")),
            ("_ZN3app3hot17h0123456789abcdefE.llvm.42", None),
            ("run", None),
        ] {
            assert_eq!(linkage_name(symbol.as_bytes()).as_deref(), expected);
        }
    }

    #[test]
    fn parameters_come_with_their_qualifiers() {
        assert_eq!(
            parameters("_ZN3geo4areaEdd").as_deref(),
            Some("(double, double)")
        );
        assert_eq!(
            parameters("_ZNK4PoolclEPKc").as_deref(),
            Some("(char const*) const")
        );
    }

    #[test]
    fn names_are_readable() {
        for (symbol, name) in [
            ("_ZN3app3hot17h0123456789abcdefE.llvm.42", "app::hot"),
            ("_RNvCs1234_3app3hot", "app::hot"),
            ("_ZN3geo4areaEdd.cold", "geo::area"),
            (
                "_ZSt3sinIiEN9__gnu_cxx11__enable_ifIXsrSt12__is_integerIT_E7__valueEdE6__typeES3_",
                "std::sin<int>",
            ),
            ("hot.constprop.0.isra.0", "hot"),
            ("main.coldStart", "main.coldStart"),
            ("_Z", "_Z"),
            ("__grid_MOD_relax.constprop.0", "grid::relax"),
            ("_QMgridPrelax", "grid::relax"),
            ("__cxa_MOD_Kept", "__cxa_MOD_Kept"),
        ] {
            assert_eq!(super::demangle(symbol.as_bytes()), name);
        }
    }
}
