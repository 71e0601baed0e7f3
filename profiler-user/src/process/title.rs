//! Censoring command lines for outputs that are meant to be shared. Any argument can be a password,
//! so only the arguments that name files are kept.

use super::{Target, find_program};
use std::path::Path;

/// This stands for one or more words that are left out.
const ELLIPSIS: &str = "…";
/// The shell's operators after which a program is named.
const SEPARATORS: [&str; 5] = ["|", "||", "&&", ";", "&"];
const REDIRECTIONS: [&str; 4] = ["<", ">", ">>", "2>"];

/// Reduces a command `line` that runs in `directory` to its programs, files and operators.
pub fn shareable(line: &str, directory: &Path) -> String {
    let words = shell_words::split(line)
        .unwrap_or_else(|_| line.split_whitespace().map(str::to_owned).collect());
    let mut shown: Vec<String> = Vec::new();
    let mut expects_program = true;
    for (index, word) in words.iter().enumerate() {
        // The first word need not be found, because the program may be gone by now or be on another
        // machine.
        let is_program = expects_program
            && ((index == 0 && looks_like_path(word)) || find_program(word.as_ref()).is_ok());
        let is_operator =
            SEPARATORS.contains(&word.as_str()) || REDIRECTIONS.contains(&word.as_str());
        if is_operator {
            shown.push(word.clone());
        } else if is_program || names_file(word, directory) {
            shown.push(shell_words::quote(word).into_owned());
        } else if shown.last().is_none_or(|last| last != ELLIPSIS) {
            shown.push(ELLIPSIS.to_owned());
        }
        let is_assignment = expects_program && !is_program && word.contains('=');
        expects_program = is_assignment || SEPARATORS.contains(&word.as_str());
    }
    shown.join(" ")
}

/// Whether a title is that of processes that were attached to, and so is no command line.
pub fn names_processes(title: &str) -> bool {
    let names_process = |part: &str| {
        let pid = part
            .strip_suffix(')')
            .and_then(|rest| rest.rsplit_once(" (pid "));
        pid.is_some_and(|(_, pid)| pid.parse::<u32>().is_ok())
    };
    title == Target::Everything.title() || title.split(", ").all(names_process)
}

fn looks_like_path(word: &str) -> bool {
    word.chars()
        .all(|character| character.is_alphanumeric() || "/._+-".contains(character))
}

/// Whether the word is a path that exists, or a flag such as `--input=PATH`.
fn names_file(word: &str, directory: &Path) -> bool {
    let exists = |path: &str| !path.is_empty() && directory.join(path).exists();
    let is_flag_with_path = word
        .split_once('=')
        .is_some_and(|(flag, value)| flag.starts_with('-') && exists(value));
    is_flag_with_path || exists(word)
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn only_programs_and_files_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("in put.txt"), "").unwrap();
        for (line, expected) in [
            ("./app", "./app"),
            (
                "./app --password=hunter2 -p hunter2 'in put.txt'",
                "./app … 'in put.txt'",
            ),
            (
                "./app '--input=in put.txt' --key= postgres://me:hunter2@db",
                "./app '--input=in put.txt' …",
            ),
            ("KEY=hunter2 OTHER=$(cat hunter2) sh", "…"),
            ("KEY=hunter2 sh 'in put.txt'", "… sh 'in put.txt'"),
            ("echo hunter2 | sh -s sh > out", "echo … | sh … > …"),
            ("./app '|' hunter2", "./app | …"),
            ("./app<<<hunter2", "…"),
            ("./app 'hunter2", "./app …"),
        ] {
            assert_eq!(super::shareable(line, directory.path()), expected);
        }
    }
}
