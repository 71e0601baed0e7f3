//! Patterns for names, as users type them.

/// Whether all of `text` matches `pattern`, where `*` is any text and `?` any character.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let mut pattern = pattern.chars();
    let mut text = text.chars();
    let mut last_star = None;
    loop {
        match pattern.next() {
            Some('*') => last_star = Some((pattern.clone(), text.clone())),
            wanted => match (wanted, text.next()) {
                (None, None) => return true,
                (Some(wanted), Some(found)) if wanted == found || wanted == '?' => {}
                _ => match &mut last_star {
                    Some((after_star, rest)) if !rest.as_str().is_empty() => {
                        rest.next();
                        pattern = after_star.clone();
                        text = rest.clone();
                    }
                    _ => return false,
                },
            },
        }
    }
}
