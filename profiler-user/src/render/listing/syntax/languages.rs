//! The comments, strings and reserved words of each language that is coloured.

use super::scanner::TokenKind;

/// The rules of one language. Each list of words is separated by spaces.
pub struct Language {
    /// File extensions, which match in either case.
    extensions: &'static str,
    /// The marker of a comment that runs to the end of its line.
    pub line_comment: Option<&'static str>,
    /// Characters that make a whole line a comment when they start it.
    pub first_column_comments: &'static [char],
    /// Block comments and strings. The first whose opening delimiter matches is used.
    pub spans: &'static [Delimiters],
    pub raw_strings: Option<RawStrings>,
    /// Whether apostrophes enclose a single character, and otherwise mean something else.
    pub has_character_literals: bool,
    pub has_preprocessor: bool,
    /// Whether a name before `(` on an unindented line is a definition, and not a call.
    pub has_unindented_headings: bool,
    ignores_case: bool,
    pub keywords: &'static str,
    /// Built-in types, and modifiers such as `static`.
    pub types: &'static str,
    /// Words such as `fn`, which the name of a definition follows.
    pub definers: &'static str,
    pub constants: &'static str,
}

/// How one kind of block comment or string starts and ends.
#[derive(Clone, Copy)]
pub struct Delimiters {
    pub kind: TokenKind,
    pub open: &'static str,
    pub close: &'static str,
    /// Whether a backslash hides the character after it.
    pub has_escapes: bool,
    pub is_multiline: bool,
    pub nests: bool,
}

/// The forms of string that choose their own closing delimiter.
#[derive(Clone, Copy)]
pub enum RawStrings {
    Rust,
    Cpp,
}

impl Language {
    pub fn for_extension(extension: &str) -> Option<&'static Self> {
        ALL.iter().find(|language| {
            let mut known = language.extensions.split(' ');
            known.any(|known| known.eq_ignore_ascii_case(extension))
        })
    }

    /// Whether `word` is in `list`, which is one of this language's lists of words.
    pub fn lists(&self, list: &str, word: &str) -> bool {
        let mut words = list.split(' ');
        if self.ignores_case {
            words.any(|listed| listed.eq_ignore_ascii_case(word))
        } else {
            words.any(|listed| listed == word)
        }
    }
}

impl Delimiters {
    /// A string that has no escapes, and may span lines.
    pub const fn raw_string(open: &'static str, close: &'static str) -> Self {
        Self {
            kind: TokenKind::String,
            open,
            close,
            has_escapes: false,
            is_multiline: true,
            nests: false,
        }
    }

    const fn multiline_string(quote: &'static str) -> Self {
        Self {
            has_escapes: true,
            ..Self::raw_string(quote, quote)
        }
    }

    const fn string(quote: &'static str) -> Self {
        Self {
            is_multiline: false,
            ..Self::multiline_string(quote)
        }
    }

    const fn string_without_escapes(quote: &'static str) -> Self {
        Self {
            has_escapes: false,
            ..Self::string(quote)
        }
    }

    const fn comment(open: &'static str, close: &'static str) -> Self {
        Self {
            kind: TokenKind::Comment,
            ..Self::raw_string(open, close)
        }
    }

    const fn nested_comment(open: &'static str, close: &'static str) -> Self {
        Self {
            nests: true,
            ..Self::comment(open, close)
        }
    }
}

pub static ALL: &[Language] = &[
    C,
    CPP,
    RUST,
    GO,
    PYTHON,
    FORTRAN,
    FIXED_FORM_FORTRAN,
    D,
    HASKELL,
    JAVA,
    JAVASCRIPT,
    OCAML,
    PASCAL,
    RUBY,
];

const C_COMMENT: Delimiters = Delimiters::comment("/*", "*/");

/// The rules that a language has unless it gives its own.
const DEFAULTS: Language = Language {
    extensions: "",
    line_comment: Some("//"),
    first_column_comments: &[],
    spans: &[C_COMMENT, Delimiters::string("\"")],
    raw_strings: None,
    has_character_literals: true,
    has_preprocessor: false,
    has_unindented_headings: false,
    ignores_case: false,
    keywords: "",
    types: "",
    definers: "",
    constants: "true false null",
};

