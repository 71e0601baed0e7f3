//! The patterns by which users pick functions, in a profile or in a binary.
//!
//! A pattern is `NAME[(PARAMETERS)][@FILE[:LINE]]`. In the name and the file, `*` and `?` are
//! wildcards. Parameters are compared exactly, because they often contain a `*`.
//!
//! | Pattern | Matches |
//! |---|---|
//! | `next` | Every function whose own name is `next`, whatever its namespaces and template arguments |
//! | `Cpu::next` | The functions whose path ends so, such as `<app::Cpu as Iterator>::next` |
//! | `Pool<int>::take` | One instance of a template |
//! | `show(int)` | One overload, as its [label](Function::label) spells it |
//! | `run@a.c` | The functions of that name in a file whose path ends so |
//! | `show@shapes.cpp:33` | The function that is declared on that line |
//! | `run (a.c)`, `run (a.c:3)` | The same as with `@`. Outputs label namesakes in this way |

use super::{
    Function,
    brief::{brief_parameters, brief_path, plain_path, without_arguments},
};
use crate::profile::{path, wildcard};
use bstr::ByteSlice;
use std::{borrow::Cow, convert::Infallible, fmt, str::FromStr};

/// Whether `pattern` matches a function of a profile. To test many functions, parse a [`Pattern`]
/// once instead.
pub fn names_function(pattern: &str, function: &Function) -> bool {
    Pattern::new(pattern).matches(function)
}

/// A function that a [`Pattern`] can be compared with: one of a profile, or one of a binary's debuginfo.
pub trait Candidate {
    /// The demangled name, with namespaces and without parameters.
    fn name(&self) -> &str;

    /// The name as the debuginfo spells it, if that is known. It can differ from the demangled name.
    fn debuginfo_name(&self) -> Option<&str> {
        None
    }

    /// The parameter list, such as `(int) const`. It is asked for only once the name has matched.
    fn parameters(&self) -> Option<Cow<'_, str>>;

    /// The normalized path of the file that declares the function.
    fn file(&self) -> Option<Cow<'_, str>>;

    /// The same path relative to the build directory, if that is known.
    fn relative_file(&self) -> Option<&str> {
        None
    }

    /// The line of the declaration, or 0.
    fn start_line(&self) -> u32;
}

impl Candidate for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn parameters(&self) -> Option<Cow<'_, str>> {
        self.parameters.as_deref().map(Cow::Borrowed)
    }

    fn file(&self) -> Option<Cow<'_, str>> {
        self.file.as_ref().map(|file| file.to_str_lossy())
    }

    fn start_line(&self) -> u32 {
        self.start_line
    }
}

/// How closely a function matches a pattern. A closer match compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The pattern's file matches only the end of the function's path.
    Loose,
    /// The pattern has no file, or its file matches the whole absolute or relative path.
    Whole,
}

/// A parsed pattern. Any text is a valid one.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// The text before the file.
    name: NamePattern,
    /// The same text, read as a name and its parameters. Both readings are tried, because
    /// parentheses can also be part of a name, as in `operator()`.
    overload: Option<Overload>,
    file: Option<String>,
    line: Option<u32>,
    /// The whole text, if it seems to have a file. That too can be part of a name, as in
    /// `memcpy@plt`.
    whole_text: Option<NamePattern>,
}

#[derive(Clone, Debug, PartialEq)]
struct Overload {
    name: NamePattern,
    parameters: String,
}

impl Pattern {
    /// Parses `text`.
    pub fn new(text: &str) -> Self {
        let (name, mut file) = split_declaration(text);
        let mut line = None;
        if let Some((before, number)) = file.rsplit_once(':') {
            line = number.parse().ok();
            if line.is_some() || number == "*" {
                file = before;
            }
        }
        let overload = start_of_parameters(name).map(|start| Overload {
            name: NamePattern::new(&name[..start]),
            parameters: name[start..].to_owned(),
        });
        Self {
            name: NamePattern::new(name),
            overload,
            file: (!file.is_empty()).then(|| path::normalize(file.as_bytes()).to_string()),
            line,
            whole_text: (name != text).then(|| NamePattern::new(text)),
        }
    }

