//! Steps over the template arguments, types and expressions in a mangled name.
//!
//! The codes are those of the Itanium C++ ABI, section 5.1, with its additions for C++20.

use super::Parser;

/// The operators that take one expression.
const UNARY_OPERATORS: [&str; 20] = [
    "ps", "ng", "ad", "de", "co", "nt", "aw", "pp_", "mm_", "pp", "mm", "dl", "da", "sz", "az",
    "te", "nx", "sp", "sZ", "tw",
];
/// The operators that take two expressions. `dx` is a designated initialiser of an array.
const BINARY_OPERATORS: [&str; 37] = [
    "pl", "mi", "ml", "dv", "rm", "an", "or", "eo", "aS", "pL", "mI", "mL", "dV", "rM", "aN", "oR",
    "eO", "ls", "rs", "lS", "rS", "eq", "ne", "lt", "gt", "le", "ge", "ss", "aa", "oo", "cm", "pm",
    "ix", "dt", "pt", "ds", "dx",
];
const TERNARY_OPERATORS: [&str; 2] = ["qu", "dX"];
/// The operators that take a type, such as `sizeof`.
const TYPE_OPERATORS: [&str; 3] = ["st", "at", "ti"];
const CASTS: [&str; 4] = ["dc", "sc", "cc", "rc"];
/// The qualifiers, pointers, references, packs and exception specifications that come before a type.
const TYPE_PREFIXES: [&str; 11] = ["r", "V", "K", "P", "R", "O", "C", "G", "Dp", "Do", "Dx"];
const PARAMETER_DECLARATIONS: [&str; 5] = ["Ty", "Tk", "Tn", "Tt", "Tp"];

