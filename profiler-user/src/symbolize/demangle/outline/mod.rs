//! Reads the qualified name out of a C++ symbol that `cpp_demangle` cannot parse.
//!
//! Since clang 18 and gcc 14, the symbol of a template holds its concepts and requires-clauses, and
//! so does the symbol of each lambda in it and of each template that is given such a lambda. This
//! module follows the grammar of the Itanium C++ ABI, but only to find where each part ends. It
//! keeps the namespaces, classes and function names, and steps over all types and expressions. So
//! the result has no template arguments, and no back-reference has to be resolved.

mod skip;

/// Real symbols nest far less deeply, and the limit keeps a damaged one from overflowing the stack.
const MAX_DEPTH: usize = 200;

/// Returns a name such as `geo::Grid::fill::{lambda#1}::operator()`, or `None` if the symbol does
/// not follow the grammar.
pub fn qualified_name(symbol: &str) -> Option<String> {
    let mut parser = Parser {
        rest: symbol.strip_prefix("_Z")?,
        depth: 0,
    };
    let parts = parser.encoding()?;
    if !parser.rest.is_empty() && !parser.rest.starts_with('.') {
        return None;
    }
    let mut names: Vec<String> = Vec::new();
    for part in parts {
        let class = names.last().map(String::as_str);
        names.push(part.spell(class)?);
    }
    Some(names.join("::"))
}

/// One component of a qualified name.
enum Part<'a> {
    Identifier(&'a str),
    /// The mangled name of an operator, such as `pl`.
    Operator(&'a str),
    Constructor,
    Destructor,
    /// A lambda, with its number in its scope.
    Lambda(usize),
    UnnamedType(usize),
    /// A back-reference or a type, which this module cannot spell.
    Unknown,
}

impl Part<'_> {
    /// `class` is the component before this one.
    fn spell(&self, class: Option<&str>) -> Option<String> {
        Some(match *self {
            Self::Identifier(name) if name.starts_with("_GLOBAL__N") => {
                "(anonymous namespace)".to_owned()
            }
            Self::Identifier(name) => name.to_owned(),
            Self::Operator("cvT_") => "operator T".to_owned(),
            Self::Operator(code) => super::name_with_arguments(&format!("_Z{code}v"))?,
            Self::Constructor => class?.to_owned(),
            Self::Destructor => format!("~{}", class?),
            Self::Lambda(number) => format!("{{lambda#{number}}}"),
            Self::UnnamedType(number) => format!("{{unnamed type#{number}}}"),
            Self::Unknown => return None,
        })
    }
}

