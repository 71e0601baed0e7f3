//! Takes apart the names that rustc gives to functions and types.

/// Returns a demangled name without generic arguments, and without the brackets that the v0 scheme
/// puts around the type of a method. Both mangling schemes then give the same text.
pub fn plain_path(name: &str) -> String {
    let mut plain = String::new();
    let mut depth = 0usize;
    let mut previous = ' ';
    for letter in name.strip_prefix('<').unwrap_or(name).chars() {
        match letter {
            '<' => depth += 1,
            '>' if previous != '-' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(letter),
            _ => {}
        }
        previous = letter;
    }
    plain.trim_end_matches("::").replace("::::", "::")
}

/// Returns the text between the outermost angle brackets of a name.
pub fn generic_arguments(name: &str) -> Option<&str> {
    name.split_once('<')?.1.strip_suffix('>')
}

/// Returns the path of the first coroutine type in a name, as in `app::serve::{async_fn_env#0}`.
pub fn first_coroutine(name: &str) -> Option<&str> {
    let mut paths = name.split(['<', '>', ',', ' ', '(', ')', '&']);
    paths.find(|path| last_segment(path).starts_with("{async_") && path.contains("_env#"))
}

pub fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or_default()
}

/// Returns the name of the function that polls the coroutine type of this name.
pub fn body_of(coroutine: &str) -> String {
    coroutine.replacen("_env#", "#", 1)
}

/// Returns a short name for a future, given the name of its type.
pub fn future_name(type_name: &str) -> String {
    match first_coroutine(type_name) {
        Some(path) => body_of(path.strip_suffix("::{async_fn_env#0}").unwrap_or(path)),
        None if type_name.contains("Box<dyn ") || type_name.contains("Box<(dyn ") => {
            "[boxed future]".to_owned()
        }
        None => {
            let mut paths = type_name.split(['<', ',']);
            paths.next().unwrap_or_default().to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{future_name, plain_path};

    #[test]
    fn both_mangling_schemes_give_one_path() {
        for name in [
            "tokio::Harness<T,S>::poll",
            "<tokio::Harness<app::Job<fn() -> u8>, Arc<Handle>>>::poll",
            "<tokio::Harness>::poll::<app::main::{closure#0}>",
        ] {
            assert_eq!(plain_path(name), "tokio::Harness::poll");
        }
    }

    #[test]
    fn a_future_is_named_after_its_first_async_function() {
        for (type_name, name) in [
            ("app::serve::{async_fn_env#0}, Arc<Handle>", "app::serve"),
            (
                "Instrumented<app::main::{async_block#0}::{async_block_env#1}<u8>>",
                "app::main::{async_block#0}::{async_block#1}",
            ),
            ("core::Pending<()>, Arc<Handle>", "core::Pending"),
        ] {
            assert_eq!(future_name(type_name), name);
        }
    }
}
