//! Recognising the functions that the compiler wrote: C++'s implicit and defaulted members, and Rust's derived methods.
//!
//! The debuginfo puts such a function on the line that declares its type. There is nothing to change on that line, so
//! the cost goes to the line that copied or destroyed the value.

use crate::query::outline::{Outline, words};
use bstr::ByteSlice;
use lineheat_model::profile::{FileId, Function, FunctionId, Profile, Table, function::brief};
use rustc_hash::FxHashMap;

/// Returns whether each function is compiler-made. Only the functions of the `wanted` files are looked at.
pub fn find(profile: &Profile, wanted: &Table<FileId, bool>) -> Table<FunctionId, bool> {
    let mut is_compiler_made = profile.functions.map(|_| false);
    let mut is_judged = profile.functions.map(|_| false);
    let mut outlines = FxHashMap::default();
    for frame in profile
        .locations
        .iter()
        .flat_map(|location| &location.frames)
    {
        let Some(id) = frame.function else {
            continue;
        };
        let Some((file, line)) = frame.source_line() else {
            continue;
        };
        if !wanted[file] || std::mem::replace(&mut is_judged[id], true) {
            continue;
        }
        let function = &profile.functions[id];
        // A build with only line tables does not say where a function is declared.
        let first_line = match profile.start_line(*frame) {
            0 => line,
            start_line => start_line,
        };
        let outline = outlines
            .entry(file)
            .or_insert_with(|| Outline::of(&profile.files[file]));
        is_compiler_made[id] = outline
            .code(first_line)
            .is_some_and(|code| is_declared_by_compiler(function, code));
    }
    is_compiler_made
}

/// `code` is the line on which the debuginfo says that `function` starts.
fn is_declared_by_compiler(function: &Function, code: &[u8]) -> bool {
    if code.starts_with(b"#[") {
        return code.contains_str("derive(");
    }
    let declares_type = words(code).any(|(_, word)| word == b"struct" || word == b"class");
    if !declares_type && !code.contains_str("= default") {
        return false;
    }
    let name = brief(&function.name);
    let mut parts = name.rsplit("::");
    let member = parts.next().unwrap_or_default();
    let is_constructor_or_destructor = parts.next() == Some(member.trim_start_matches('~'));
    let is_special = is_constructor_or_destructor || member.starts_with("operator");
    is_special && !defines_member(code, member)
}

/// Whether `code` has a definition of `member` with a body, as in `struct A { A() { work(); } };`.
fn defines_member(code: &[u8], member: &str) -> bool {
    code.find_iter(&format!("{member}(")).any(|start| {
        let is_other_member = code[..start].ends_with(b"~");
        // A declaration ends in a semicolon. The body of a definition may also start on a later line.
        let first_end = code[start..]
            .find_byteset("{;")
            .map(|end| code[start + end]);
        !is_other_member && first_end != Some(b';')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_member_without_a_body_is_the_compilers() {
        for (name, code, expected) in [
            ("Row::Row", "struct Row {", true),
            (
                "db::Row<int>::~Row",
                "template <class T> class Row : public Base {",
                true,
            ),
            ("Row::operator=", "struct Row { std::string a; };", true),
            ("Row::Row", "Row(const Row &) = default;", true),
            (
                "Row::Row",
                "struct Row { ~Row() { close(); } std::string a; };",
                true,
            ),
            (
                "<app::Row as core::clone::Clone>::clone",
                "#[derive(Clone, Debug)]",
                true,
            ),
            ("Row::Row", "struct Row { Row() { work(); } };", false),
            ("Row::~Row", "struct Row { ~Row() { work(); } };", false),
            (
                "Less::operator()",
                "struct Less { bool operator()(int a) { return a; } };",
                false,
            ),
            ("Row::Row", "Row::Row(int size)", false),
            (
                "Row::size",
                "struct Row { int size() { return 1; } };",
                false,
            ),
            (
                "operator<",
                "template <class T> bool operator<(T a, T b)",
                false,
            ),
            ("parse", "struct row *parse(struct file *file)", false),
            ("app::main", "#[tokio::main]", false),
        ] {
            let found = is_declared_by_compiler(&Function::named(name), code.as_bytes());
            assert_eq!(found, expected, "{name} at {code}");
        }
    }
}
