//! Matching text against a pattern with shell-style wildcards.

/// Whether all of `text` matches `pattern`, where `*` is any text and `?` any character.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let mut pattern = pattern.chars();
    let mut text = text.chars();
    // The positions in the pattern and in the text just after the latest `*`.
    let mut after_star = None;
    loop {
        let wanted = pattern.next();
        if wanted == Some('*') {
            after_star = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next()) {
            (None, None) => return true,
            (Some(wanted), Some(found)) if wanted == found || wanted == '?' => continue,
            _ => {}
        }
        // After a mismatch, the latest `*` takes one more character and matching starts again there.
        let Some((pattern_after, text_after)) = &mut after_star else {
            return false;
        };
        if text_after.next().is_none() {
            return false;
        }
        pattern = pattern_after.clone();
        text = text_after.clone();
    }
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
}