    /// The name in the pattern, without any parameters.
    pub fn name(&self) -> &str {
        match &self.overload {
            Some(overload) => &overload.name.text,
            None => &self.name.text,
        }
    }

    /// Removes the line from the pattern, and returns it.
    pub fn take_line(&mut self) -> Option<u32> {
        self.line.take()
    }

    /// Whether the pattern matches a function of a profile.
    ///
    /// A profile has no symbol table to tell that `malloc` is an alias of `__libc_malloc`, so
    /// glibc's internal prefixes are ignored here.
    pub fn matches(&self, function: &Function) -> bool {
        let is_alias = public_name(&function.name) == Some(self.name.text.as_str());
        (is_alias && self.fit_of_declaration(function).is_some()) || self.fit(function).is_some()
    }

    /// Returns how closely `function` matches, or `None` if it does not.
    pub fn fit(&self, function: &impl Candidate) -> Option<Fit> {
        if let Some(whole_text) = &self.whole_text
            && whole_text.matches(function)
        {
            return Some(Fit::Whole);
        }
        if self.name.matches(function) || self.matches_overload(function) {
            self.fit_of_declaration(function)
        } else {
            None
        }
    }

    /// Whether the name matches, whatever the parameters, the file and the line.
    pub fn matches_name(&self, function: &impl Candidate) -> bool {
        self.name.matches(function)
            || self
                .overload
                .as_ref()
                .is_some_and(|overload| overload.name.matches(function))
    }

    fn matches_overload(&self, function: &impl Candidate) -> bool {
        self.overload.as_ref().is_some_and(|overload| {
            overload.name.matches(function)
                && function.parameters().is_some_and(|parameters| {
                    // A user may copy the parameters from a table, which shows them in brief.
                    parameters == overload.parameters
                        || brief_parameters(&parameters) == overload.parameters
                })
        })
    }

    fn fit_of_declaration(&self, function: &impl Candidate) -> Option<Fit> {
        if self.line.is_some_and(|line| line != function.start_line()) {
            return None;
        }
        let Some(wanted) = &self.file else {
            return Some(Fit::Whole);
        };
        let file = function.file()?;
        let matches_relative = function
            .relative_file()
            .is_some_and(|file| wildcard(wanted, file));
        if matches_relative || wildcard(wanted, &file) {
            Some(Fit::Whole)
        } else if wildcard(&format!("*/{wanted}"), &file) {
            Some(Fit::Loose)
        } else {
            None
        }
    }
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name.text)?;
        if let Some(file) = &self.file {
            write!(formatter, "@{file}")?;
        }
        if let Some(line) = self.line {
            write!(formatter, ":{line}")?;
        }
        Ok(())
    }
}

/// The part of a pattern that is compared with a function's name.
#[derive(Clone, Debug, PartialEq)]
struct NamePattern {
    text: String,
    /// The longest word of `text`. A binary can have millions of functions, and searching for this
    /// word rules out nearly all of them before their names are taken apart.
    longest_word: String,
}

impl NamePattern {
    fn new(text: &str) -> Self {
        let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
        Self {
            text: text.to_owned(),
            longest_word: words
                .max_by_key(|word| word.len())
                .unwrap_or_default()
                .to_owned(),
        }
    }

    fn matches(&self, function: &impl Candidate) -> bool {
        let name = function.name();
        if self.text == "*" || self.text == name {
            return true;
        }
        if function
            .debuginfo_name()
            .is_some_and(|name| wildcard(&self.text, name))
        {
            return true;
        }
        if !name.contains(&self.longest_word) {
            return false;
        }
        let plain = plain_path(name);
        // Template arguments count only if the pattern has some. Otherwise `*alloc*` would match
        // every function that takes an allocator.
        if self.text.contains(['<', '('])
            && (wildcard(&self.text, name)
                || self.matches_end_of(name)
                || self.matches_end_of(&plain))
        {
            return true;
        }
        self.matches_end_of(&without_arguments(&plain))
            || brief_path(name).is_some_and(|path| self.matches_end_of(&path))
    }

