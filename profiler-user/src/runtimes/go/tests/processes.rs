//! Reads the goroutines of running processes.

use super::{Build, Program, Toolchain};
use crate::{
    elf::{ElfAddr, FileOffset, go::GoTable},
    runtimes::{
        Image, Inspection, ListedTask, PagedMemory, Runtime, Suspension, TaskFrame, TaskHandle,
        ThreadRole,
    },
};
use lineheat_model::event::TaskWait;
use std::{
    fs::{self, File},
    io::Write,
    process::{Child, Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// How long a process may take to reach a state, on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);
const CROWD_SIZE: usize = 1000;

/// A running test program, which is killed when this is dropped.
pub struct Target<'a> {
    child: Child,
    table: GoTable<'a>,
    pub runtime: Arc<dyn Runtime>,
    memory: PagedMemory,
    bias: u64,
}

impl Drop for Target<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl<'a> Target<'a> {
    pub fn start(program: &'a Program, mode: &str, settings: &str) -> Self {
        let runtime = program.runtime();
        let child = Command::new(&program.path)
            .arg(mode)
            .env("GODEBUG", settings)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let bias = wait_for("the program to be mapped", || bias_of(program, child.id()));
        Self {
            table: GoTable::of(&program.elf).unwrap(),
            runtime,
            memory: PagedMemory::new(File::open(format!("/proc/{}/mem", child.id())).unwrap()),
            bias,
            child,
        }
    }

    pub fn image(&self) -> Image<'_> {
        Image {
            memory: &self.memory,
            bias: self.bias,
        }
    }

    fn tasks(&self) -> Vec<ListedTask> {
        self.runtime
            .list_tasks(&self.image(), &[])
            .unwrap_or_default()
    }

    fn tasks_named(&self, name: &str) -> Vec<ListedTask> {
        let mut tasks = self.tasks();
        tasks.retain(|task| self.runtime.entry_name(task.handle.entry) == name);
        tasks
    }

    fn inspect(&self, handle: &TaskHandle) -> Inspection {
        self.runtime.inspect(&self.image(), handle)
    }

    /// Waits until a goroutine with this name waits for this reason.
    pub fn waiting(&self, name: &str, reason: TaskWait) -> Seen {
        wait_for(&format!("{name} to wait for {reason:?}"), || {
            self.tasks_named(name)
                .into_iter()
                .find_map(|task| match self.inspect(&task.handle) {
                    Inspection::Waiting(suspension) if suspension.reason == reason => {
                        Some(Seen { task, suspension })
                    }
                    _ => None,
                })
        })
    }

    /// Waits until a goroutine with this name is ready, and has `function` on its stack.
    fn ready(&self, name: &str, function: &str) -> Suspension {
        wait_for(&format!("{name} to be ready in {function}"), || {
            self.tasks_named(name)
                .into_iter()
                .find_map(|task| match self.inspect(&task.handle) {
                    Inspection::Ready(suspension) if self.calls(&suspension).contains(function) => {
                        Some(suspension)
                    }
                    _ => None,
                })
        })
    }

    fn addresses(&self, suspension: &Suspension) -> Vec<ElfAddr> {
        let in_file = |frame: &TaskFrame| match frame {
            TaskFrame::Address(address) => self.image().in_file(*address),
            TaskFrame::Source(_) => panic!("a goroutine's frames have addresses"),
        };
        suspension.frames.iter().map(in_file).collect()
    }

    /// Returns the names of the functions, inlined or not, innermost first.
    fn calls(&self, suspension: &Suspension) -> String {
        let mut names = Vec::new();
        for address in self.addresses(suspension) {
            for frame in self.table.function_at(address).unwrap().frames_at(address) {
                names.push(str::from_utf8(frame.name).unwrap());
            }
        }
        names.join(" ")
    }

    #[track_caller]
    fn assert_calls(&self, suspension: &Suspension, wanted: &str) {
        let calls = self.calls(suspension);
        assert!(calls.contains(wanted), "{calls}");
        assert!(calls.ends_with(" runtime.goexit"), "{calls}");
        assert!(!suspension.is_truncated);
    }
}

pub struct Seen {
    pub task: ListedTask,
    suspension: Suspension,
}

fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn bias_of(program: &Program, pid: u32) -> Option<u64> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let first = maps
        .lines()
        .find(|line| line.ends_with(program.path.to_str().unwrap()))?;
    let start = u64::from_str_radix(first.split('-').next()?, 16).ok()?;
    Some(start - program.elf.segments.address_of(FileOffset(0))?.0)
}

