//! Checks that the modules of `profiler-user` import only from the layers below their own.

use anyhow::{Context, Result, ensure};
use std::{fs, path::Path};

const SOURCES: &str = "profiler-user/src";

/// Lowest first. Modules of one layer do not know each other.
const LAYERS: &[&[&str]] = &[
    &["status", "console", "seeded"],
    &["files", "pprof"],
    &["elf"],
    &["code", "kernel", "recording"],
    &["signals", "network"],
    &["process", "locate"],
    &["unwind"],
    &["symbolize"],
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
        faults.extend(
            back_imports(file, &text)?
                .into_iter()
                .map(|module| format!("{file} imports {module}")),
        );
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

/// `file` is relative to the sources.
fn back_imports<'a>(file: &str, text: &'a str) -> Result<Vec<&'a str>> {
    let path: Vec<&str> = file
        .trim_end_matches(".rs")
        .split('/')
        .filter(|&part| part != "mod")
        .collect();
    // A nested module, such as one of tests, has one more step up to the root.
    let own = path[0];
    let to_root = "super::".repeat(path.len());
    let top_level = text.split("\nmod tests {").next().unwrap_or(text);
    let mut faults = Vec::new();
    for module in named_after(text, "crate::").chain(named_after(top_level, &to_root)) {
        if module != own && layer_of(module)? >= layer_of(own)? {
            faults.push(module);
        }
    }
    Ok(faults)
}

/// The first segment of each path that follows `prefix`, outside comments.
fn named_after<'a>(text: &'a str, prefix: &str) -> impl Iterator<Item = &'a str> {
    let is_code = |&(at, _): &(usize, &str)| {
        !text[..at]
            .rsplit('\n')
            .next()
            .is_some_and(|line| line.contains("//"))
    };
    let trees = text
        .match_indices(prefix)
        .filter(is_code)
        .map(|(at, prefix)| &text[at + prefix.len()..]);
    trees.flat_map(|tree| {
        let mut starts = vec![usize::from(tree.starts_with('{'))];
        let mut depth = 0;
        for (at, mark) in tree
            .match_indices(['{', '}', ','])
            .take_while(|_| tree.starts_with('{'))
        {
            depth += i32::from(mark == "{") - i32::from(mark == "}");
            match (depth, mark) {
                (0, _) => break,
                (1, ",") => starts.push(at + 1),
                _ => {}
            }
        }
        let word = move |start: usize| {
            tree[start..]
                .trim_start()
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
        };
        starts
            .into_iter()
            .filter_map(word)
            .filter(|word| !word.is_empty())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn imports_of_higher_layers_are_found_however_they_are_spelt() {
        let text = "// See crate::commands.\nuse crate::{\n    elf::{render, x},\n    session::y,\n    unwind,\n};\n\
                    use super::{arch, z};\nuse super::super::symbolize;\nfn f() { crate::sources::g(a, render) }";
        assert_eq!(
            super::back_imports("unwind/tables.rs", text).unwrap(),
            ["session", "sources", "symbolize"]
        );
    }
}
