//! Turns Rust, C++ and Fortran symbols into readable names.

mod outline;

use cpp_demangle::DemangleOptions;
use lineheat_model::profile::library::may_be_rust;

/// Compilers add these to the name of a function when they clone it or split part of it off.
const CLONE_SUFFIXES: [&str; 7] = [
    ".cold",
    ".constprop.",
    ".isra.",
    ".part.",
    ".lto_priv.",
    ".llvm.",
    ".localalias",
];

/// Whether the name is mangled in the C++ scheme, or in either of Rust's.
pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// Demangles a symbol. The result has no hash, parameters or clone suffix, so that all parts of a
/// function share one name.
pub fn demangle(symbol: &[u8]) -> String {
    let text = String::from_utf8_lossy(symbol);
    let stem = without_clone_suffix(&text);
    let demangled = if !is_mangled(symbol) {
        demangle_fortran(stem)
    } else if may_be_rust(text.as_bytes()) {
        demangle_rust(stem).or_else(|| demangle_cpp(stem))
    } else {
        demangle_cpp(stem)
    };
    demangled.unwrap_or_else(|| stem.to_owned())
}

fn demangle_rust(symbol: &str) -> Option<String> {
    addr2line::demangle(symbol, gimli::DW_LANG_Rust)
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    name_with_arguments(symbol).or_else(|| outline::qualified_name(symbol))
}

/// Returns a C++ name with its template arguments, if `cpp_demangle` can parse it.
fn name_with_arguments(symbol: &str) -> Option<String> {
    // `with_tail` still gives the name when the parameters after it cannot be parsed.
    let (parsed, _tail) = cpp_demangle::Symbol::with_tail(symbol).ok()?;
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = parsed.demangle_with_options(&options).ok()?;
    // A friend with a requires-clause is mangled as a member, and printed with this keyword.
    Some(name.replace("::friend ", "::"))
}

/// Demangles a module procedure: `__grid_MOD_relax` from gfortran, or `_QMgridPrelax` from flang.
fn demangle_fortran(symbol: &str) -> Option<String> {
    let (module, procedure) = match symbol.strip_prefix("__") {
        Some(rest) => rest.split_once("_MOD_")?,
        None => symbol.strip_prefix("_QM")?.split_once('P')?,
    };
    // Both compilers write Fortran's names in lower case.
    let is_name =
        |name: &str| !name.is_empty() && !name.contains(|letter: char| letter.is_ascii_uppercase());
    (is_name(module) && is_name(procedure)).then(|| format!("{module}::{procedure}"))
}

/// Whether the symbol names a procedure of a Fortran module.
pub fn is_fortran(symbol: &[u8]) -> bool {
    std::str::from_utf8(symbol).is_ok_and(|symbol| demangle_fortran(symbol).is_some())
}

/// Demangles a symbol, and completes the name with `source_name`, which is its `DW_AT_name`.
pub fn with_source_name(symbol: &[u8], source_name: Option<&[u8]>) -> String {
    let name = demangle(symbol);
    let Some(source_name) = source_name.map(String::from_utf8_lossy) else {
        return name;
    };
    if may_be_rust(symbol) {
        complete_rust_name(name, symbol, &source_name)
    } else {
        complete_cpp_name(name, &source_name)
    }
}

/// Adds the template arguments that an [`outline`] of a symbol leaves out.
fn complete_cpp_name(name: String, source_name: &str) -> String {
    match source_name.split_once('<') {
        Some((bare_name, arguments)) if name.rsplit("::").next() == Some(bare_name) => {
            format!("{name}<{arguments}")
        }
        _ => name,
    }
}

