//! Shortening function names to what a programmer would write.
//!
//! A *brief* name is the function's path without template arguments, parameters and inline
//! namespaces. So `std::__cxx11::list<int, std::allocator<int> >::sort` is `std::list::sort`, and
//! Rust's `<app::Pool<T> as core::ops::Drop>::drop` is `app::Pool::drop`.

/// A brief name that is longer than this loses its outer namespaces.
const MAX_LENGTH: usize = 48;
/// Real names nest `<T as Trait>` two or three deep.
const MAX_NESTING: usize = 8;

/// The operators that contain brackets or a space. `<<=` comes before `<<`, and so on, so that the
/// longest match is found first.
const OPERATORS: [&str; 16] = [
    "<=>",
    "<<=",
    ">>=",
    "->*",
    "<<",
    ">>",
    "<=",
    ">=",
    "->",
    "()",
    "[]",
    "<",
    ">",
    " new[]",
    " new",
    " delete[]",
];
/// The prefixes of inline namespaces and numbered `impl` blocks, which mean nothing to a reader.
const HIDDEN_PREFIXES: [&str; 7] = [
    "__cxx", "__1", "__ndk1", "_V2", "json_abi", "lts_2", "{impl#",
];

/// Returns the brief name. A long one loses outer namespaces, but keeps its last two components.
pub fn brief(name: &str) -> String {
    let path = brief_path(name).unwrap_or_else(|| name.to_owned());
    let mut starts = vec![0];
    starts.extend(path.match_indices("::").map(|(at, _)| at + 2));
    let owner_start = starts[starts.len().saturating_sub(2)];
    let first_that_fits = starts
        .into_iter()
        .find(|start| path.len() - start <= MAX_LENGTH);
    let start = first_that_fits.unwrap_or(owner_start).min(owner_start);
    path[start..].to_owned()
}

/// Returns a qualified name without generic arguments, in which `<Type as Trait>` is just `Type`.
///
/// Unlike a brief name it keeps every namespace, so it is the name that all instances of one generic
/// function share.
pub fn plain_path(name: &str) -> String {
    // An operator is kept as it is, because its `<` and `>` are not brackets.
    let operator_start = match name.find("::operator") {
        Some(start) => start,
        None if name.starts_with("operator") => 0,
        None => name.len(),
    };
    let (name, operator) = name.split_at(operator_start);
    let mut plain = String::new();
    let mut depth = 0;
    let mut previous = ' ';
    // Only the type in a leading `<Type as Trait>` is kept from inside angle brackets.
    let mut kept_depth = usize::from(name.starts_with('<'));
    for (at, character) in name.char_indices() {
        match character {
            '<' => depth += 1,
            '>' if previous != '-' && depth > 0 => {
                depth -= 1;
                kept_depth = kept_depth.min(depth);
            }
            _ if depth == 1 && name[at..].starts_with(" as ") => kept_depth = 0,
            _ if depth <= kept_depth => plain.push(character),
            _ => {}
        }
        previous = character;
    }
    plain
        .replace("::::", "::")
        .trim_end_matches("::")
        .to_owned()
        + operator
}

/// Drops the template arguments and the namespaces of the types in a parameter list. One `std::map`
/// of strings would otherwise fill several rows.
pub(super) fn brief_parameters(parameters: &str) -> String {
    let parameters = without_arguments(parameters).replace("(anonymous namespace)::", "");
    let is_in_identifier = |character: char| character.is_alphanumeric() || character == '_';
    let mut brief = String::new();
    for piece in parameters.split_inclusive("::") {
        match piece.strip_suffix("::") {
            Some(qualified) => brief += qualified.trim_end_matches(is_in_identifier),
            None => brief += piece,
        }
    }
    brief
}

/// Returns `name` without its angle brackets and their contents.
pub(super) fn without_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let mut outside = String::new();
    for character in name.chars() {
        match character {
            '<' => depth += 1,
            '>' if depth != 0 => depth -= 1,
            _ if depth == 0 => outside.push(character),
            _ => {}
        }
    }
    outside
}

/// Returns the brief name with all its namespaces, or `None` if the name is not understood.
pub(super) fn brief_path(name: &str) -> Option<String> {
    brief_path_within(name, MAX_NESTING)
}