const C: Language = Language {
    extensions: "c m",
    has_preprocessor: true,
    has_unindented_headings: true,
    keywords: "alignof asm break case continue default do else for goto if return sizeof switch \
        typeof while __asm__ __attribute__",
    // `struct` is no definer here, because C repeats the word at each use of the type.
    types: "auto bool char const double enum extern float inline int long register restrict short \
        signed static struct typedef union unsigned void volatile _Atomic _Bool _Thread_local \
        size_t ssize_t ptrdiff_t intptr_t uintptr_t int8_t int16_t int32_t int64_t uint8_t \
        uint16_t uint32_t uint64_t",
    constants: "true false NULL nullptr",
    ..DEFAULTS
};

const CPP: Language = Language {
    extensions: "c++ cc cp cpp cppm cu cuh cxx h h++ hh hip hpp hxx inl ipp ixx mm tcc tpp txx",
    raw_strings: Some(RawStrings::Cpp),
    keywords: "alignof and asm break case catch co_await co_return co_yield const_cast continue \
        decltype default delete do dynamic_cast else for goto if new not operator or \
        reinterpret_cast requires return sizeof static_assert static_cast switch this throw try \
        typeid using while __asm__ __attribute__",
    types: "auto bool char const consteval constexpr constinit double explicit extern final float \
        friend inline int long mutable noexcept override private protected public short signed \
        static template thread_local typedef typename unsigned virtual void volatile wchar_t \
        size_t ssize_t ptrdiff_t intptr_t uintptr_t int8_t int16_t int32_t int64_t uint8_t \
        uint16_t uint32_t uint64_t",
    definers: "class concept enum namespace struct union",
    ..C
};

const RUST: Language = Language {
    extensions: "rs",
    spans: &[
        Delimiters::nested_comment("/*", "*/"),
        Delimiters::multiline_string("\""),
    ],
    raw_strings: Some(RawStrings::Rust),
    keywords: "as async await break continue crate else extern for if in loop match move return \
        self super unsafe use where while",
    types: "const dyn impl let mut pub ref static Self bool char str f32 f64 i8 i16 i32 i64 i128 \
        isize u8 u16 u32 u64 u128 usize Box Option Result String Vec Some None Ok Err",
    definers: "enum fn mod struct trait type",
    constants: "true false",
    ..DEFAULTS
};

const GO: Language = Language {
    extensions: "go",
    spans: &[
        C_COMMENT,
        Delimiters::string("\""),
        Delimiters::raw_string("`", "`"),
    ],
    has_unindented_headings: true,
    keywords: "break case continue default defer else fallthrough for go goto if import package \
        range return select switch",
    types: "chan const interface map struct var any bool byte complex64 complex128 error float32 \
        float64 int int8 int16 int32 int64 rune string uint uint8 uint16 uint32 uint64 uintptr",
    definers: "func type",
    constants: "true false nil iota",
    ..DEFAULTS
};

const PYTHON: Language = Language {
    extensions: "py pyi pyw pyx pxd pxi",
    line_comment: Some("#"),
    spans: &[
        Delimiters::multiline_string("\"\"\""),
        Delimiters::multiline_string("'''"),
        Delimiters::string("\""),
        Delimiters::string("'"),
    ],
    has_character_literals: false,
    keywords: "and as assert async await break continue del elif else except finally for from \
        global if import in is lambda nonlocal not or pass raise return try while with yield",
    types: "bool bytes dict float int list object set str tuple",
    definers: "class def",
    constants: "True False None",
    ..DEFAULTS
};

const FORTRAN: Language = Language {
    extensions: "f90 f95 f03 f08",
    line_comment: Some("!"),
    spans: &[
        Delimiters::string_without_escapes("\""),
        Delimiters::string_without_escapes("'"),
    ],
    has_character_literals: false,
    has_preprocessor: true,
    ignores_case: true,
    keywords: "allocate and associate block call case close concurrent contains continue cycle \
        deallocate do else elseif end enddo endif exit forall format go goto if implicit none not \
        only open or print read return select stop then use where while write",
    types: "allocatable character class common complex dimension double elemental external \
        integer intent interface logical optional parameter pointer precision private public pure \
        real recursive save target type",
    definers: "function module program subroutine",
    constants: "true false",
    ..DEFAULTS
};

