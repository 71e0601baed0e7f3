//! Tracepoints, as perf and SystemTap spell them.

use crate::kernel::privileged::Request;
use std::{fs::File, io};

#[derive(Debug, PartialEq)]
pub struct Tracepoint {
    system: Option<String>,
    name: String,
}

/// Takes `SYSTEM:NAME`, `kernel.trace("[SYSTEM:]NAME")` and `syscall.NAME[.return]`.
pub fn parse(text: &str) -> Option<Tracepoint> {
    let traced = text
        .strip_prefix("kernel.trace(")
        .and_then(|rest| rest.strip_suffix(')'));
    let (system, name) = match (
        traced.map(|inside| inside.trim_matches('"')),
        text.strip_prefix("syscall."),
    ) {
        (Some(inside), _) => inside
            .split_once(':')
            .map_or((None, inside.into()), |(system, name)| {
                (Some(system), name.into())
            }),
        (None, Some(call)) => match call.strip_suffix(".return") {
            Some(call) => (Some("syscalls"), format!("sys_exit_{call}")),
            None => (Some("syscalls"), format!("sys_enter_{call}")),
        },
        // What follows the colon in `cycles:u` or `cycles:ppp` is no name.
        (None, None) => text
            .split_once(':')
            .filter(|(_, name)| !name.chars().all(|letter| "ukhpP".contains(letter)))
            .map(|(system, name)| (Some(system), name.into()))?,
    };
    Some(Tracepoint {
        system: system.map(str::to_owned),
        name,
    })
}

impl Tracepoint {
    /// Fails with the cause and its remedy.
    pub fn id(self) -> Result<u64, String> {
        let Self { system, name } = self;
        let opened = Request::OpenTracepointId {
            system,
            name: name.clone(),
        }
        .open(&[]);
        let text = opened.and_then(|file| io::read_to_string(File::from(file)));
        text.and_then(|text| text.trim().parse().map_err(io::Error::other)).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::ENODEV) => format!("there is no tracepoint {name}; `sudo perf list tracepoint` lists them"),
                Some(libc::ENOENT) => {
                    format!(
                        "cannot look up the tracepoint {name}; run `sudo mount -t tracefs none /sys/kernel/tracing`"
                    )
                }
                _ => format!("cannot look up the tracepoint {name}: {error}; use sudo"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_spelling_names_its_tracepoint() {
        for (text, expected) in [
            ("sched:sched_switch", Some((Some("sched"), "sched_switch"))),
            (
                "kernel.trace(\"sched:sched_switch\")",
                Some((Some("sched"), "sched_switch")),
            ),
            ("kernel.trace(\"kmalloc\")", Some((None, "kmalloc"))),
            ("syscall.fsync", Some((Some("syscalls"), "sys_enter_fsync"))),
            (
                "syscall.read.return",
                Some((Some("syscalls"), "sys_exit_read")),
            ),
            ("cycles:pp", None),
            ("timer.profile", None),
        ] {
            let parsed = super::parse(text);
            assert_eq!(
                parsed
                    .as_ref()
                    .map(|found| (found.system.as_deref(), &*found.name)),
                expected
            );
        }
    }
}
