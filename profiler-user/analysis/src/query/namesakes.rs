//! Telling apart functions that have the same label, for outputs that know a function by its name alone.
//!
//! The label of a C++ overload has its parameters. Two `static run()`s still share a label, so each gets a suffix
//! that says where it is declared: `run (a.c)` and `run (b.c)`.

use bstr::{BStr, ByteSlice};
use lineheat_model::profile::{Function, FunctionId, Profile, Table, path};
use rustc_hash::{FxHashMap, FxHashSet};

/// Returns a label for each function of a profile, with a [suffix](suffixes) where two would be the same.
pub fn distinct_labels(profile: &Profile) -> Table<FunctionId, String> {
    let functions: Vec<&Function> = profile.functions.iter().collect();
    functions
        .iter()
        .zip(suffixes(&functions))
        .map(|(function, suffix)| function.label() + &suffix)
        .collect()
}

/// Returns the text to append to each function's label. It is empty unless another of `functions` has the same label
/// and is declared elsewhere.
pub fn suffixes(functions: &[&Function]) -> Vec<String> {
    let mut by_label = FxHashMap::<_, Vec<(usize, Declaration)>>::default();
    for (index, function) in functions.iter().enumerate() {
        if let Some(file) = &function.file {
            let declaration = Declaration {
                file: file.as_bstr(),
                line: function.start_line,
            };
            let label = (&function.name, &function.parameters);
            by_label
                .entry(label)
                .or_default()
                .push((index, declaration));
        }
    }

    let mut suffixes = vec![String::new(); functions.len()];
    for namesakes in by_label.values().filter(|namesakes| namesakes.len() > 1) {
        let declarations: FxHashSet<Declaration> = namesakes
            .iter()
            .map(|&(_, declaration)| declaration)
            .collect();
        if declarations.len() == 1 {
            continue;
        }
        let detail = Detail::needed_for(&declarations);
        for &(index, declaration) in namesakes {
            suffixes[index] = format!(" ({})", detail.describe(declaration));
        }
    }
    suffixes
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Declaration<'a> {
    file: &'a BStr,
    line: u32,
}

/// How much of a declaration a suffix shows.
#[derive(Clone, Copy)]
enum Detail {
    FileName,
    FileNameAndLine,
    PathAndLine,
}

impl Detail {
    /// The least detail that gives each declaration a description of its own.
    fn needed_for(declarations: &FxHashSet<Declaration>) -> Self {
        for detail in [Self::FileName, Self::FileNameAndLine] {
            let descriptions: FxHashSet<String> = declarations
                .iter()
                .map(|&declaration| detail.describe(declaration))
                .collect();
            if descriptions.len() == declarations.len() {
                return detail;
            }
        }
        Self::PathAndLine
    }

    fn describe(self, Declaration { file, line }: Declaration) -> String {
        let file_name = path::file_name(file).as_bstr();
        match self {
            Self::FileName => file_name.to_string(),
            Self::FileNameAndLine => format!("{file_name}:{line}"),
            Self::PathAndLine => format!("{file}:{line}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suffixes_of(declarations: [(&str, u32); 2]) -> Vec<String> {
        let functions = declarations.map(|(file, start_line)| Function {
            file: Some(file.into()),
            start_line,
            ..Function::named("run")
        });
        suffixes(&functions.each_ref())
    }

    #[test]
    fn a_suffix_says_no_more_than_is_needed() {
        assert_eq!(suffixes_of([("/x/a.c", 1), ("/x/a.c", 1)]), ["", ""]);
        assert_eq!(
            suffixes_of([("/x/a.c", 1), ("/x/b.c", 1)]),
            [" (a.c)", " (b.c)"]
        );
        assert_eq!(
            suffixes_of([("/x/a.c", 1), ("/x/a.c", 7)]),
            [" (a.c:1)", " (a.c:7)"]
        );
        assert_eq!(
            suffixes_of([("/x/a.c", 1), ("/y/a.c", 1)]),
            [" (/x/a.c:1)", " (/y/a.c:1)"]
        );
    }
}
