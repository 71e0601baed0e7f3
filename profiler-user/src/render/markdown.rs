//! Text that stays text in Markdown. It must be safe for a terminal already.

/// For lineheat's own words and figures.
pub fn prose(text: &str) -> String {
    let is_special = |character: char| r"\`*_[]<>|&~#@!$".contains(character);
    text.chars()
        .flat_map(|character| {
            is_special(character)
                .then_some('\\')
                .into_iter()
                .chain([character])
        })
        .collect()
}

/// For users' text. In a code span, not even a link or a mention is made of it.
pub fn code(text: &str) -> String {
    let longest = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let space = if longest == 0 { "" } else { " " };
    if text.is_empty() {
        String::new()
    } else {
        format!("{fence}{space}{text}{space}{fence}")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_is_disarmed() {
        assert_eq!(
            [super::prose("~1 <b>"), super::code("a `` b`")],
            [r"\~1 \<b\>", "``` a `` b` ```"]
        );
    }
}
