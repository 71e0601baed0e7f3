//! The outline of a source file: the loops around a line, and where a function ends.
//!
//! The outline is read from the text's indentation and keywords. The machine code would be a poor witness, because
//! inlining and unrolling move and remove loops, and because a saved profile keeps its sources but not its binaries.

#[cfg(test)]
mod tests;

use bstr::ByteSlice;
use lineheat_model::profile::{Frame, FunctionId, Origin, Profile, SourceFile, function::brief};

const TAB_WIDTH: usize = 8;
/// A search gives up this many lines from where it started, so that generated code cannot make it slow.
const MAX_LINES_SEARCHED: usize = 5000;
const LOOP_KEYWORDS: [&str; 4] = ["for", "while", "do", "loop"];

/// Whether the line of the frame `caller` calls `callee` from inside a loop. In doubt, the answer is no.
pub fn is_call_in_loop(profile: &Profile, caller: Frame, callee: FunctionId) -> bool {
    let Some((file, line)) = caller.source_line() else {
        return false;
    };
    let name = brief(&profile.functions[callee].name);
    let identifier = name.rsplit([':', '.']).next().unwrap_or_default();
    Outline::of(&profile.files[file]).calls_in_loop(line, profile.start_line(caller), identifier)
}

/// The lines of one source file. Line numbers count from 1.
pub struct Outline<'a> {
    lines: Vec<&'a [u8]>,
}

/// A line that holds code, and is therefore indented by how deeply it is nested.
#[derive(Clone, Copy)]
struct CodeLine<'a> {
    number: u32,
    indent: usize,
    /// The text without the space around it, and without a comment at its end.
    code: &'a [u8],
}

impl<'a> Outline<'a> {
    /// A file whose text is missing has an empty outline. So has a stale one, whose lines may have moved since the build.
    pub fn of(file: &'a SourceFile) -> Self {
        if file.origin == Origin::Stale {
            return Self::of_lines(Vec::new());
        }
        Self::of_lines(file.lines())
    }

    /// Returns the outline of a text that is split into lines already.
    pub fn of_lines(lines: Vec<&'a [u8]>) -> Self {
        Self { lines }
    }

    /// Returns a line's code. A blank line, a comment, a preprocessor directive and a label have none.
    pub fn code(&self, number: u32) -> Option<&'a [u8]> {
        Some(self.code_line(number)?.code)
    }

    fn code_line(&self, number: u32) -> Option<CodeLine<'a>> {
        let text = *self.lines.get((number as usize).checked_sub(1)?)?;
        let code = without_comment(text.trim_ascii());
        let is_directive = code.starts_with(b"#") && !code.starts_with(b"#[");
        let is_label = code.strip_suffix(b":").is_some_and(is_identifier);
        if code.is_empty() || is_directive || is_label {
            return None;
        }
        Some(CodeLine {
            number,
            indent: indent_of(text),
            code,
        })
    }

    /// Returns the first lines of the loops that a line is part of, innermost first. The search ends at
    /// `function_start`, which is 0 if it is not known.
    pub fn loops_around(&self, number: u32, function_start: u32) -> Vec<u32> {
        let Some(line) = self.code_line(number) else {
            return Vec::new();
        };
        let mut loops = Vec::new();
        if loop_header_in(line.code).is_some() {
            loops.push(number);
        }
        let headers = self.enclosing_lines(line, function_start);
        loops.extend(
            headers
                .filter(|header| opens_loop(header.code))
                .map(|header| header.number),
        );
        loops
    }

    /// Whether the call of `callee` on a line can run many times in one call of the line's function. `callee` is the
    /// last part of the function's name.
    pub fn calls_in_loop(&self, number: u32, function_start: u32, callee: &str) -> bool {
        match self.loops_around(number, function_start)[..] {
            [] => false,
            [only] if only == number => self
                .code(number)
                .and_then(loop_header_in)
                .is_some_and(|header| !header.runs_once(callee)),
            _ => true,
        }
    }

    /// Returns the lines that open the blocks around `line`, innermost first.
    fn enclosing_lines(
        &self,
        line: CodeLine<'a>,
        function_start: u32,
    ) -> impl Iterator<Item = CodeLine<'a>> {
        let first = if function_start <= line.number {
            function_start
        } else {
            0
        };
        let mut indent_limit = line.indent;
        let earlier = (first + 1..line.number).rev().take(MAX_LINES_SEARCHED);
        earlier
            .filter_map(|number| self.code_line(number))
            .filter(move |candidate| {
                let encloses = candidate.indent < indent_limit;
                if encloses {
                    // A brace on a line of its own stands level with its header, which must be found too.
                    indent_limit = candidate.indent + usize::from(continues_header(candidate.code));
                }
                encloses
            })
    }

    /// Returns the line that opens the outermost block around a line, or the line itself if it is in no block.
    pub fn outermost_header(&self, number: u32) -> Option<u32> {
        let line = self.code_line(number)?;
        Some(self.enclosing_lines(line, 0).last().unwrap_or(line).number)
    }

    /// Returns the line that closes the block around a line.
    pub fn block_end(&self, number: u32) -> Option<u32> {
        let indent = self.code_line(number)?.indent;
        let later = (number + 1..=self.lines.len() as u32).take(MAX_LINES_SEARCHED);
        Some(
            later
                .filter_map(|number| self.code_line(number))
                .find(|line| line.indent < indent)?
                .number,
        )
    }

    /// Returns the last line of the function that starts at line `start`.
    pub fn function_end(&self, start: u32) -> Option<u32> {
        let header = self.code_line(start)?;
        let open_braces = header.code.find_iter("{").count();
        if open_braces != 0 && open_braces == header.code.find_iter("}").count() {
            return Some(start);
        }
        let later = (start + 1..=self.lines.len() as u32).take(MAX_LINES_SEARCHED);
        let mut code_lines = later.filter_map(|number| self.code_line(number));
        let end =
            code_lines.find(|line| line.indent <= header.indent && line.code.starts_with(b"}"))?;
        Some(end.number)
    }
}