/// Rust's legacy scheme gives one name to all closures of a function, and to all instances of a
/// generic function. Neither scheme tells the body of an async function from a closure in it.
fn complete_rust_name(name: String, symbol: &[u8], source_name: &str) -> String {
    let Some((parent, last_segment)) = name.rsplit_once("::") else {
        return name;
    };
    let arguments_start = source_name.find('<').unwrap_or(source_name.len());
    let (bare_name, generic_arguments) = source_name.split_at(arguments_start);
    let is_legacy = symbol.starts_with(b"_Z");
    // The legacy scheme writes `{{closure}}`, and the v0 scheme writes `{closure#N}`.
    match last_segment {
        "{{closure}}" if is_async_body(bare_name) => format!("{parent}{generic_arguments}"),
        "{closure#0}" if is_async_body(bare_name) => parent.to_owned(),
        "{{closure}}" => format!("{parent}::{source_name}"),
        _ if is_legacy && last_segment == bare_name => name + generic_arguments,
        _ => name,
    }
}

/// Whether `source_name` is the `DW_AT_name` that rustc gives to the body of an async function.
pub fn is_async_body(source_name: &str) -> bool {
    source_name.starts_with("{async_fn#")
}

/// Returns the mangled name that identifies a C++ function. It is the same for all the compiler's
/// copies of the function.
///
/// A Rust symbol gives `None`, because its hash differs in each crate that instantiates the same
/// generic function.
pub fn linkage_name(symbol: &[u8]) -> Option<String> {
    if !symbol.starts_with(b"_Z") {
        return None;
    }
    let text = String::from_utf8_lossy(symbol);
    let stem = without_clone_suffix(&text);
    if may_be_rust(symbol) && demangle_rust(stem).is_some() {
        return None;
    }
    Some(unify_constructor_variants(stem))
}

/// Rewrites each constructor or destructor in a mangled name as variant 1.
///
/// One constructor or destructor in the source becomes several symbols, which differ only in a code
/// such as `C1`, `C2` or `D0`. The scan skips identifiers, since they may contain the same letters.
fn unify_constructor_variants(symbol: &str) -> String {
    let bytes = symbol.as_bytes();
    let mut unified = symbol.to_owned();
    let mut position = 0;
    while position < bytes.len() {
        let rest = &bytes[position..];
        let length = match rest {
            [b'0'..=b'9', ..] => identifier_length(rest),
            // The end of the name, template arguments or an ABI tag follows the code.
            [b'C' | b'D', b'0'..=b'5', b'E' | b'I' | b'B', ..] => {
                unified.replace_range(position + 1..position + 2, "1");
                2
            }
            // The digits of a back-reference, such as `S1_`, do not start an identifier.
            [b'S' | b'T', after @ ..] => 1 + count_digits(after),
            // Nor do the digits of a literal, such as `Li12E`.
            [b'L', b'a'..=b'z', ..] => rest.iter().take_while(|&&byte| byte != b'E').count(),
            _ => 1,
        };
        position = position.saturating_add(length);
    }
    unified
}

/// Measures a mangled identifier, which is a decimal length followed by that many bytes.
fn identifier_length(mangled: &[u8]) -> usize {
    let digits = count_digits(mangled);
    let length = String::from_utf8_lossy(&mangled[..digits])
        .parse()
        .unwrap_or(0);
    digits.saturating_add(length)
}

fn count_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// Returns the parameter list in a C++ linkage name with its qualifiers, as in `(int, char*)
/// const`.
pub fn parameters(linkage_name: &str) -> Option<String> {
    let (symbol, _tail) = cpp_demangle::Symbol::with_tail(linkage_name).ok()?;
    let options = DemangleOptions::new().no_return_type();
    let signature = symbol.demangle_with_options(&options).ok()?;
    let name = symbol.demangle_with_options(&options.no_params()).ok()?;
    // The name may have parentheses of its own, as `operator()` does, so the search starts after
    // it.
    let name_length = signature
        .bytes()
        .zip(name.bytes())
        .take_while(|(one, other)| one == other)
        .count();
    let after_name = signature.get(name_length..)?;
    let list_start = after_name.find('(')?;
    Some(after_name[list_start..].to_owned())
}

