//! Finds the instructions at which goroutines start, stop and are woken.
//!
//! Go makes each of those changes by calling `runtime.casgstatus`. The probes are on the calls and
//! not in that function, for two reasons. The kernel emulates a call, which spares a second trap.
//! And the function is also called for each system call, and for changes that only the collector
//! cares about.

use super::{code_of, is_among, named};
use crate::{
    code::{self, Handling, Transfer},
    elf::{ElfAddr, ElfFile, go::GoFunction},
    runtimes::{Action, TaskProbe},
};
use anyhow::{Result, ensure};
use object::Architecture;

const CALLEE: &str = "runtime.casgstatus";

/// The functions whose calls are probed. Each row is one job, with the names that the function for
/// it has had. A runtime that has no call for some job is not understood.
const CALLERS: [&[&str]; 11] = [
    // A goroutine is created.
    &["runtime.newproc1"],
    // A goroutine gets a thread.
    &["runtime.execute"],
    // A goroutine starts to wait.
    &["runtime.park_m"],
    // A goroutine or a timer wakes a goroutine.
    &["runtime.ready"],
    // The network poller or the collector wakes several goroutines.
    &["runtime.injectglist"],
    // An idle thread wakes a goroutine for itself.
    &["runtime.findRunnable", "runtime.findrunnable"],
    // A worker of the collector is woken.
    &["runtime.(*gcControllerState).findRunnableGCWorker"],
    // A goroutine yields, or is preempted.
    &["runtime.goschedImpl"],
    // A goroutine hands its turn to the next owner of a mutex.
    &["runtime.goyield_m"],
    // A goroutine returns from a system call, and may not run at once.
    &["runtime.exitsyscall0", "runtime.exitsyscallNoP"],
    // A goroutine ends.
    &["runtime.gdestroy", "runtime.goexit0"],
];

/// One call to `casgstatus`.
struct Call<'a> {
    address: ElfAddr,
    handling: Handling,
    /// The function whose source has the call. Profile-guided builds inline even large functions.
    caller: &'a [u8],
}

/// Whether some of the calls that need a probe were inlined, as happens in a profile-guided build.
/// The remaining probes would be of no use.
pub fn are_inlined(functions: &[GoFunction]) -> bool {
    functions
        .iter()
        .flat_map(|function| function.inlined_callers_of(CALLEE))
        .any(|caller| CALLERS.iter().any(|names| is_among(caller, names)))
}

/// Returns the probes in the runtime's `functions`.
pub fn find(program: &ElfFile, functions: &[GoFunction], action: Action) -> Result<Vec<TaskProbe>> {
    let target = named(functions, CALLEE)?.addresses.start;
    let calls: Vec<_> = functions
        .iter()
        .flat_map(|function| calls_in(program, function, target))
        .collect();
    let mut probes = Vec::new();
    for names in CALLERS {
        let count_before = probes.len();
        for call in calls.iter().filter(|call| is_among(call.caller, names)) {
            ensure!(
                call.handling != Handling::Unsafe,
                "its {} cannot be probed",
                names[0]
            );
            probes.push(TaskProbe {
                address: call.address,
                handling: call.handling,
                action,
            });
        }
        ensure!(
            probes.len() > count_before,
            "it has no {} that calls {CALLEE}",
            names[0]
        );
    }
    Ok(probes)
}

fn calls_in<'a>(program: &ElfFile, function: &GoFunction<'a>, target: u64) -> Vec<Call<'a>> {
    let bytes = code_of(program, function);
    let start = function.addresses.start;
    // Decoding all of the runtime's x86 code would take ten times as long as everything else.
    if program.architecture == Architecture::X86_64 && !may_call(bytes, start, target) {
        return Vec::new();
    }
    code::decode(program.architecture, bytes, start)
        .filter(|instruction| instruction.transfer == Transfer::Call(Some(target)))
        .map(|instruction| {
            let address = ElfAddr(instruction.addresses.start);
            Call {
                address,
                handling: instruction.handling,
                caller: function.names_at(address).next().unwrap_or(function.name),
            }
        })
        .collect()
}

/// Whether x86 code has the bytes of a call to `target`, even if inside other instructions.
fn may_call(bytes: &[u8], start: u64, target: u64) -> bool {
    code::apparent_x86_calls(bytes, start).any(|(_, callee)| callee == target)
}