    /// Whether the pattern matches the last components of `path`. A pattern without `::` is compared
    /// with the last component alone, or `parse*` would match all of a module named `parser`.
    fn matches_end_of(&self, path: &str) -> bool {
        let is_qualified = self.text.contains("::");
        let endings = path.match_indices("::").map(|(at, _)| &path[at + 2..]);
        endings
            .chain([path])
            .any(|ending| ending.contains("::") == is_qualified && wildcard(&self.text, ending))
    }
}

/// Splits `NAME@DECLARATION` or `NAME (DECLARATION)`. The second part is empty if `text` has neither form.
fn split_declaration(text: &str) -> (&str, &str) {
    if let Some(start) = start_of_parameters(text)
        && let Some(name) = text[..start].strip_suffix(' ')
        && let Some(declaration) = text[start + 1..].strip_suffix(')')
    {
        return (name, declaration);
    }
    text.split_once('@').unwrap_or((text, ""))
}

/// Returns the offset of the parameter list that `text` ends with. Parentheses that more of a path
/// follows, as in `(anonymous namespace)::f`, are not one.
fn start_of_parameters(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    for (at, character) in text.char_indices().rev() {
        match character {
            ':' | '.' if depth == 0 => return None,
            ')' => depth += 1,
            '(' if depth == 1 => return Some(at),
            '(' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// Returns the public name of a glibc function such as `__libc_malloc` or `___pthread_mutex_lock`.
fn public_name(name: &str) -> Option<&str> {
    let rest = name.strip_prefix("__")?;
    Some(rest.trim_start_matches('_').trim_start_matches("libc_"))
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("Script (app.js:1)", "Script (app.js:1)", true),
            ("*@plt", "memcpy@plt", true),
            ("u8::fmt", "<u8 as core::fmt::Debug>::fmt", true),
            ("parse*", "parser::next", false),
            ("operator()", "Less::operator()", true),
            ("operator->", "Handle::operator->", true),
        ] {
            assert_eq!(
                names_function(pattern, &Function::named(name)),
                expected,
                "{pattern} {name}"
            );
        }
    }

    #[test]
    fn a_label_picks_one_overload() {
        let lists = [
            "()",
            "(char*)",
            "(char**)",
            "(char*) const",
            "(void (*)(int))",
            "(std::__cxx11::list<std::pair<int, int> > const&, app::Mode)",
        ];
        for name in ["geo::Grid<int>::show", "Less::operator()"] {
            let overloads = lists.map(|parameters| Function {
                parameters: Some(parameters.to_owned()),
                ..Function::named(name)
            });
            for wanted in &overloads {
                for label in [wanted.label(), wanted.brief_label()] {
                    let found = overloads
                        .iter()
                        .filter(|other| names_function(&label, other));
                    assert_eq!(Vec::from_iter(found), [wanted], "{label}");
                }
                assert!(names_function(name, wanted));
            }
        }
    }

    #[test]
    fn a_file_and_a_line_pick_one_namesake() {
        let run = Function {
            file: Some("/app/src/a.c".into()),
            start_line: 3,
            ..Function::named("run")
        };
        for (pattern, fit) in [
            ("run", Some(Fit::Whole)),
            ("run@/app/src/a.c:3", Some(Fit::Whole)),
            ("run@a.c", Some(Fit::Loose)),
            ("*@src/*:*", Some(Fit::Loose)),
            ("run (a.c)", Some(Fit::Loose)),
            ("run (/app/src/a.c:3)", Some(Fit::Whole)),
            ("run (a.c:4)", None),
            ("run@b.c", None),
            ("run@a.c:4", None),
            ("run@rc/a.c", None),
        ] {
            assert_eq!(Pattern::new(pattern).fit(&run), fit, "{pattern}");
        }
        assert!(run.is_timed_as("run") && run.is_timed_as("run@src/a.c:3"));
        assert!(!run.is_timed_as("run@b.c:3") && !run.is_timed_as("runner"));
    }
}