fn without_clone_suffix(name: &str) -> &str {
    let mut shortest = name;
    for suffix in CLONE_SUFFIXES {
        // A letter after the suffix makes it part of a name, as in Go's `main.coldStart`.
        if let Some((stem, after)) = name.split_once(suffix)
            && !after.starts_with(char::is_alphabetic)
            && stem.len() < shortest.len()
        {
            shortest = stem;
        }
    }
    shortest
}

#[cfg(test)]
mod tests {
    use super::{demangle, linkage_name, parameters, with_source_name};
    use proptest::prelude::*;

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
    fn constrained_templates_have_plain_names() {
        for (symbol, name) in [
            ("_Z5firstITkSt8integraliEvT_.cold", "first"),
            ("_Z6secondIiQsr3stdE8integralIT_EEvS0_", "second<int>"),
            (
                "_ZN12_GLOBAL__N_16hiddenITkSt8integraliEEvT_",
                "(anonymous namespace)::hidden",
            ),
            (
                "_ZN3geo4GridIiE3sumEvQsr3stdE8integralIT_E",
                "geo::Grid<int>::sum",
            ),
            (
                "_ZN3geo4GridIiEF5helloES1_Qsr3stdE8integralIT_E",
                "geo::Grid<int>::hello",
            ),
            ("_ZN3geo4GridIiEC2ITkSt8integraliEET_", "geo::Grid::Grid"),
            (
                "_ZN3geo4GridIiEpLITkNS_5ShapeENS_2SqEEERS1_RKT_",
                "geo::Grid::operator+=",
            ),
            (
                "_ZNK3geo4GridIiEcvT_ITkSt14floating_pointdEEv",
                "geo::Grid::operator T",
            ),
            (
                "_ZN3geo5totalITpTkNS_5ShapeEJNS_2SqES1_EEEdDpT_",
                "geo::total",
            ),
            ("_ZN3geo5valueITnDkSt8integralLi3EEEiv", "geo::value"),
            (
                "_ZN3geo5twiceIiQrQT__XplfL0p_Li1EXmlfL0p_Li2ENRSt7same_asIS1_EQgtstS1_Li1EEEES1_S1_",
                "geo::twice",
            ),
            ("_ZZ5firstITkSt8integraliEvT_EN1L2goEv", "first::L::go"),
            (
                "_ZZN3geo4GridIiE4fillITkSt8integraliQgtstTL0__Li1EEEvT_ENKUliE0_clEi",
                "geo::Grid::fill::{lambda#2}::operator()",
            ),
            ("_Z5firstITkSt8integral", "_Z5firstITkSt8integral"),
        ] {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn debuginfo_gives_a_constrained_template_its_arguments() {
        for (symbol, source_name, name) in [
            (
                "_ZN3geo3anyITkSt8integraliEEvT_",
                "any<int>",
                "geo::any<int>",
            ),
            ("_ZN3geo3anyIiEEvT_", "any<int>", "geo::any<int>"),
            ("_ZN3geo2SqltEi", "operator<", "geo::Sq::operator<"),
        ] {
            assert_eq!(
                with_source_name(symbol.as_bytes(), Some(source_name.as_bytes())),
                name
            );
        }
    }

    #[test]
    fn a_deeply_nested_symbol_is_refused() {
        for nesting in ["Z", "1aI", "1aIJ", "1aITt", "1aIXnt", "NUl"] {
            let symbol = format!("_Z1fITk{}", nesting.repeat(100_000));
            assert_eq!(super::outline::qualified_name(&symbol), None);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_outline_has_only_identifiers_of_its_symbol(
            rest in "(Tk|T_|S_|N|Z|I|E|Q|L|X|D|Ul|_|sr|rq|i|1a|9|é){0,24}"
        ) {
            if let Some(name) = super::outline::qualified_name(&format!("_Z1fI{rest}")) {
                prop_assert_eq!(name, "f");
            }
        }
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
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }
}
