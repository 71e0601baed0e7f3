//! Builds and runs `tests/programs/awaits.rs` and `tests/programs/tasks.rs`.

use super::tracing::{StoppedThread, mappings_of};
use crate::{
    elf::{ElfFile, RuntimeAddr},
    locate::DebugFiles,
    process::{Mapping, Mappings},
    runtimes::{
        Image, Inspection, ListedTask, Memory, NativeFrame, PagedMemory, Recognition, Runtime,
        Suspension, TaskFrame, tokio,
    },
    unwind::{CopyEnd, Frame, StackCopy, Unwinder},
};
use lineheat_model::profile::path::as_path;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    ops::ControlFlow,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

const AWAITS_SOURCE: &str = include_str!("../../../../../tests/programs/awaits.rs");
const TASKS_SOURCE: &str = include_str!("../../../../../tests/programs/tasks.rs");
/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_STACK_BYTES: usize = 1 << 20;

/// One way to build a program.
pub struct Recipe {
    program: &'static str,
    package: &'static str,
    profile: &'static str,
    built: OnceLock<Build>,
}

pub static DEBUG: Recipe = Recipe::new("awaits", "tokio-latest", "dev");
pub static RELEASE: Recipe = Recipe::new("awaits", "tokio-latest", "release");
pub static LINE_TABLES: Recipe = Recipe::new("awaits", "tokio-latest", "lines");
pub static OLD: Recipe = Recipe::new("awaits", "tokio-old", "release");
#[cfg(target_arch = "x86_64")]
pub static TASKS: Recipe = Recipe::new("tasks", "tokio-latest", "release");
#[cfg(target_arch = "x86_64")]
pub static OLD_TASKS: Recipe = Recipe::new("tasks", "tokio-old", "release");

impl Recipe {
    const fn new(program: &'static str, package: &'static str, profile: &'static str) -> Self {
        Self {
            program,
            package,
            profile,
            built: OnceLock::new(),
        }
    }

    pub fn build(&self) -> &Build {
        self.built.get_or_init(|| Build::open(self.compile()))
    }

    fn compile(&self) -> PathBuf {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let target = workspace.join("target").join(self.package);
        let status = Command::new(env!("CARGO"))
            .args(["build", "--quiet", "--locked", "--bin", self.program])
            .args(["--profile", self.profile])
            .current_dir(workspace.join("tests/programs").join(self.package))
            .env("CARGO_TARGET_DIR", &target)
            .status();
        assert!(status.unwrap().success(), "{} did not build", self.package);
        let directory = self.profile.replace("dev", "debug");
        target.join(directory).join(self.program)
    }
}

pub struct Build {
    pub path: PathBuf,
    pub files: DebugFiles,
    pub runtime: Arc<dyn Runtime>,
}

pub fn files_of(path: &Path) -> DebugFiles {
    let program = Arc::new(ElfFile::open(path).unwrap());
    let mut files = DebugFiles::default();
    files.dwarf = program.has_line_table().then(|| Arc::clone(&program));
    files.executable = Some(program);
    files
}

impl Build {
    fn open(path: PathBuf) -> Self {
        let files = files_of(&path);
        let runtime = match tokio::recognise(&files) {
            Recognition::Understood(runtime) => runtime,
            Recognition::NotUnderstood(cause) => panic!("{cause}"),
            Recognition::Absent => panic!("tokio was not found"),
        };
        Self {
            path: path.canonicalize().unwrap(),
            files,
            runtime,
        }
    }

    pub fn program(&self) -> &ElfFile {
        self.files.executable.as_ref().unwrap()
    }

    pub fn start(&self, scheduler: &str, mode: &str) -> Process<'_> {
        self.start_with(scheduler, &[mode], "started\n")
    }

    /// Starts the program, and waits until it has printed `first_line`.
    pub fn start_with(&self, scheduler: &str, modes: &[&str], first_line: &str) -> Process<'_> {
        let mut command = Command::new(&self.path);
        command.arg(scheduler).args(modes);
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = OwnedChild(command.spawn().unwrap());
        let mut line = String::new();
        let mut output = BufReader::new(child.0.stdout.take().unwrap());
        output.read_line(&mut line).unwrap();
        assert_eq!(line, first_line);

        let pid = child.0.id();
        let mappings = mappings_of(pid);
        let is_program = |mapping: &&Mapping| as_path(&mapping.code.path) == self.path;
        let text = mappings.iter().find(is_program).unwrap();
        // The start of a mapping may lie before that of its segment.
        let address = RuntimeAddr(text.addresses.start.0 + 4095);
        let in_file = self.program().segments.address_of(text.offset_of(address));
        Process {
            build: self,
            memory: PagedMemory::new(File::open(format!("/proc/{pid}/mem")).unwrap()),
            bias: address.0 - in_file.unwrap().0,
            mappings,
            child,
        }
    }
}

