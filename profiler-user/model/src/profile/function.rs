//! Function names as people read and type them.
//!
//! A *brief* name is the function's path without template arguments, parameters and inline namespaces. So
//! `std::__cxx11::list<int, std::allocator<int> >::sort` is `std::list::sort`, and Rust's
//! `<app::Pool<T> as core::ops::Drop>::drop` is `app::Pool::drop`.

use super::{Module, wildcard};
use bstr::{BString, ByteSlice};

/// A function, as its programmer would count them.
///
/// Two functions are the same if their names, linkage names, files and start lines all agree. Two `static run()`s
/// differ in their files, and C++ overloads differ in their linkage names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// The demangled name, without parameters.
    pub name: String,
    /// The mangled name of a C++ function. In other languages `name` says as much, and this is `None`.
    pub linkage_name: Option<String>,
    /// The normalized path of the file that declares the function, if the debuginfo gives it.
    pub file: Option<BString>,
    /// The line of the declaration, or 0 if it is not known.
    pub start_line: u32,
    /// The parameter list, such as `(int, char*) const`. It is filled in when a profile is read, and only if
    /// another function has the same name and other parameters.
    pub parameters: Option<String>,
}

impl Function {
    /// A function of which only the name is known.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// The full name, with the parameters of an overload.
    pub fn label(&self) -> String {
        self.name.clone() + self.parameters.as_deref().unwrap_or_default()
    }

    /// The [brief] name, with the parameters of an overload.
    pub fn brief_label(&self) -> String {
        brief(&self.name) + &brief_parameters(self.parameters.as_deref().unwrap_or_default())
    }
}

/// Drops the template arguments and the namespaces of the types in a parameter list. One `std::map` of strings would
/// otherwise fill several rows.
fn brief_parameters(parameters: &str) -> String {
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

/// A longer brief name loses its outer namespaces.
const LONGEST: usize = 48;
/// Real names nest `<T as Trait>` two or three deep.
const DEEPEST: usize = 8;

/// Each comes before those that it starts with.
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
/// How the names start that tell versions or blocks apart, and mean nothing to a reader.
const UNSPOKEN: [&str; 7] = [
    "__cxx", "__1", "__ndk1", "_V2", "json_abi", "lts_2", "{impl#",
];

pub fn brief(name: &str) -> String {
    let path = path_of(name, DEEPEST).unwrap_or_else(|| name.to_owned());
    let starts = Vec::from_iter(
        [0].into_iter()
            .chain(path.match_indices("::").map(|(at, _)| at + 2)),
    );
    let with_owner = starts[starts.len().saturating_sub(2)];
    path[starts
        .into_iter()
        .find(|start| path.len() - start <= LONGEST)
        .unwrap_or(with_owner)
        .min(with_owner)..]
        .into()
}

/// Whether `pattern` matches the end of the function's name, brief or full. Template arguments count only if the
/// pattern has some.
pub fn names_function(pattern: &str, name: &str) -> bool {
    let matches = |path: &str| {
        let mut endings = path
            .match_indices("::")
            .map(|(at, _)| &path[at + 2..])
            .chain([path]);
        // Without this, `parse*` would match all of a module named `parser`.
        endings.any(|ending| {
            ending.contains("::") == pattern.contains("::") && wildcard(pattern, ending)
        })
    };
    // glibc's debuginfo has `__libc_malloc` and `___pthread_mutex_lock`.
    let public = name
        .strip_prefix("__")
        .map(|name| name.trim_start_matches('_').trim_start_matches("libc_"));
    name == pattern
        || public == Some(pattern)
        || (pattern.contains(['<', '(']) && (wildcard(pattern, name) || matches(name)))
        || matches(&without_arguments(name))
        || path_of(name, DEEPEST).is_some_and(|path| matches(&path))
}

/// What stands for the name of a stripped function, which starts at `address`.
pub fn stand_in(module: &Module, address: u64) -> String {
    format!("{}+{address:#x}", module.name())
}

pub fn is_stand_in(module: &Module, name: &str) -> bool {
    name.rsplit_once("+0x")
        .is_some_and(|(owner, _)| owner == module.name().to_str_lossy())
}

fn without_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |character: &char| {
        depth += usize::from(*character == '<');
        let is_outside = depth == 0;
        depth -= usize::from(*character == '>' && depth != 0);
        is_outside
    };
    name.chars().filter(is_outside).collect()
}

