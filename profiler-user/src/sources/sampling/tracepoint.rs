//! Parsing the name of a tracepoint, in perf's spelling or SystemTap's, and looking up its id.

use crate::kernel::privileged::Request;
use std::{fs::File, io};

#[derive(Debug, PartialEq)]
pub struct Tracepoint {
    /// The group in tracefs, such as `sched`. With `None`, every group is searched.
    system: Option<String>,
    name: String,
}

/// Parses `SYSTEM:NAME`, `kernel.trace("[SYSTEM:]NAME")` or `syscall.NAME[.return]`.
pub fn parse(text: &str) -> Option<Tracepoint> {
    if let Some(rest) = text.strip_prefix("kernel.trace(")
        && let Some(argument) = rest.strip_suffix(')')
    {
        let argument = argument.trim_matches('"');
        return Some(match argument.split_once(':') {
            Some((system, name)) => Tracepoint::new(Some(system), name),
            None => Tracepoint::new(None, argument),
        });
    }
    if let Some(call) = text.strip_prefix("syscall.") {
        let name = match call.strip_suffix(".return") {
            Some(call) => format!("sys_exit_{call}"),
            None => format!("sys_enter_{call}"),
        };
        return Some(Tracepoint::new(Some("syscalls"), &name));
    }
    let (system, name) = text.split_once(':')?;
    // In `cycles:u` and `cycles:ppp`, the colon comes before modifiers.
    let is_modifiers = name.chars().all(|letter| "ukhpP".contains(letter));
    (!is_modifiers).then(|| Tracepoint::new(Some(system), name))
}

impl Tracepoint {
    fn new(system: Option<&str>, name: &str) -> Self {
        Self {
            system: system.map(str::to_owned),
            name: name.to_owned(),
        }
    }

    /// Returns the id, which is the `config` of the tracepoint's perf event. An error gives its
    /// cause and its remedy.
    pub fn id(&self) -> Result<u64, String> {
        self.read_id().map_err(|error| self.explain(&error))
    }

    fn read_id(&self) -> io::Result<u64> {
        let request = Request::OpenTracepointId {
            system: self.system.clone(),
            name: self.name.clone(),
        };
        let text = io::read_to_string(File::from(request.open(&[])?))?;
        text.trim().parse().map_err(io::Error::other)
    }

    fn explain(&self, error: &io::Error) -> String {
        let name = &self.name;
        match error.raw_os_error() {
            Some(libc::ENODEV) => {
                format!("there is no tracepoint {name}; `sudo perf list tracepoint` lists them")
            }
            Some(libc::ENOENT) => format!(
                "cannot look up the tracepoint {name}; run `sudo mount -t tracefs none /sys/kernel/tracing`"
            ),
            _ => format!("cannot look up the tracepoint {name}: {error}; use sudo"),
        }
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
