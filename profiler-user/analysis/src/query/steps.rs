//! The steps of a command that is made of processes, such as a build or a script.
//!
//! A *step* is one program that was started, together with the copies of itself that it forked.

use bstr::{BStr, BString, ByteSlice};
use indexmap::IndexSet;
use lineheat_model::profile::{Process, ProcessId, Profile, Table, ThreadId, path};

/// A command line of at most this many bytes is shown whole.
const MAX_WHOLE_LENGTH: usize = 50;
const MAX_OPERANDS: usize = 3;
const SOURCE_EXTENSIONS: [&str; 22] = [
    "c", "C", "cc", "cpp", "cxx", "c++", "m", "mm", "cu", "S", "f", "f90", "F90", "rs", "go",
    "java", "py", "pl", "rb", "sh", "js", "ts",
];
/// The value of one of these flags names what a step builds, and says more than the step's many inputs.
const NAMING_FLAGS: [&str; 1] = ["--crate-name"];
/// The value of one of these flags is the name of a file, but not of the step's input.
const FLAGS_WITH_FILES: [&str; 7] = [
    "-o",
    "-dumpbase",
    "-dumpbase-ext",
    "-main-file-name",
    "-include",
    "-MT",
    "-MQ",
];

/// The step that each process belongs to. A step goes by the id of the process that was started.
pub struct Steps(Table<ProcessId, ProcessId>);

impl Steps {
    /// Finds the steps of a profile.
    pub fn of(profile: &Profile) -> Self {
        let mut steps = Table::default();
        // A parent comes before its children, so its step is known by then.
        for (id, process) in profile.processes.entries() {
            let forker = process
                .parent
                .filter(|&parent| profile.processes[parent].pid != process.pid);
            steps.push(forker.map_or(id, |parent| steps[parent]));
        }
        Self(steps)
    }

    /// Returns the step of a process.
    pub fn of_process(&self, process: ProcessId) -> ProcessId {
        self.0[process]
    }

    /// Returns the step of a thread, or `None` if its source did not follow processes.
    pub fn of_thread(&self, profile: &Profile, thread: ThreadId) -> Option<ProcessId> {
        Some(self.0[profile.threads[thread].process_id?])
    }

    /// Returns the steps that another profiled process started as its children.
    pub fn children(&self, profile: &Profile) -> impl Iterator<Item = ProcessId> {
        let steps = self.0.entries().filter(|&(id, &step)| id == step);
        steps.map(|(id, _)| id).filter(|&id| {
            let mut lineage = std::iter::successors(Some(id), |&id| profile.processes[id].parent);
            lineage.any(|ancestor| profile.processes[ancestor].pid != profile.processes[id].pid)
        })
    }
}

/// Returns, for each process, the one under which it is listed. A fork that leads to an exec has no command line of
/// its own, and is listed as the program that it started.
pub fn listed_as(profile: &Profile) -> Table<ProcessId, ProcessId> {
    let steps = Steps::of(profile);
    let mut listed: Table<ProcessId, ProcessId> =
        profile.processes.entries().map(|(id, _)| id).collect();
    for (id, process) in profile.processes.entries() {
        if let Some(parent) = process.parent
            && profile.processes[parent].pid == process.pid
            && steps.of_process(parent) != parent
        {
            listed[parent] = id;
        }
    }
    listed
}

/// Returns the file name of the program that a process ran.
pub fn program(process: &Process) -> &BStr {
    match process.arguments.first() {
        Some(program) => path::file_name(program).as_bstr(),
        None => process.name.as_bytes().as_bstr(),
    }
}

/// Returns a short form of a process's command line, such as `cc1 tables.c`.
pub fn label(process: &Process) -> BString {
    let arguments = process.arguments.get(1..).unwrap_or_default();
    let length: usize = arguments.iter().map(|argument| argument.len() + 1).sum();
    let mut words = vec![program(process)];
    if program(process).len() + length <= MAX_WHOLE_LENGTH && !arguments.iter().any(is_temporary) {
        words.extend(arguments.iter().map(|argument| argument.as_bstr()));
    } else {
        let telling = telling_arguments(arguments);
        words.extend(telling.iter().take(MAX_OPERANDS));
        if telling.len() > MAX_OPERANDS {
            words.push("…".into());
        }
    }
    bstr::join(" ", words).into()
}

/// Whether an argument is one of the temporary files of gcc's driver, whose names differ in every run.
fn is_temporary(argument: &BString) -> bool {
    argument.contains_str("/tmp/cc")
}

/// Returns the arguments that best tell one run of a program from another.
fn telling_arguments(arguments: &[BString]) -> IndexSet<&BStr> {
    let value_of = |flags: &[&str]| {
        let pair = arguments
            .array_windows()
            .find(|[flag, _]| flags.iter().any(|known| flag == known));
        pair.map(|[_, value]| IndexSet::from([value.as_bstr()]))
    };
    let mut operands = IndexSet::new();
    let mut is_value_of_flag = false;
    for argument in arguments {
        if !is_value_of_flag && !argument.starts_with(b"-") {
            operands.insert(argument.as_bstr());
        }
        is_value_of_flag = FLAGS_WITH_FILES.iter().any(|flag| argument == flag);
    }
    let sources: IndexSet<&BStr> = operands
        .iter()
        .copied()
        .filter(|operand| is_source(operand))
        .collect();
    value_of(&NAMING_FLAGS)
        .or((!sources.is_empty()).then_some(sources))
        .or_else(|| value_of(&["-o"]))
        .unwrap_or(operands)
}

fn is_source(argument: &BStr) -> bool {
    let extension = argument
        .rsplit_once_str(".")
        .map(|(_, extension)| extension);
    SOURCE_EXTENSIONS
        .iter()
        .any(|known| Some(known.as_bytes()) == extension)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_line_is_reduced_to_what_it_works_on() {
        for (line, expected) in [
            ("/usr/bin/sleep 1", "sleep 1"),
            (
                "/usr/lib/gcc/12/cc1 -quiet -imultiarch x86_64-linux-gnu src/tables.c -dumpbase tables.c -dumpbase-ext .c -o /tmp/ccA.s",
                "cc1 src/tables.c",
            ),
            ("as --64 -o tables.o /tmp/ccA.s", "as tables.o"),
            (
                "rustc --crate-name serde --edition=2021 /registry/serde-1.0.0/src/lib.rs",
                "rustc serde",
            ),
            (
                "tar --create --numeric-owner --sort=name first second third fourth",
                "tar first second third …",
            ),
        ] {
            let process = Process {
                arguments: line.split(' ').map(BString::from).collect(),
                ..Process::default()
            };
            assert_eq!(label(&process), expected);
        }
    }
}