/// The brief name with all its namespaces. `None` for a name that is not understood.
fn path_of(name: &str, depth: usize) -> Option<String> {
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
            path += &format!(
                "operator {}",
                path_of(target, depth.checked_sub(1)?)?
                    .rsplit("::")
                    .next()?
            );
            break;
        } else if next == '<' {
            let inside;
            (inside, rest) = group(rest)?;
            let owner = if path.is_empty() {
                Some(inside)
            } else {
                inside.strip_prefix("impl ")
            };
            match owner.filter(|_| starts_part).and_then(owner_in) {
                Some(owner) => path = path_of(owner, depth.checked_sub(1)?)?,
                None if path.is_empty() => path += inside,
                None => {}
            }
        } else if next == '(' && !path.ends_with('.') {
            rest = group(rest)?.1;
            rest = rest.strip_prefix(" const").unwrap_or(rest);
        } else if next == '[' && !starts_part && !rest.starts_with("[]") {
            rest = group(rest)?.1;
        } else {
            path.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    let is_spoken =
        |part: &&str| !part.is_empty() && !UNSPOKEN.iter().any(|start| part.starts_with(start));
    let path = Vec::from_iter(path.split("::").map(str::trim).filter(is_spoken)).join("::");
    // Go's names start with the package's import path.
    let path = path
        .rsplit_once('/')
        .filter(|_| !path.contains("operator"))
        .map_or(&*path, |(_, name)| name);
    (!path.is_empty()).then(|| path.to_owned())
}

/// An operator whose brackets are no group.
fn operator_at(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("operator")?;
    OPERATORS
        .iter()
        .find(|symbol| rest.starts_with(**symbol))
        .map(|symbol| &text[.."operator".len() + symbol.len()])
}

/// Splits text that starts with a bracket into what that encloses, and what follows.
fn group(text: &str) -> Option<(&str, &str)> {
    let (at, _) = outside_brackets(text)
        .nth(1)
        .or_else(|| text.ends_with(['>', ')', ']']).then_some((text.len(), ' ')))?;
    Some((text.get(1..at - 1)?, &text[at..]))
}

/// The characters that no bracket encloses, opening brackets among them.
fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut angles = 0usize;
    let mut others = 0usize;
    let mut plain_until = 0;
    text.char_indices().filter(move |&(at, character)| {
        let is_outside = angles + others == 0;
        let operator = operator_at(&text[at..]).or(text[at..].starts_with("->").then_some("->"));
        plain_until = plain_until.max(at + operator.map_or(0, str::len));
        match character {
            _ if at < plain_until => {}
            '(' | '[' => others += 1,
            ')' | ']' => others = others.saturating_sub(1),
            '<' if others == 0 => angles += 1,
            '>' if others == 0 => angles = angles.saturating_sub(1),
            _ => {}
        }
        is_outside
    })
}

/// Of Rust's `Type as Trait` or `Trait for Type`: the type, unless that is a parameter or built in.
fn owner_in(inside: &str) -> Option<&str> {
    let split = |word: &str| {
        let (at, _) = outside_brackets(inside).find(|&(at, _)| inside[at..].starts_with(word))?;
        Some((&inside[..at], &inside[at + word.len()..]))
    };
    let (owner, of_trait) = split(" as ")
        .or(split(" for ").map(|(of_trait, owner)| (owner, of_trait)))
        .unzip();
    let owner = owner.unwrap_or(inside).trim_start_matches(['&', '*']);
    let owner = ["mut ", "const ", "dyn "]
        .iter()
        .fold(owner, |owner, word| owner.trim_start_matches(word));
    (owner.contains("::") && !owner.starts_with(['[', '(']))
        .then_some(owner)
        .or(of_trait)
}

#[cfg(test)]
mod tests {
    use super::*;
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
            assert!(
                names_function(expected, name) && names_function(name, name),
                "{name}"
            );
        }
    }

    #[test]
    fn a_brief_label_has_brief_parameters() {
        let function = Function {
            parameters: Some(
                "(std::__cxx11::list<std::pair<int, int> > const&, app::Mode) const".into(),
            ),
            ..Function::named("app::Pool<int>::fill")
        };
        assert_eq!(
            function.brief_label(),
            "app::Pool::fill(list const&, Mode) const"
        );
    }

    #[test]
    fn a_function_goes_by_its_own_name() {
        for (pattern, name, expected) in [
            ("*alloc*", "app::Pool<int>::allocate", true),
            ("*alloc*", "alloc::vec::push", false),
            ("*alloc*", "grow<std::allocator<int> >", false),
            ("malloc", "__libc_malloc", true),
            ("Pool::*", "app::Pool<int>::take", true),
            ("Pool<int>::*", "app::Pool<int>::take", true),
            ("Pool<int>::*", "app::Pool<long>::take", false),
            ("take", "<app::Pool as app::Source>::take", true),
            ("Pool::take", "<app::Pool as app::Source>::take", true),
            ("__cxx11::list::sort", "std::__cxx11::list<int>::sort", true),
            ("operator->", "Handle::operator->", true),
        ] {
            assert_eq!(names_function(pattern, name), expected, "{pattern} {name}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_has_a_brief_one(name in r"(<|>|\(|\)|\[|\]|:|::|é|/|operator| as |impl | |a){1,12}") {
            prop_assert!(brief(&name).len() <= name.len() + 1);
        }
    }
}