#[test]
#[ignore = "needs Go, gcc and lld; run `cargo xtask test`"]
fn every_kind_of_build_shows_where_and_why_goroutines_wait() {
    for toolchain in Toolchain::both() {
        for build in [
            Build::PLAIN,
            Build::STRIPPED,
            Build::STRIPPED_PIE,
            Build::STRIPPED_CGO,
            Build::STRIPPED_CGO_PIE,
            Build::LLD_PIE,
        ] {
            let program = toolchain.build(build);
            let target = Target::start(&program, "wait", "");
            // This goroutine is the last to start.
            target.waiting("main.repeater", TaskWait::Channel);
            check_reasons(&target);
            check_unusual_stacks(&target);
            check_list(&target);
            if build.has_c {
                check_callbacks(&target);
            }
        }
    }
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn a_profile_guided_build_can_be_read_but_not_probed() {
    let [_, current] = Toolchain::both();
    let program = current.build(Build {
        is_profile_guided: true,
        ..Build::STRIPPED
    });
    let target = Target::start(&program, "wait", "");
    assert!(target.runtime.probes().is_empty());
    assert!(target.runtime.limitation().unwrap().contains("-pgo=off"));
    target.waiting("main.repeater", TaskWait::Channel);
    check_reasons(&target);
}

fn check_reasons(target: &Target) {
    for (name, reason, callee) in [
        ("main.sleeper", TaskWait::Sleep, "time.Sleep main.nap"),
        ("main.receiver", TaskWait::Channel, "runtime.chanrecv1"),
        ("main.sender", TaskWait::Channel, "runtime.chansend1"),
        ("main.listener", TaskWait::Channel, "sync.(*Cond).Wait"),
        ("main.chooser", TaskWait::Select, "runtime.selectgo"),
        ("main.locker", TaskWait::Lock, "sync.(*Mutex).Lock"),
        ("main.viewer", TaskWait::Lock, "sync.(*RWMutex).RLock"),
        ("main.joiner", TaskWait::Join, "sync.(*WaitGroup).Wait"),
        ("main.reader", TaskWait::Network, "os.(*File).Read"),
    ] {
        let seen = target.waiting(name, reason);
        target.assert_calls(&seen.suspension, &format!("{callee} {name} "));
        let role = target.runtime.role_of(&target.addresses(&seen.suspension));
        assert_eq!(role, ThreadRole::Task(seen.task.handle.entry));
    }
    for name in [
        "runtime.bgsweep",
        "runtime.bgscavenge",
        "runtime.forcegchelper",
        "runtime.gcBgMarkWorker",
    ] {
        target.waiting(name, TaskWait::Idle);
    }
}

fn check_unusual_stacks(target: &Target) {
    let deep = target.waiting("main.diver", TaskWait::Channel).suspension;
    assert!(deep.is_truncated);
    assert_eq!(deep.frames.len(), 1024);

    let faulted = target.waiting("main.faulter", TaskWait::Channel).suspension;
    target.assert_calls(&faulted, "runtime.sigpanic main.load main.faulter ");

    let finalizing = wait_for("the finalizer", || {
        target
            .tasks()
            .iter()
            .find_map(|task| match target.inspect(&task.handle) {
                Inspection::Waiting(found) if target.calls(&found).contains("main.finalizer") => {
                    Some(found)
                }
                _ => None,
            })
    });
    assert_eq!(finalizing.reason, TaskWait::Channel);
}

fn check_list(target: &Target) {
    assert_eq!(target.tasks_named("main.member").len(), CROWD_SIZE);
    wait_for("an ended goroutine to be left out", || {
        target.tasks_named("main.finisher").is_empty().then_some(())
    });
    let mut mains = target.tasks();
    mains.retain(|task| task.is_main);
    assert_eq!(mains.len(), 1);
    assert_eq!(
        target.runtime.entry_name(mains[0].handle.entry),
        "main.main"
    );
    wait_for("the main goroutine to read its input", || {
        matches!(target.inspect(&mains[0].handle), Inspection::Running).then_some(())
    });
}

fn check_callbacks(target: &Target) {
    let nested = target.waiting("main.caller", TaskWait::Channel).suspension;
    target.assert_calls(&nested, "main.callback ");
    target.assert_calls(
        &nested,
        "runtime.cgocall main._Cfunc_call_back main.caller ",
    );

    let foreign = target.waiting("runtime.cgocallback", TaskWait::Channel);
    target.assert_calls(&foreign.suspension, "main.callback ");
    let role = target
        .runtime
        .role_of(&target.addresses(&foreign.suspension));
    assert_eq!(role, ThreadRole::Other);
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn a_goroutine_is_known_by_its_id_and_changes_its_version_when_it_runs() {
    for toolchain in Toolchain::both() {
        let program = toolchain.build(Build::STRIPPED);
        let mut target = Target::start(&program, "wait", "");
        let before = target.waiting("main.repeater", TaskWait::Channel).task;
        let with_id = |id| {
            target.inspect(&TaskHandle {
                id,
                ..before.handle
            })
        };
        assert!(matches!(with_id(0), Inspection::Waiting(_)));
        assert!(matches!(with_id(before.handle.id + 1), Inspection::Gone));
        let version = |target: &Target| {
            target.waiting("main.repeater", TaskWait::Channel);
            target.tasks_named("main.repeater")[0].version
        };
        let first = version(&target);
        assert_eq!(version(&target), first);

        target
            .child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(b"x")
            .unwrap();
        wait_for("a new version", || {
            (version(&target) != first).then_some(())
        });
        assert_ne!(version(&target), first);

        target.child.kill().unwrap();
        target.child.wait().unwrap();
        assert!(target.runtime.list_tasks(&target.image(), &[]).is_none());
        assert!(matches!(
            target.inspect(&before.handle),
            Inspection::Unreadable
        ));
    }
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn goroutines_that_were_preempted_or_have_never_run_are_ready() {
    for toolchain in Toolchain::both() {
        let program = toolchain.build(Build::STRIPPED);
        let spinning = Target::start(&program, "spin", "");
        let preempted = spinning.ready("main.spinner", "runtime.asyncPreempt");
        spinning.assert_calls(&preempted, "runtime.asyncPreempt main.spin main.spinner ");
        assert_eq!(preempted.reason, TaskWait::Other);
        drop(spinning);

        let starving = Target::start(&program, "starve", "asyncpreemptoff=1");
        let new = starving.ready("main.finisher", "main.finisher");
        assert_eq!(starving.calls(&new), "main.finisher runtime.goexit");
    }
}
