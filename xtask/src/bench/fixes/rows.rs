//! Finds the row that names a function, on lineheat's screen or in perf's report.

/// Returns the number of the first row of the screen that names one of `functions`.
///
/// Quoted source and notes do not count, because a reader would not take them for the answer.
pub fn on_screen(screen: &str, functions: &[String]) -> Option<usize> {
    let index = screen.lines().position(|row| {
        let is_answer = !row.contains('│') && !row.starts_with("lineheat:");
        is_answer && names_any(row, functions)
    })?;
    Some(index + 1)
}

/// Returns the position of the first of `functions` among the symbols in perf's report.
pub fn in_perf(report: &str, functions: &[String]) -> Option<usize> {
    let index = report
        .lines()
        .filter(|row| !row.trim().is_empty() && !row.starts_with('#'))
        .position(|row| names_any(row, functions))?;
    Some(index + 1)
}

fn names_any(row: &str, functions: &[String]) -> bool {
    functions
        .iter()
        .any(|function| has_whole_name(row, function) || has_shortened_name(row, function))
}

fn has_whole_name(row: &str, function: &str) -> bool {
    row.match_indices(function).any(|(start, _)| {
        !row[..start].ends_with(is_in_identifier) && starts_with_name(&row[start..], function)
    })
}

/// Whether the row has the name with its start cut off, as in `…ser::parse`. The function's own
/// identifier must be whole.
fn has_shortened_name(row: &str, function: &str) -> bool {
    let qualifier = function.trim_end_matches(is_in_identifier);
    let mut endings = function
        .char_indices()
        .take_while(|&(start, _)| start <= qualifier.len())
        .map(|(start, _)| &function[start..]);
    endings.any(|ending| {
        let mut after_ellipses = row.split('…').skip(1);
        after_ellipses.any(|text| starts_with_name(text, ending))
    })
}

/// Whether `text` starts with `name`, and not with a longer identifier.
fn starts_with_name(text: &str, name: &str) -> bool {
    text.strip_prefix(name)
        .is_some_and(|rest| !rest.starts_with(is_in_identifier))
}

fn is_in_identifier(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_be_whole_or_visibly_shortened() {
        for (row, function, expected) in [
            ("99%  a.c:7 in resolve", "resolve", true),
            ("99%  a.c:7 in resolve_links", "resolve", false),
            ("99%  a.c:7 in md_resolve", "resolve", false),
            ("in md_resolve, from resolve", "resolve", true),
            ("in Json::Reader::read(char*)", "Reader::read", true),
            ("in OurReader::read", "Reader::read", false),
            ("in Writer::read", "Reader::read", false),
            ("in toml.(*parser).value", "(*parser).value", true),
            ("in …ser).value", "(*parser).value", true),
            ("in …value", "(*parser).value", true),
            ("in …alue", "(*parser).value", false),
            ("in …xer).value", "(*parser).value", false),
            ("in …ser).valueArray", "(*parser).value", false),
        ] {
            assert_eq!(names_any(row, &[function.to_owned()]), expected, "{row}");
        }
    }

    #[test]
    fn quoted_source_and_notes_are_not_the_answer() {
        let screen = "lineheat: load has no debuginfo\n\
                      90%  a.c:7 in main\n\
                      > 7 │ load(file);\n\
                      10%  a.c:3 in load\n";
        assert_eq!(on_screen(screen, &["load".to_owned()]), Some(4));
        assert_eq!(on_screen(screen, &["file".to_owned()]), None);
        let either = ["load".to_owned(), "main".to_owned()];
        assert_eq!(on_screen(screen, &either), Some(2));
    }

    #[test]
    fn only_symbols_have_a_position_in_perf() {
        let report = "# Children  Self  Symbol\n#\n\n  99%  0%  [.] main\n  90%  9%  [.] load\n";
        assert_eq!(in_perf(report, &["load".to_owned()]), Some(2));
        assert_eq!(in_perf(report, &["Symbol".to_owned()]), None);
    }
}