/// The text from a loop's keyword to the end of the line.
struct LoopHeader<'a> {
    keyword: &'a [u8],
    /// The text before the keyword.
    before: &'a [u8],
    /// The text after the keyword.
    after: &'a [u8],
}

impl LoopHeader<'_> {
    /// Whether `callee` is called only where the loop is set up, as `load` is in `for x in load() {`.
    fn runs_once(&self, callee: &str) -> bool {
        let (setup, repeated) = self.after.split_at(self.setup_length());
        let names_callee = |text: &[u8]| words(text).any(|(_, word)| word == callee.as_bytes());
        // The callee may have another name in the source. It is then in doubt, unless the setup calls nothing, or it
        // is the `next` that Rust's `for` calls by itself.
        let setup_may_call = setup
            .trim_ascii_start()
            .get(1..)
            .is_some_and(|rest| rest.contains(&b'('));
        if names_callee(repeated) {
            false
        } else {
            names_callee(setup) || names_callee(self.before) || (setup_may_call && callee != "next")
        }
    }

    /// Returns the length of the part of the header that runs once, before the first iteration.
    fn setup_length(&self) -> usize {
        if [&b"while"[..], b"do", b"loop"].contains(&self.keyword) {
            return 0;
        }
        let has_parentheses = self.after.trim_ascii_start().starts_with(b"(");
        let mut depth = 0;
        for (index, byte) in self.after.iter().enumerate() {
            match byte {
                b';' | b'{' => return index,
                b'(' => depth += 1,
                b')' if depth == 1
                    && has_parentheses
                    && !self.after[index..].contains_str(" in ") =>
                {
                    return index;
                }
                b')' => depth -= 1,
                _ => {}
            }
        }
        self.after.len()
    }
}

/// Finds the first loop on a line. A macro counts if it is named like `list_for_each` or `TAILQ_FOREACH`.
fn loop_header_in(code: &[u8]) -> Option<LoopHeader<'_>> {
    words(code).find_map(|(start, word)| {
        let before = &code[..start];
        let after = &code[start + word.len()..];
        // This leaves out `impl Trait for Type`, and the words of a string.
        let starts_statement = before
            .trim_ascii_end()
            .last()
            .is_none_or(|last| b"{};:=)".contains(last))
            && before.find_iter("\"").count().is_multiple_of(2);
        let lower_case = word.to_ascii_lowercase();
        let is_macro = (lower_case.contains_str("foreach") || lower_case.contains_str("for_each"))
            && after.trim_ascii_start().starts_with(b"(");
        let is_keyword = LOOP_KEYWORDS
            .iter()
            .any(|keyword| keyword.as_bytes() == word)
            && !is_variable(word, after);
        (starts_statement && (is_keyword || is_macro)).then_some(LoopHeader {
            keyword: word,
            before,
            after,
        })
    })
}

/// Whether a word is a variable or a function, as `loop` can be in C and `do` in Go.
fn is_variable(word: &[u8], after: &[u8]) -> bool {
    let next = after.trim_ascii_start().first();
    [&b"loop"[..], b"do"].contains(&word) && next.is_some_and(|&next| next != b'{')
}

/// Whether a line starts a loop whose body is on the following lines.
fn opens_loop(code: &[u8]) -> bool {
    let is_balanced = code.find_iter("(").count() == code.find_iter(")").count();
    let is_complete = is_balanced && (code.ends_with(b"}") || code.ends_with(b";"));
    !is_complete && loop_header_in(code).is_some()
}

/// Whether a line is the end of a block's header, which began on an earlier line.
fn continues_header(code: &[u8]) -> bool {
    code.starts_with(b"{") || code.starts_with(b")")
}

fn without_comment(text: &[u8]) -> &[u8] {
    let continues_comment = text == b"*" || text.starts_with(b"* ") || text.starts_with(b"*/");
    if continues_comment {
        return &[];
    }
    let starts = [text.find("//"), text.find("/*")];
    let end = starts.into_iter().flatten().min().unwrap_or(text.len());
    text[..end].trim_ascii_end()
}

fn indent_of(text: &[u8]) -> usize {
    let mut columns = 0;
    for byte in text {
        match byte {
            b' ' => columns += 1,
            b'\t' => columns += TAB_WIDTH - columns % TAB_WIDTH,
            _ => break,
        }
    }
    columns
}

fn is_identifier(text: &[u8]) -> bool {
    text.iter().all(is_word_byte)
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Returns each identifier or keyword of `text`, after its offset.
pub(super) fn words(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut offset = 0;
    let pieces = text.split(|byte| !is_word_byte(byte)).map(move |word| {
        let start = offset;
        offset += word.len() + 1;
        (start, word)
    });
    pieces.filter(|(_, word)| !word.is_empty())
}
