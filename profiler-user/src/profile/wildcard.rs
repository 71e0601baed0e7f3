//! Patterns for names, as users type them.

/// Whether all of `text` matches `pattern`, where `*` is any text and `?` any character.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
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
                        (pattern, text) = (after_star.clone(), rest.clone());
                    }
                    _ => return false,
                },
            },
        }
    }
}

/// Whether a function's whole name matches, or else the last part of it without template arguments.
pub fn names_function(pattern: &str, name: &str) -> bool {
    let mut depth = 0usize;
    let is_outside = |character: &char| {
        depth += usize::from(*character == '<');
        let is_outside = depth == 0;
        depth -= usize::from(*character == '>' && depth != 0);
        is_outside
    };
    let plain: String = name.chars().filter(is_outside).collect();
    // Without this, `parse*` would match all of a module named `parser`.
    let mut endings = plain.match_indices("::").map(|(at, _)| &plain[at + 2..]).chain([&*plain]);
    name == pattern
        || endings.any(|ending| ending.contains("::") == pattern.contains("::") && wildcard(pattern, ending))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_function_goes_by_its_own_name() {
        for (pattern, name, expected) in [
            ("*alloc*", "app::Pool<int>::allocate", true),
            ("*alloc*", "alloc::vec::push", false),
            ("*alloc*", "grow<std::allocator<int> >", false),
            ("Pool::*", "app::Pool<int>::take", true),
            ("take", "<app::Pool as app::Source>::take", true),
            ("operator->", "Handle::operator->", true),
        ] {
            assert_eq!(super::names_function(pattern, name), expected, "{pattern} {name}");
        }
    }
}
