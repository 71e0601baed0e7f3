//! The user's command line for cargo, split into the subcommand, cargo's flags and the rest.

use crate::status::Failure;
use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

/// The flags of cargo that take a value, with nextest's own names for some of them.
const FLAGS_WITH_VALUES: &[&str] = &[
    "--bench",
    "--bin",
    "--build-jobs",
    "--cargo-message-format",
    "--cargo-metadata",
    "--cargo-profile",
    "--color",
    "--config",
    "--example",
    "--exclude",
    "--features",
    "--jobs",
    "--lockfile-path",
    "--manifest-path",
    "--message-format",
    "--package",
    "--profile",
    "--target",
    "--target-dir",
    "--test",
    "-Z",
];

/// The subcommands of cargo that run programs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subcommand {
    Run,
    Test,
    Bench,
    Nextest,
}

impl Subcommand {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Test => "test",
            Self::Bench => "bench",
            Self::Nextest => "nextest run",
        }
    }

    /// The long name of a short flag. A flag that only nextest reads is returned as it is.
    fn long_flag(self, letter: u8) -> String {
        match letter {
            b'F' => "--features".to_owned(),
            b'm' => "--manifest-path".to_owned(),
            b'p' => "--package".to_owned(),
            b'r' => "--release".to_owned(),
            b'j' if self != Self::Nextest => "--jobs".to_owned(),
            _ => format!("-{}", char::from(letter)),
        }
    }
}

/// One flag with its value, or one word that is no flag.
#[derive(Debug, PartialEq)]
pub struct Argument {
    /// The flag, by its long name if it is one of cargo's. It is empty for a word that is no flag.
    pub flag: String,
    pub value: Option<OsString>,
}

impl Argument {
    /// Spells the argument as one word.
    pub fn word(&self) -> OsString {
        let mut word = OsString::from(&self.flag);
        if let Some(value) = &self.value {
            if self.flag.starts_with("--") {
                word.push("=");
            }
            word.push(value);
        }
        word
    }
}

pub struct Invocation<'a> {
    pub subcommand: Subcommand,
    /// The whole command line, as the user wrote it.
    words: &'a [OsString],
    /// The arguments that cargo or nextest reads.
    pub arguments: Vec<Argument>,
    /// The words that go to the program, with the `--` before them if there is one.
    pub rest: &'a [OsString],
}

impl<'a> Invocation<'a> {
    pub fn new(words: &'a [OsString]) -> Result<Self> {
        let word = |index: usize| words.get(index).and_then(|word| word.to_str());
        let subcommand = match word(0) {
            Some("run" | "r") => Subcommand::Run,
            Some("test" | "t") => Subcommand::Test,
            Some("bench") => Subcommand::Bench,
            Some("nextest") if matches!(word(1), Some("run" | "r")) => Subcommand::Nextest,
            _ => bail!(Failure::usage(
                "say what cargo is to do, after lineheat's own flags: run, test, bench or nextest run"
            )),
        };
        let mut invocation = Self {
            subcommand,
            words,
            arguments: Vec::new(),
            rest: &words[subcommand.name().split(' ').count()..],
        };
        invocation.take_arguments();
        ensure!(
            !invocation.has_flag("--doc"),
            Failure::usage("doctests are deleted as they run, and cannot be profiled; drop --doc")
        );
        ensure!(
            !invocation.has_flag("--no-run"),
            Failure::usage("--no-run leaves nothing to record; drop it")
        );
        Ok(invocation)
    }

    /// Moves words from `rest` to `arguments`, up to the first one that is for the program.
    fn take_arguments(&mut self) {
        while let Some((word, following)) = self.rest.split_first() {
            let word = word.as_bytes();
            let is_flag = word.starts_with(b"-") && word != b"-";
            // `cargo run` needs no `--` if the program's first argument is no flag.
            if word == b"--" || (!is_flag && self.subcommand == Subcommand::Run) {
                return;
            }
            self.rest = following;
            if word.starts_with(b"--") {
                self.take_long_flag(word);
            } else if is_flag {
                self.take_short_flags(&word[1..]);
            } else {
                self.push(String::new(), Some(word));
            }
        }
    }

