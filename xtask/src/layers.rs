//! Checks that the modules of the `lineheat` crate import only from the layers below their own.
//!
//! The compiler keeps the model and the analysis beneath everything, since they are crates of their own. This check
//! covers the modules that share one crate. It reads their text, and does not parse it.

use anyhow::{Context, Result, ensure};
use std::{fs, path::Path};

const SOURCES: &str = "profiler-user/src";

/// The layers, lowest first. The modules of one layer may not import each other.
const LAYERS: &[&[&str]] = &[
    &["status", "console", "seeded"],
    &["files", "ownership", "pprof"],
    &["elf"],
    &["code", "kernel", "recording"],
    &["signals", "network"],
    &["process", "locate"],
    &["unwind"],
    &["symbolize"],
    &["runtimes"],
    &["probes", "stacks"],
    &["sources", "export"],
    &["render"],
    &["session"],
    &["apps"],
    &["commands", "fuzzing"],
    &["lib", "main"],
];

pub fn run() -> Result<()> {
    let files = crate::shell::read(
        crate::command!("git", "ls-files", "--cached", "--others", "*.rs").current_dir(SOURCES),
    )?;
    let mut faults = Vec::new();
    for file in files.lines() {
        let text =
            fs::read_to_string(Path::new(SOURCES).join(file)).with_context(|| file.to_owned())?;
        for module in upward_imports(file, &text)? {
            faults.push(format!("{file} imports {module}"));
        }
    }
    ensure!(
        faults.is_empty(),
        "imports must point to a lower layer; see docs/architecture.md\n{}",
        faults.join("\n")
    );
    Ok(())
}

fn layer_of(module: &str) -> Result<usize> {
    let layer = LAYERS.iter().position(|layer| layer.contains(&module));
    layer.with_context(|| format!("the module {module} has no layer; add it to {}", file!()))
}

/// Returns the top-level modules that a file imports from its own layer or a higher one. `file` is relative to
/// [`SOURCES`].
fn upward_imports<'a>(file: &str, text: &'a str) -> Result<Vec<&'a str>> {
    let module_path: Vec<&str> = file
        .trim_end_matches(".rs")
        .split('/')
        .filter(|&part| part != "mod")
        .collect();
    let own_module = module_path[0];
    let mut imported = first_segments_after("crate::", text);
    // Inside `mod tests`, the same number of `super::`s stops one module short of the root.
    let before_tests = text.split("\nmod tests {").next().unwrap_or(text);
    imported.extend(first_segments_after(
        &"super::".repeat(module_path.len()),
        before_tests,
    ));

    let mut upward = Vec::new();
    for module in imported {
        if module != own_module && layer_of(module)? >= layer_of(own_module)? {
            upward.push(module);
        }
    }
    Ok(upward)
}

/// Returns the first segment of each path that follows `prefix` outside a comment.
fn first_segments_after<'a>(prefix: &str, text: &'a str) -> Vec<&'a str> {
    let mut segments = Vec::new();
    for (position, _) in text.match_indices(prefix) {
        let start_of_line = text[..position].rsplit('\n').next().unwrap_or_default();
        if start_of_line.contains("//") {
            continue;
        }
        let rest = &text[position + prefix.len()..];
        match rest.strip_prefix('{') {
            Some(group) => {
                segments.extend(items_of_group(group).into_iter().map(leading_identifier))
            }
            None => segments.push(leading_identifier(rest)),
        }
    }
    // A trailing comma leaves an empty item.
    segments.retain(|segment| !segment.is_empty());
    segments
}

/// Splits a `use` group at its outermost commas. `group` starts after the opening brace, and may go on past the end.
fn items_of_group(group: &str) -> Vec<&str> {
    let mut items = Vec::new();
    let mut item_start = 0;
    let mut depth = 0;
    for (position, character) in group.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            ',' | '}' if depth == 0 => {
                items.push(&group[item_start..position]);
                if character == '}' {
                    break;
                }
                item_start = position + 1;
            }
            _ => {}
        }
    }
    items
}

fn leading_identifier(text: &str) -> &str {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    text.trim_start()
        .split(is_separator)
        .next()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn imports_of_higher_layers_are_found_however_they_are_spelt() {
        let text = "// See crate::commands.\nuse crate::{\n    elf::{render, x},\n    session::y,\n    unwind,\n};\n\
                    use super::{arch, z};\nuse super::super::symbolize;\nfn f() { crate::sources::g(a, render) }";
        assert_eq!(
            super::upward_imports("unwind/tables.rs", text).unwrap(),
            ["session", "sources", "symbolize"]
        );
    }
}