struct OwnedChild(Child);

impl Drop for OwnedChild {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Process<'b> {
    build: &'b Build,
    pub memory: PagedMemory,
    pub bias: u64,
    mappings: Mappings,
    child: OwnedChild,
}

impl Process<'_> {
    pub fn image(&self) -> Image<'_> {
        Image {
            memory: &self.memory,
            bias: self.bias,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    pub fn threads(&self) -> Vec<u32> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name());
        names
            .map(|name| name.to_str().unwrap().parse().unwrap())
            .collect()
    }

    pub fn robust_lists(&self) -> Vec<u64> {
        let head_of = |tid: u32| {
            let mut head = 0u64;
            let mut length = 0usize;
            // SAFETY: The kernel writes one word through each of the two pointers.
            unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &mut head, &mut length) };
            head
        };
        self.threads().into_iter().map(head_of).collect()
    }

    pub fn tasks(&self) -> Option<Vec<ListedTask>> {
        let runtime = &self.build.runtime;
        runtime.list_tasks(&self.image(), &self.robust_lists())
    }

    /// Looks at the process until it has reached the `expected` state, which it then stays in.
    pub fn assert_reaches<T: PartialEq + std::fmt::Debug>(
        &self,
        expected: T,
        look: impl Fn() -> T,
    ) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.memory.refresh();
            let found = look();
            if found == expected || Instant::now() > deadline {
                return assert_eq!(found, expected);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Returns a thread's frames in the program, innermost first.
    pub fn stack(&self, tid: u32) -> Option<Vec<NativeFrame>> {
        let stopped = StoppedThread::new(tid)?;
        let registers = stopped.registers();
        let start = registers.sp();
        let mut bytes = vec![0; MAX_STACK_BYTES];
        let memory = File::open(format!("/proc/{tid}/mem")).ok()?;
        let length = memory.read_at(&mut bytes, start).ok()?;
        let copy = StackCopy {
            start,
            bytes: &bytes[..length],
            end: CopyEnd::Unreadable,
            has_holes: false,
            go: Default::default(),
        };
        let mut frames = Vec::<NativeFrame>::new();
        let innermost = Frame::innermost(registers);
        let mut unwinder = Unwinder::new(Box::new(|_| None));
        let _ = unwinder.walk(innermost, &copy, &self.mappings, |frame, code, offset| {
            if let Some(callee) = frames.last_mut().filter(|callee| callee.frame_end == 0) {
                callee.frame_end = frame.registers.sp();
            }
            if as_path(&code.path) == self.build.path {
                frames.push(NativeFrame {
                    address: self.build.program().segments.address_of(offset).unwrap(),
                    registers: frame.registers,
                    frame_end: 0,
                });
            }
            ControlFlow::Continue(())
        });
        Some(frames)
    }
}

/// Describes a task by its state, and by the comments on its lines in the program, outermost first.
pub fn describe(inspection: &Inspection) -> String {
    match inspection {
        Inspection::Running => "running".to_owned(),
        Inspection::Gone => "gone".to_owned(),
        Inspection::Unreadable => "unreadable".to_owned(),
        Inspection::Ready(suspension) => format!("{}: ready", marks(suspension)),
        Inspection::Waiting(suspension) => {
            let timer = suspension.deadline.map_or("", |_| " with a deadline");
            format!("{}: {:?}{timer}", marks(suspension), suspension.reason)
        }
    }
}

fn source_of(path: &[u8]) -> Option<&'static str> {
    match path.rsplit(|&byte| byte == b'/').next()? {
        b"awaits.rs" => Some(AWAITS_SOURCE),
        b"tasks.rs" => Some(TASKS_SOURCE),
        _ => None,
    }
}

fn marks(suspension: &Suspension) -> String {
    let mut marks = Vec::new();
    for frame in suspension.frames.iter().rev() {
        if let TaskFrame::Source(frame) = frame
            && let Some(file) = &frame.file
            && let Some(source) = source_of(&file.spelling)
        {
            let line = source.lines().nth(frame.line as usize - 1).unwrap();
            marks.push(line.rsplit("// ").next().unwrap().trim());
        }
    }
    marks.join(" > ")
}