    fn take_long_flag(&mut self, word: &'a [u8]) {
        if let Some((flag, value)) = word.split_once_str("=") {
            self.push(flag.to_str_lossy().into_owned(), Some(value));
            return;
        }
        let flag = word.to_str_lossy().into_owned();
        let value = self.take_value_for(&flag);
        self.push(flag, value);
    }

    /// Takes a group of short flags, such as `qr` or `rpNAME`.
    fn take_short_flags(&mut self, mut letters: &'a [u8]) {
        while let Some((&letter, following)) = letters.split_first() {
            let flag = self.subcommand.long_flag(letter);
            if following.is_empty() {
                let value = self.take_value_for(&flag);
                self.push(flag, value);
            } else if matches!(letter, b'q' | b'r' | b'v') {
                self.push(flag, None);
            } else {
                self.push(flag, following.strip_prefix(b"=").or(Some(following)));
                return;
            }
            letters = following;
        }
    }

    /// Takes the next word, if it is the value of `flag`.
    fn take_value_for(&mut self, flag: &str) -> Option<&'a [u8]> {
        let (next, following) = self.rest.split_first()?;
        let is_flag = match next.as_bytes() {
            // The number of jobs may be negative.
            [b'-', second, ..] => !second.is_ascii_digit(),
            _ => false,
        };
        if is_flag || !FLAGS_WITH_VALUES.contains(&flag) {
            return None;
        }
        self.rest = following;
        Some(next.as_bytes())
    }

    fn push(&mut self, flag: String, value: Option<&[u8]>) {
        let value = value.map(|value| OsStr::from_bytes(value).to_owned());
        self.arguments.push(Argument { flag, value });
    }

    /// The subcommand and its arguments, quoted for a shell.
    pub fn command_line(&self) -> String {
        shell_words::join(self.words.iter().map(|word| word.to_string_lossy()))
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.arguments.iter().any(|argument| argument.flag == flag)
    }

    pub fn values_of(&self, flag: &str) -> Vec<&OsStr> {
        self.arguments
            .iter()
            .filter(|argument| argument.flag == flag)
            .filter_map(|argument| argument.value.as_deref())
            .collect()
    }

    /// Spells the arguments whose flag `is_wanted`, in their order.
    pub fn words_where(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<OsString> {
        self.arguments
            .iter()
            .filter(|argument| is_wanted(&argument.flag))
            .map(Argument::word)
            .collect()
    }

    /// The name of the cargo profile that the programs are built with.
    pub fn profile(&self) -> String {
        let flag = match self.subcommand {
            // nextest's `--profile` chooses among its own settings.
            Subcommand::Nextest => "--cargo-profile",
            _ => "--profile",
        };
        if let Some(name) = self.values_of(flag).pop() {
            return name.to_string_lossy().into_owned();
        }
        let name = match self.subcommand {
            _ if self.has_flag("--release") => "release",
            Subcommand::Run => "dev",
            Subcommand::Test | Subcommand::Nextest => "test",
            Subcommand::Bench => "bench",
        };
        name.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn arguments_end_where_cargo_ends_them() {
        for (line, arguments, rest) in [
            ("run --bin a in --target x", "--bin=a", "in --target x"),
            ("r -qrp a -- -r", "-q --release --package=a", "-- -r"),
            ("run -j -1 -F=a -Z b -", "--jobs=-1 --features=a -Zb", "-"),
            ("test a --test -r -- b", "a --test --release", "-- b"),
            ("bench --config a=b=c -- x", "--config=a=b=c", "-- x"),
            ("nextest r -j2 -E all() -- a", "-j2 -E all()", "-- a"),
        ] {
            let line = words(line);
            let invocation = Invocation::new(&line).unwrap();
            assert_eq!(invocation.words_where(|_| true), words(arguments));
            assert_eq!(invocation.rest, words(rest));
        }
    }

    #[test]
    fn the_profile_follows_the_subcommand_and_its_flags() {
        for (line, profile) in [
            ("run", "dev"),
            ("run input --release", "dev"),
            ("test -r", "release"),
            ("bench", "bench"),
            ("bench --profile=fast", "fast"),
            ("nextest run --profile ci", "test"),
            ("nextest run --cargo-profile fast", "fast"),
        ] {
            assert_eq!(Invocation::new(&words(line)).unwrap().profile(), profile);
        }
    }
}
