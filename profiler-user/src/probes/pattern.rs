//! `FUNCTION[@FILE[:LINE]]` with wildcards, and SystemTap's whole spelling of it.

use super::catalog::Function;
use lineheat_model::profile::{path, wildcard};
use std::{convert::Infallible, fmt, str::FromStr};

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub name: String,
    file: Option<String>,
    line: Option<u32>,
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The file's pattern matches only the end of its path.
    Loose,
    Whole,
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let (name, place) = text.split_once('@').unwrap_or((text, ""));
        let numbered = place.rsplit_once(':').and_then(|(file, line)| match line {
            "*" => Some((file, None)),
            _ => Some((file, Some(line.parse().ok()?))),
        });
        let (file, line) = numbered.unwrap_or((place, None));
        let file = (!file.is_empty()).then(|| path::normalize(file.as_bytes()).to_string());
        Ok(Self {
            name: name.to_owned(),
            file,
            line,
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)?;
        self.file
            .iter()
            .try_for_each(|file| write!(formatter, "@{file}"))?;
        self.line
            .iter()
            .try_for_each(|line| write!(formatter, ":{line}"))
    }
}

impl Pattern {
    pub fn matches_name(&self, function: &Function) -> bool {
        let path = &*function.path;
        let endings = path.match_indices("::").map(|(at, _)| &path[at + 2..]);
        // Without this, `parse*` would match all of a module named `parser`.
        let endings = endings
            .chain([path])
            .filter(|ending| ending.contains("::") == self.name.contains("::"));
        endings
            .chain([&*function.name])
            .any(|name| wildcard(&self.name, name))
            || *function.qualified == *self.name
    }

    pub fn fit(&self, function: &Function) -> Option<Fit> {
        if self.line.is_some_and(|line| line != function.line) || !self.matches_name(function) {
            return None;
        }
        let Some(file) = &self.file else {
            return Some(Fit::Whole);
        };
        let source = function.source.as_ref()?;
        match wildcard(file, &source.shown) || wildcard(file, &source.path) {
            true => Some(Fit::Whole),
            false => wildcard(&format!("*/{file}"), &source.path).then_some(Fit::Loose),
        }
    }
}

/// What `lineheat probes` is asked for.
#[derive(Debug, PartialEq)]
pub struct Query {
    pub binary: Option<String>,
    pub pattern: Pattern,
    /// A wildcard over `call`, `callee`, `inline`, `return` and `statement`.
    pub kinds: String,
    /// Which functions that are called get a `callee` point.
    pub callees: Pattern,
    pub statements: bool,
    /// The only line that gets a `statement` point.
    pub statement_line: Option<u32>,
}

impl Query {
    pub fn is_spelt_out(text: &str) -> bool {
        text.starts_with("process(") || text.starts_with("process.")
    }

    /// Reads a pattern, or `process("BINARY").function("PATTERN").KIND`.
    pub fn parse(text: &str) -> Option<Self> {
        let pattern = |text: &str| text.parse::<Pattern>().ok();
        let mut query = Self {
            binary: None,
            pattern: pattern(text)?,
            kinds: "*".to_owned(),
            callees: pattern("*")?,
            statements: false,
            statement_line: None,
        };
        if !Self::is_spelt_out(text) {
            return Some(query);
        }
        let mut rest = text.trim_end();
        query.binary = part(&mut rest)?.1.map(str::to_owned);
        let (kind, argument) = part(&mut rest)?;
        query.pattern = pattern(argument?)?;
        match kind {
            "function" if rest.is_empty() => {}
            "function" => {
                let (kind, callees) = part(&mut rest)?;
                query.kinds = if kind == "callees" { "callee" } else { kind }.to_owned();
                query.callees = pattern(callees.unwrap_or("*"))?;
            }
            "statement" => {
                query.kinds = kind.to_owned();
                query.statements = true;
                query.statement_line = query.pattern.line.take();
            }
            _ => return None,
        }
        rest.is_empty().then_some(query)
    }
}

/// Takes `word` or `word("argument")`, and the dot after it, off the front.
fn part<'a>(rest: &mut &'a str) -> Option<(&'a str, Option<&'a str>)> {
    let (word, after) = rest.split_at(rest.find(['(', '.']).unwrap_or(rest.len()));
    let (argument, after) = match after.strip_prefix("(\"") {
        Some(quoted) => quoted
            .split_once("\")")
            .map(|(argument, after)| (Some(argument), after))?,
        None => (None, after),
    };
    *rest = if after.is_empty() {
        after
    } else {
        after.strip_prefix('.')?
    };
    Some((word, argument))
}

/// A qualified name without generic arguments, in which `<Type as Trait>` is just `Type`.
pub fn plain_path(name: &str) -> String {
    let (name, operator) = name.split_at(
        name.find("::operator")
            .or(name.starts_with("operator").then_some(0))
            .unwrap_or(name.len()),
    );
    let mut plain = String::new();
    let mut depth = 0;
    let mut previous = ' ';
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_cover_the_whole_text() {
        for (pattern, text) in [
            ("*", ""),
            ("a*c", "abcbc"),
            ("?é*", "aéb"),
            ("src/*.rs", "src/a/b.rs"),
        ] {
            assert!(wildcard(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [
            ("", "a"),
            ("a*c", "abcb"),
            ("?", ""),
            ("src/*", "/my/src/a"),
        ] {
            assert!(!wildcard(pattern, text), "{pattern} {text}");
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

    #[test]
    fn systemtaps_spelling_is_read_or_refused() {
        let query =
            Query::parse(r#"process("./a.out").function("f@src/a.c:3").callee("g*")"#).unwrap();
        assert_eq!(
            (query.binary.as_deref(), &*query.kinds, &*query.callees.name),
            (Some("./a.out"), "callee", "g*")
        );
        assert_eq!(query.pattern.to_string(), "f@src/a.c:3");
        for text in [
            r#"process("a""#,
            r#"process("a")"#,
            r#"process("a").mark("x")"#,
            r#"process.function("f").a.b"#,
        ] {
            assert_eq!(Query::parse(text), None, "{text}");
        }
    }
}