/// As [`brief_path`], for a name whose types nest at most `depth` deep.
fn brief_path_within(name: &str, depth: usize) -> Option<String> {
    // JIT compilers put a script's path in the name.
    if name.contains(":/") || name.contains(" /") {
        return None;
    }
    let mut path = String::new();
    let mut rest = name;
    while let Some(next) = rest.chars().next() {
        let starts_part = path.is_empty() || path.ends_with("::");
        if let Some(operator) = operator_at(rest).filter(|_| starts_part) {
            path += operator;
            rest = rest[operator.len()..].trim_start();
        } else if let Some(target) = rest.strip_prefix("operator ").filter(|_| starts_part) {
            // A conversion operator is named after the last component of its type.
            let target = brief_path_within(target, depth.checked_sub(1)?)?;
            path += "operator ";
            path += target.rsplit("::").next()?;
            break;
        } else if next == '<' {
            // The brackets hold either template arguments, which are dropped, or the type of a Rust method.
            let (inside, after) = split_group(rest)?;
            rest = after;
            let owner = if path.is_empty() {
                Some(inside)
            } else {
                inside.strip_prefix("impl ")
            };
            match owner.filter(|_| starts_part).and_then(owner_in) {
                Some(owner) => path = brief_path_within(owner, depth.checked_sub(1)?)?,
                None if path.is_empty() => path += inside,
                None => {}
            }
        } else if next == '(' && !path.ends_with('.') {
            // Parameters are dropped. After a dot, the parentheses hold a Go method's receiver.
            rest = split_group(rest)?.1;
            rest = rest.strip_prefix(" const").unwrap_or(rest);
        } else if next == '[' && !starts_part && !rest.starts_with("[]") {
            // ABI tags and Go's type arguments are dropped.
            rest = split_group(rest)?.1;
        } else {
            path.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    let is_hidden = |part: &str| {
        HIDDEN_PREFIXES
            .iter()
            .any(|prefix| part.starts_with(prefix))
    };
    let parts = path
        .split("::")
        .map(str::trim)
        .filter(|part| !part.is_empty() && !is_hidden(part));
    let path = Vec::from_iter(parts).join("::");
    // Go's names start with the package's import path.
    let path = match path.rsplit_once('/') {
        Some((_, name)) if !path.contains("operator") => name,
        _ => &path,
    };
    (!path.is_empty()).then(|| path.to_owned())
}

/// Returns the operator name that `text` starts with, if it is one of [`OPERATORS`].
fn operator_at(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("operator")?;
    OPERATORS
        .iter()
        .find(|symbol| rest.starts_with(**symbol))
        .map(|symbol| &text[.."operator".len() + symbol.len()])
}

/// Splits text that starts with a bracket into the bracket's contents and the text after its end.
fn split_group(text: &str) -> Option<(&str, &str)> {
    let end = match outside_brackets(text).nth(1) {
        Some((at, _)) => at,
        None if text.ends_with(['>', ')', ']']) => text.len(),
        None => return None,
    };
    Some((text.get(1..end - 1)?, &text[end..]))
}

/// Returns the characters that no bracket encloses, with their offsets. An outermost opening
/// bracket is one of them.
fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut angles = 0usize;
    let mut others = 0usize;
    let mut operator_end = 0;
    text.char_indices().filter(move |&(at, character)| {
        let is_outside = angles + others == 0;
        let operator = operator_at(&text[at..]).or(text[at..].starts_with("->").then_some("->"));
        operator_end = operator_end.max(at + operator.map_or(0, str::len));
        match character {
            _ if at < operator_end => {}
            '(' | '[' => others += 1,
            ')' | ']' => others = others.saturating_sub(1),
            '<' if others == 0 => angles += 1,
            '>' if others == 0 => angles = angles.saturating_sub(1),
            _ => {}
        }
        is_outside
    })
}

/// Picks the name to show for Rust's `Type as Trait` or `Trait for Type`. That is the type, or the
/// trait if the type is a generic parameter or built in.
fn owner_in(inside: &str) -> Option<&str> {
    let split = |word: &str| {
        let (at, _) = outside_brackets(inside).find(|&(at, _)| inside[at..].starts_with(word))?;
        Some((&inside[..at], &inside[at + word.len()..]))
    };
    let mut owner = inside;
    let mut trait_name = None;
    if let Some((before, after)) = split(" as ") {
        owner = before;
        trait_name = Some(after);
    } else if let Some((before, after)) = split(" for ") {
        owner = after;
        trait_name = Some(before);
    }
    owner = owner.trim_start_matches(['&', '*']);
    for keyword in ["mut ", "const ", "dyn "] {
        owner = owner.trim_start_matches(keyword);
    }
    let is_named_type = owner.contains("::") && !owner.starts_with(['[', '(']);
    if is_named_type {
        Some(owner)
    } else {
        trait_name
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Function, names_function};
    use proptest::prelude::*;

    #[test]
    fn brief_names_are_what_people_would_write() {
        for (name, expected) in [
            (
                "std::__cxx11::list<int, std::allocator<int> >::sort",
                "std::list::sort",
            ),
            (
                "nlohmann::json_abi_v3_11_2::basic_json<a<b>>::value::destroy",
                "nlohmann::basic_json::value::destroy",
            ),
            (
                "std::operator<< <std::char_traits<char> >",
                "std::operator<<",
            ),
            ("std::operator< <int>", "std::operator<"),
            (
                "Less<&A::operator<, (1>2)>::operator()<int*>",
                "Less::operator()",
            ),
            ("Handle<T>::operator->", "Handle::operator->"),
            ("Big<int>::operator/", "Big::operator/"),
            (
                "Json<int>::operator std::__cxx11::basic_string<char>",
                "Json::operator basic_string",
            ),
            ("operator new[]", "operator new[]"),
            ("operator delete", "operator delete"),
            ("(anonymous namespace)::name[abi:cxx11]", "name"),
            (
                "A::run(int) const::{lambda(int, int)#1}::operator()",
                "A::run::{lambda#1}::operator()",
            ),
            ("<app::Pool<T> as core::ops::Drop>::drop", "app::Pool::drop"),
            (
                "<&mut W as core::fmt::Write>::write_str",
                "core::fmt::Write::write_str",
            ),
            ("<[u8]>::sort", "[u8]::sort"),
            ("core::slice::<impl [T]>::sort_by", "core::slice::sort_by"),
            (
                "std::io::impls::<impl std::io::Write for &mut app::Log>::write",
                "app::Log::write",
            ),
            (
                "core::ptr::drop_in_place::<Box<dyn Fn() -> u8>>",
                "core::ptr::drop_in_place",
            ),
            (
                "regex_automata::hybrid::search::find_fwd_imp::{{closure}}",
                "hybrid::search::find_fwd_imp::{{closure}}",
            ),
            (
                "example.com/a/tree.(*Node[go.shape.int]).Add",
                "tree.(*Node).Add",
            ),
            ("[unknown]", "[unknown]"),
            ("memcpy@plt", "memcpy@plt"),
            ("py::<module>:/app/a.py", "py::<module>:/app/a.py"),
            ("cut<short", "cut<short"),
        ] {
            assert_eq!(brief(name), expected);
            let function = Function::named(name);
            assert!(
                names_function(expected, &function) && names_function(name, &function),
                "{name}"
            );
        }
    }

    #[test]
    fn paths_lose_generics_and_traits() {
        for (name, plain) in [
            ("<app::Cpu<T> as core::ops::Add<u8>>::add", "app::Cpu::add"),
            ("<app::Cpu>::run::<fn() -> u8>", "app::Cpu::run"),
            ("geo::Grid<int>::operator<<", "geo::Grid::operator<<"),
            ("largest<double>", "largest"),
        ] {
            assert_eq!(plain_path(name), plain);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_has_a_brief_one(name in r"(<|>|\(|\)|\[|\]|:|::|é|/|operator| as |impl | |a){1,12}") {
            prop_assert!(brief(&name).len() <= name.len() + 1);
        }
    }

    #[test]
    fn parameters_lose_their_namespaces_and_template_arguments() {
        assert_eq!(
            super::brief_parameters("(std::list<std::pair<int, int> > const&, app::Mode) const"),
            "(list const&, Mode) const"
        );
    }
}