impl Parser<'_> {
    /// Skips items up to `end`, and that too.
    fn skip_until(&mut self, end: &str, skip_item: fn(&mut Self) -> Option<()>) -> Option<()> {
        while !self.eat(end) {
            skip_item(self)?;
        }
        Some(())
    }

    fn skip_name(&mut self) -> Option<()> {
        self.name().map(drop)
    }

    pub(super) fn skip_requires_clause(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.skip_expression()?;
        }
        Some(())
    }

    pub(super) fn skip_any_template_arguments(&mut self) -> Option<()> {
        if !self.eat("I") {
            return Some(());
        }
        self.skip_until("E", |parser| {
            parser.skip_template_argument()?;
            parser.skip_requires_clause()
        })
    }

    fn skip_template_argument(&mut self) -> Option<()> {
        self.nested(|parser| {
            parser.skip_parameter_declarations()?;
            if parser.eat("X") {
                parser.skip_expression()?;
                parser.expect("E")
            } else if parser.eat("J") {
                parser.skip_until("E", Self::skip_template_argument)
            } else if parser.eat("L") {
                parser.skip_literal()
            } else {
                parser.skip_type()
            }
        })
    }

    /// Skips the declarations of template parameters, which is where a concept constrains a type.
    fn skip_parameter_declarations(&mut self) -> Option<()> {
        while PARAMETER_DECLARATIONS
            .iter()
            .any(|code| self.rest.starts_with(code))
        {
            match self.take(2)? {
                "Tk" => self.skip_name()?,
                "Tn" => self.skip_type()?,
                "Tt" => {
                    self.nested(Self::skip_parameter_declarations)?;
                    self.skip_requires_clause()?;
                    self.expect("E")?;
                }
                _ => {}
            }
        }
        Some(())
    }

    pub(super) fn skip_lambda_signature(&mut self) -> Option<()> {
        self.skip_parameter_declarations()?;
        self.skip_requires_clause()?;
        self.skip_until("E", |parser| {
            parser.skip_type()?;
            parser.skip_requires_clause()
        })
    }

    /// Skips a reference to a template's parameter, after its `T`. One of an outer template has a level too.
    fn skip_template_parameter(&mut self) -> Option<()> {
        if self.eat("L") {
            self.ordinal()?;
        }
        self.ordinal().map(drop)
    }

    pub(super) fn skip_type(&mut self) -> Option<()> {
        self.nested(|parser| {
            while parser.eat_any(&TYPE_PREFIXES) {}
            parser.skip_unqualified_type()
        })
    }

    fn skip_unqualified_type(&mut self) -> Option<()> {
        let is_unnamed_type = self.rest.starts_with("Ul") || self.rest.starts_with("Ut");
        if is_unnamed_type || self.is_at_digit() || self.rest.starts_with(['N', 'Z', 'S', 'W']) {
            return self.skip_name();
        }
        match self.take(1)? {
            "u" => self.skip_simple_name(),
            "U" => {
                self.skip_simple_name()?;
                self.skip_type()
            }
            "F" => {
                self.eat("Y");
                while !self.eat_any(&["E", "RE", "OE"]) {
                    self.skip_type()?;
                }
                Some(())
            }
            "A" => {
                self.skip_size()?;
                self.skip_type()
            }
            "M" => {
                self.skip_type()?;
                self.skip_type()
            }
            "T" if self.eat_any(&["s", "u", "e"]) => self.skip_name(),
            "T" => {
                self.skip_template_parameter()?;
                self.skip_any_template_arguments()
            }
            "D" => self.skip_extended_type(),
            builtin => builtin
                .starts_with(|letter: char| letter.is_ascii_lowercase())
                .then_some(()),
        }
    }

    /// Skips a type whose code starts with `D`, after that letter.
    fn skip_extended_type(&mut self) -> Option<()> {
        match self.take(1)? {
            "t" | "T" => {
                self.skip_expression()?;
                self.expect("E")
            }
            // A concept constrains `auto`.
            "k" | "K" => self.skip_name(),
            "O" => {
                self.skip_expression()?;
                self.expect("E")?;
                self.skip_type()
            }
            "w" => {
                self.skip_until("E", Self::skip_type)?;
                self.skip_type()
            }
            "v" => {
                self.eat("_");
                self.skip_size()?;
                self.skip_type()
            }
            "B" | "U" => self.skip_size(),
            "F" => {
                self.digits();
                self.take(1).map(drop)
            }
            builtin => "defhisuacn".contains(builtin).then_some(()),
        }
    }

    /// Skips the size of an array or a vector, which is a number, an expression or nothing.
    fn skip_size(&mut self) -> Option<()> {
        if self.digits().is_empty() && !self.rest.starts_with('_') {
            self.skip_expression()?;
        }
        self.expect("_")
    }

    /// Skips a literal or the address of an entity, after its `L`.
    fn skip_literal(&mut self) -> Option<()> {
        if self.eat("_Z") {
            self.encoding()?;
        } else {
            self.skip_type()?;
            self.take_while(|character| character != 'E');
        }
        self.expect("E")
    }

    fn skip_expression(&mut self) -> Option<()> {
        self.nested(|parser| {
            // This code stands for a leading `::`.
            parser.eat("gs");
            if parser.eat("L") {
                parser.skip_literal()
            } else if parser.eat("T") {
                parser.skip_template_parameter()?;
                parser.skip_any_template_arguments()
            } else if parser.eat("sr") {
                parser.skip_qualifier()?;
                parser.skip_unresolved_name()
            } else if parser.is_at_digit()
                || parser.rest.starts_with("on")
                || parser.rest.starts_with("dn")
            {
                parser.skip_unresolved_name()
            } else if parser.eat("u") {
                parser.source_name()?;
                parser.skip_until("E", Self::skip_template_argument)
            } else {
                parser.skip_operation()
            }
        })
    }

    fn skip_expressions(&mut self, count: usize) -> Option<()> {
        for _ in 0..count {
            self.skip_expression()?;
        }
        Some(())
    }

    fn skip_operation(&mut self) -> Option<()> {
        if self.eat_any(&UNARY_OPERATORS) {
            self.skip_expression()
        } else if self.eat_any(&BINARY_OPERATORS) {
            self.skip_expressions(2)
        } else if self.eat_any(&TERNARY_OPERATORS) {
            self.skip_expressions(3)
        } else if self.eat_any(&TYPE_OPERATORS) {
            self.skip_type()
        } else if self.eat_any(&CASTS) {
            self.skip_type()?;
            self.skip_expression()
        } else {
            self.skip_irregular_operation()
        }
    }

    fn skip_irregular_operation(&mut self) -> Option<()> {
        match self.take(2)? {
            "tr" => Some(()),
            "fp" => self.skip_function_parameter(),
            "fL" if self.is_at_digit() => {
                self.digits();
                self.expect("p")?;
                self.skip_function_parameter()
            }
            // A fold has an operator and a pack, and perhaps a first value.
            "fl" | "fr" => {
                self.take(2)?;
                self.skip_expression()
            }
            "fL" | "fR" => {
                self.take(2)?;
                self.skip_expressions(2)
            }
            "cl" | "cp" | "il" => self.skip_until("E", Self::skip_expression),
            "tl" => {
                self.skip_type()?;
                self.skip_until("E", Self::skip_expression)
            }
            "di" => {
                self.source_name()?;
                self.skip_expression()
            }
            "cv" => {
                self.skip_type()?;
                if self.eat("_") {
                    self.skip_until("E", Self::skip_expression)
                } else {
                    self.skip_expression()
                }
            }
            "nw" | "na" => self.skip_new_expression(),
            "sP" => self.skip_until("E", Self::skip_template_argument),
            // A subobject and a converted pointer to a member end in offsets.
            "so" | "mc" => {
                self.skip_type()?;
                self.skip_expression()?;
                self.take_while(|character| character != 'E');
                self.expect("E")
            }
            "rq" => self.skip_until("E", Self::skip_requirement),
            "rQ" => {
                self.skip_until("_", Self::skip_type)?;
                self.skip_until("E", Self::skip_requirement)
            }
            _ => None,
        }
    }

    fn skip_function_parameter(&mut self) -> Option<()> {
        let is_this = self.eat("T");
        if !is_this {
            self.take_while(|qualifier| "rVK".contains(qualifier));
            self.ordinal()?;
        }
        Some(())
    }

    fn skip_new_expression(&mut self) -> Option<()> {
        self.skip_until("_", Self::skip_expression)?;
        self.skip_type()?;
        self.eat_any(&["pi", "il"]);
        self.skip_until("E", Self::skip_expression)
    }

    /// Skips one requirement in the braces of a requires-expression.
    fn skip_requirement(&mut self) -> Option<()> {
        match self.take(1)? {
            "X" => {
                self.skip_expression()?;
                // These letters stand for `noexcept`, and for a concept that the result must satisfy.
                self.eat("N");
                if self.eat("R") {
                    self.skip_name()?;
                }
                Some(())
            }
            "T" => self.skip_type(),
            "Q" => self.skip_expression(),
            _ => None,
        }
    }

    /// Skips what comes before the last `::` of a name in an expression.
    fn skip_qualifier(&mut self) -> Option<()> {
        if self.eat("N") {
            self.skip_type()?;
        } else if !self.is_at_digit() {
            self.skip_type()?;
            return self.skip_any_template_arguments();
        }
        self.skip_any_template_arguments()?;
        self.skip_until("E", Self::skip_simple_name)
    }

    fn skip_unresolved_name(&mut self) -> Option<()> {
        if self.eat("dn") {
            self.skip_type()
        } else if self.is_at_digit() {
            self.skip_simple_name()
        } else {
            self.eat("on");
            self.operator_name()?;
            self.skip_any_template_arguments()
        }
    }

    /// Skips an identifier with its template arguments.
    fn skip_simple_name(&mut self) -> Option<()> {
        self.source_name()?;
        self.skip_abi_tags()?;
        self.skip_any_template_arguments()
    }
}