/// Each method consumes the production of the grammar that it is named after, or returns `None`.
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Consumes `prefix` if it comes next.
    fn eat(&mut self, prefix: &str) -> bool {
        let after = self.rest.strip_prefix(prefix);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn eat_any(&mut self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.eat(prefix))
    }

    fn expect(&mut self, prefix: &str) -> Option<()> {
        self.eat(prefix).then_some(())
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    fn take_while(&mut self, is_taken: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start_matches(is_taken);
        let taken = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        taken
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|character| character.is_ascii_digit())
    }

    fn is_at_digit(&self) -> bool {
        self.rest
            .starts_with(|character: char| character.is_ascii_digit())
    }

    /// Parses one level deeper. Every cycle in the grammar passes through here.
    fn nested<T>(&mut self, parse: fn(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// A name, which for a function is followed by its types and its requires-clause.
    fn encoding(&mut self) -> Option<Vec<Part<'a>>> {
        // A thunk starts with one or two offsets, and is named after the function that it leads to.
        let offsets = if self.eat("Th") {
            1
        } else {
            2 * usize::from(self.eat("Tv"))
        };
        for _ in 0..offsets {
            self.eat("n");
            self.digits();
            self.expect("_")?;
        }
        let parts = self.name()?;
        while !self.rest.is_empty() && !self.rest.starts_with(['E', 'Q', '.']) {
            self.skip_type()?;
        }
        self.skip_requires_clause()?;
        Some(parts)
    }

    fn name(&mut self) -> Option<Vec<Part<'a>>> {
        self.nested(|parser| {
            if parser.eat("N") {
                parser.nested_name()
            } else if parser.eat("Z") {
                parser.local_name()
            } else {
                parser.unscoped_name()
            }
        })
    }

    fn unscoped_name(&mut self) -> Option<Vec<Part<'a>>> {
        let mut parts = Vec::new();
        if self.eat("St") {
            parts.push(Part::Identifier("std"));
        }
        if self.eat("S") {
            self.substitution(&mut parts)?;
        } else {
            parts.push(self.unqualified_name()?);
        }
        self.skip_any_template_arguments()?;
        Some(parts)
    }

    fn nested_name(&mut self) -> Option<Vec<Part<'a>>> {
        // These letters qualify `this`.
        self.take_while(|character| "HrVKRO".contains(character));
        let mut parts = Vec::new();
        while !self.eat("E") {
            if self.rest.starts_with('I') {
                self.skip_any_template_arguments()?;
            } else if self.eat("S") {
                self.substitution(&mut parts)?;
            } else if ["T", "Dt", "DT"]
                .iter()
                .any(|start| self.rest.starts_with(start))
            {
                self.skip_type()?;
                parts.push(Part::Unknown);
            } else {
                parts.push(self.unqualified_name()?);
            }
            // This letter follows a variable whose initialiser holds a lambda.
            self.eat("M");
        }
        Some(parts)
    }

    /// The function that encloses an entity, and then the entity.
    fn local_name(&mut self) -> Option<Vec<Part<'a>>> {
        let mut parts = self.encoding()?;
        self.expect("E")?;
        let is_string_literal = self.eat("s");
        if !is_string_literal {
            let is_in_default_argument =
                matches!(self.rest.as_bytes(), [b'd', b'0'..=b'9' | b'_', ..]);
            if is_in_default_argument {
                self.take(1)?;
                self.ordinal()?;
            }
            parts.extend(self.name()?);
        }
        self.skip_discriminator();
        Some(parts)
    }

    /// A discriminator tells apart the entities of one name in a function.
    fn skip_discriminator(&mut self) {
        match self.rest.as_bytes() {
            [b'_', b'0'..=b'9', ..] => self.rest = &self.rest[2..],
            [b'_', b'_', b'0'..=b'9', ..] => {
                self.eat("__");
                self.digits();
                self.eat("_");
            }
            _ => {}
        }
    }

    /// An abbreviation or a back-reference, after its `S`.
    fn substitution(&mut self, parts: &mut Vec<Part<'a>>) -> Option<()> {
        let class = match self.rest.as_bytes().first()? {
            b't' => None,
            b'a' => Some("allocator"),
            b'b' | b's' => Some("basic_string"),
            b'i' => Some("basic_istream"),
            b'o' => Some("basic_ostream"),
            b'd' => Some("basic_iostream"),
            _ => {
                self.take_while(|digit| digit.is_ascii_digit() || digit.is_ascii_uppercase());
                parts.push(Part::Unknown);
                return self.expect("_");
            }
        };
        self.take(1)?;
        parts.push(Part::Identifier("std"));
        parts.extend(class.map(Part::Identifier));
        self.skip_abi_tags()
    }

    fn unqualified_name(&mut self) -> Option<Part<'a>> {
        // The name of a C++20 module comes first, and then the marks of friends and of internal linkage.
        while self.eat_any(&["WP", "W"]) {
            self.source_name()?;
        }
        self.eat("F");
        self.eat("L");
        let part = if self.is_at_digit() {
            Part::Identifier(self.source_name()?)
        } else if self.eat("Ut") {
            Part::UnnamedType(self.ordinal()?)
        } else if self.eat("Ul") {
            self.skip_lambda_signature()?;
            Part::Lambda(self.ordinal()?)
        } else if self.eat("CI") {
            // An inherited constructor names its base class.
            self.take(1)?;
            self.skip_type()?;
            Part::Constructor
        } else if self.eat("C") {
            self.take(1)?;
            Part::Constructor
        } else if self.eat("D") {
            self.take(1)?;
            Part::Destructor
        } else {
            Part::Operator(self.operator_name()?)
        };
        self.skip_abi_tags()?;
        Some(part)
    }

    fn operator_name(&mut self) -> Option<&'a str> {
        let start = self.rest;
        match self.take(2)? {
            // Template arguments after this parameter are the operator's own.
            "cv" if self.eat("T_") => {}
            "cv" => self.skip_type()?,
            "li" => {
                self.source_name()?;
            }
            code if code.starts_with(|letter: char| letter.is_ascii_lowercase()) => {}
            _ => return None,
        }
        Some(&start[..start.len() - self.rest.len()])
    }

    /// An identifier after its length.
    fn source_name(&mut self) -> Option<&'a str> {
        let length = self.digits().parse().ok()?;
        self.take(length)
    }

    /// `_` is the first of its kind, `0_` the second, and so on.
    fn ordinal(&mut self) -> Option<usize> {
        let ordinal = match self.digits() {
            "" => 1,
            digits => digits.parse::<usize>().ok()?.checked_add(2)?,
        };
        self.expect("_")?;
        Some(ordinal)
    }

    fn skip_abi_tags(&mut self) -> Option<()> {
        while self.eat("B") {
            self.source_name()?;
        }
        Some(())
    }
}
