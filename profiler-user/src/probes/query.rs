//! The request of `lineheat probes`: a function [`Pattern`], alone or within SystemTap's spelling
//! of a probe point.

use super::Pattern;

/// The probe points that `lineheat probes` is asked to list.
#[derive(Debug, PartialEq)]
pub struct Query {
    pub binary: Option<String>,
    pub pattern: Pattern,
    /// A wildcard over `call`, `callee`, `inline`, `return` and `statement`.
    pub kinds: String,
    /// The called functions that get a `callee` point.
    pub callees: Pattern,
    /// Whether `statement` points are listed at all.
    pub statements: bool,
    /// The only line that gets a `statement` point.
    pub statement_line: Option<u32>,
}

impl Query {
    /// Whether `text` is in SystemTap's spelling, and not a bare pattern.
    pub fn is_spelt_out(text: &str) -> bool {
        text.starts_with("process(") || text.starts_with("process.")
    }

    /// Reads a pattern, or `process("BINARY").function("PATTERN").KIND`. Returns `None` if the
    /// second form is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let mut query = Self {
            binary: None,
            pattern: Pattern::new(text),
            kinds: "*".to_owned(),
            callees: Pattern::new("*"),
            statements: false,
            statement_line: None,
        };
        if !Self::is_spelt_out(text) {
            return Some(query);
        }
        let mut rest = text.trim_end();
        query.binary = take_component(&mut rest)?.argument.map(str::to_owned);
        let probe = take_component(&mut rest)?;
        query.pattern = Pattern::new(probe.argument?);
        match probe.word {
            "function" if rest.is_empty() => {}
            "function" => {
                let suffix = take_component(&mut rest)?;
                let kind = suffix.word;
                query.kinds = if kind == "callees" { "callee" } else { kind }.to_owned();
                query.callees = Pattern::new(suffix.argument.unwrap_or("*"));
            }
            "statement" => {
                query.kinds = "statement".to_owned();
                query.statements = true;
                query.statement_line = query.pattern.take_line();
            }
            _ => return None,
        }
        rest.is_empty().then_some(query)
    }
}

/// One dot-separated piece of a probe point: `word` or `word("argument")`.
struct Component<'a> {
    word: &'a str,
    argument: Option<&'a str>,
}

/// Takes a component, and the dot after it, off the front of `rest`.
fn take_component<'a>(rest: &mut &'a str) -> Option<Component<'a>> {
    let word_end = rest.find(['(', '.']).unwrap_or(rest.len());
    let (word, mut after) = rest.split_at(word_end);
    let mut argument = None;
    if let Some(quoted) = after.strip_prefix("(\"") {
        let (inside, after_quote) = quoted.split_once("\")")?;
        argument = Some(inside);
        after = after_quote;
    }
    *rest = if after.is_empty() {
        after
    } else {
        after.strip_prefix('.')?
    };
    Some(Component { word, argument })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemtaps_spelling_is_read_or_refused() {
        let query =
            Query::parse(r#"process("./a.out").function("f@src/a.c:3").callee("g*")"#).unwrap();
        assert_eq!(
            (query.binary.as_deref(), &*query.kinds, query.callees.name()),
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