const FIXED_FORM_FORTRAN: Language = Language {
    extensions: "f for f77",
    first_column_comments: &['c', 'C', '*'],
    ..FORTRAN
};

const D: Language = Language {
    extensions: "d di",
    spans: &[
        C_COMMENT,
        Delimiters::nested_comment("/+", "+/"),
        Delimiters::multiline_string("\""),
        Delimiters::raw_string("`", "`"),
    ],
    has_unindented_headings: true,
    keywords: "assert break case cast catch continue default do else finally for foreach goto if \
        import in is mixin module new return scope switch this throw try version while with",
    types: "alias auto bool byte char const double float immutable int long nothrow override \
        private public pure real ref shared short size_t static string ubyte uint ulong \
        ushort void",
    definers: "class enum interface struct template union",
    ..DEFAULTS
};

const HASKELL: Language = Language {
    extensions: "hs",
    line_comment: Some("--"),
    spans: &[
        Delimiters::nested_comment("{-", "-}"),
        Delimiters::string("\""),
    ],
    keywords: "case deriving do else if import in instance let module of qualified then where",
    types: "Bool Char Double Either Float IO Int Integer Maybe String Word",
    definers: "class data newtype type",
    constants: "True False Nothing",
    ..DEFAULTS
};

const JAVA: Language = Language {
    extensions: "java",
    spans: &[
        C_COMMENT,
        Delimiters::multiline_string("\"\"\""),
        Delimiters::string("\""),
    ],
    keywords: "assert break case catch continue default do else extends finally for if implements \
        import instanceof new package return super switch this throw throws try while",
    types: "abstract boolean byte char double final float int long native private protected \
        public short static synchronized var void volatile",
    definers: "class enum interface",
    ..DEFAULTS
};

const JAVASCRIPT: Language = Language {
    extensions: "js cjs mjs jsx ts tsx",
    spans: &[
        C_COMMENT,
        Delimiters::string("\""),
        Delimiters::string("'"),
        Delimiters::multiline_string("`"),
    ],
    has_character_literals: false,
    keywords: "async await break case catch continue default delete do else export extends \
        finally for from if import in instanceof new of return super switch this throw try typeof \
        while yield",
    types: "const let static var",
    definers: "class function",
    constants: "true false null undefined NaN Infinity",
    ..DEFAULTS
};

const OCAML: Language = Language {
    extensions: "ml mli",
    line_comment: None,
    spans: &[
        Delimiters::nested_comment("(*", "*)"),
        Delimiters::multiline_string("\""),
    ],
    keywords: "and as begin do done downto else end for fun function if in match of open sig \
        struct then to try when while with",
    types: "array bool char float int list mutable option string unit",
    definers: "exception let module rec type val",
    constants: "true false",
    ..DEFAULTS
};

const PASCAL: Language = Language {
    extensions: "pas pp dpr",
    spans: &[
        Delimiters::comment("{", "}"),
        Delimiters::comment("(*", "*)"),
        Delimiters::string_without_escapes("'"),
    ],
    has_character_literals: false,
    ignores_case: true,
    keywords: "and begin case div do downto else end except finally for if implementation in \
        interface mod not of or repeat then to try until uses while with",
    types: "array boolean byte char class const double int64 integer real record string type var",
    definers: "constructor destructor function procedure program unit",
    constants: "true false nil",
    ..DEFAULTS
};

const RUBY: Language = Language {
    extensions: "rb",
    line_comment: Some("#"),
    spans: &[Delimiters::string("\""), Delimiters::string("'")],
    has_character_literals: false,
    keywords: "and begin break case do else elsif end ensure for if in next not or raise require \
        rescue return self super then unless until when while yield",
    definers: "class def module",
    constants: "true false nil",
    ..DEFAULTS
};
