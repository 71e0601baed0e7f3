//! Watches the target install seccomp filters, so that the library stops making the calls that they
//! forbid.
//!
//! Counts stay exact without those calls, but a very tight filter can truncate stacks. A filter is
//! seen only if it is installed through `prctl` or `syscall`, as libseccomp does. A filter that is
//! installed by an inline system call may kill the target for one of the library's calls.

use crate::{
    NextDefinition,
    calls::{self, Call, CallSet},
    filter::{self, Instruction, Verdict},
    image, maps,
    system::{self, PAGE},
};
use core::{
    slice,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

pub static PRCTL: NextDefinition = NextDefinition::named("prctl");

/// The seccomp mode or filter that the target is about to install.
#[derive(Clone, Copy)]
pub enum Policy {
    Unchanged,
    Strict,
    /// `program` is the address of a `struct sock_fprog`.
    Filter {
        program: usize,
        binds_all_threads: bool,
    },
}

impl Policy {
    pub fn of_prctl(option: usize, mode: usize, program: usize) -> Self {
        const PR_SET_SECCOMP: u32 = 22;
        const MODE_STRICT: usize = 1;
        const MODE_FILTER: usize = 2;
        match (option as u32, mode) {
            (PR_SET_SECCOMP, MODE_STRICT) => Self::Strict,
            (PR_SET_SECCOMP, MODE_FILTER) => Self::Filter {
                program,
                binds_all_threads: false,
            },
            _ => Self::Unchanged,
        }
    }

    pub fn of_seccomp(operation: usize, flags: usize, program: usize) -> Self {
        const SET_MODE_STRICT: u32 = 0;
        const SET_MODE_FILTER: u32 = 1;
        const FLAG_TSYNC: usize = 1;
        match operation as u32 {
            // libseccomp tests for the call by giving it flags here, which the kernel refuses.
            SET_MODE_STRICT if flags as u32 == 0 => Self::Strict,
            SET_MODE_FILTER => Self::Filter {
                program,
                binds_all_threads: flags & FLAG_TSYNC != 0,
            },
            _ => Self::Unchanged,
        }
    }

    fn forbidden_calls(self) -> CallSet {
        match self {
            Self::Unchanged => CallSet::default(),
            Self::Strict => CallSet::of(Call::ALL),
            Self::Filter { program, .. } => instructions_at(program)
                .map(forbidden_by)
                .unwrap_or_default(),
        }
    }

    /// Runs `install`, which is the target's own call, and returns its result.
    pub fn enforce(self, install: impl FnOnce() -> isize) -> isize {
        let forbidden = self.forbidden_calls();
        if forbidden.is_empty() {
            return install();
        }
        prepare();
        static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);
        let attempt = ATTEMPTS.fetch_add(1, SeqCst) + 1;
        // The calls stop before the kernel has the filter, since a signal handler may allocate
        // right after that.
        let newly_forbidden = calls::forbid(forbidden);
        if let Self::Filter {
            binds_all_threads: true,
            ..
        } = self
        {
            await_other_threads();
        }
        let result = install();
        if result >= 0 {
            // Another thread's failed attempt may have allowed some of them again meanwhile.
            calls::forbid(forbidden);
        } else if ATTEMPTS.load(SeqCst) == attempt {
            // The calls stay forbidden if another thread has tried a filter since, because that one
            // may forbid them too.
            calls::allow(newly_forbidden);
        }
        result
    }
}

fn forbidden_by(program: &[Instruction]) -> CallSet {
    let mut forbidden = CallSet::default();
    for &call in Call::ALL {
        if filter::evaluate(program, &call.signature()) >= Verdict::Fails {
            forbidden.0 |= CallSet::of(&[call]).0;
        }
    }
    forbidden
}

/// Returns the instructions of a `struct sock_fprog`, or `None` if the kernel will refuse the
/// pointers too. Programs pass bad pointers on purpose, to learn which flags the kernel supports.
fn instructions_at<'a>(address: usize) -> Option<&'a [Instruction]> {
    const MAX_INSTRUCTIONS: usize = 4096;
    #[repr(C)]
    struct Program {
        length: u16,
        instructions: *const Instruction,
    }
    if !may_be_readable(address, size_of::<Program>()) {
        return None;
    }
    // SAFETY: the memory is readable as far as can be told, and the target is about to hand it to
    // the kernel.
    let program = unsafe { (address as *const Program).read_unaligned() };
    let length = usize::from(program.length);
    let is_valid = (1..=MAX_INSTRUCTIONS).contains(&length)
        && may_be_readable(
            program.instructions.addr(),
            length * size_of::<Instruction>(),
        );
    if !is_valid {
        return None;
    }
    if !program.instructions.is_aligned() {
        // An empty program counts as forbidding every call, which is safe for one that cannot be
        // examined.
        return Some(&[]);
    }
    // SAFETY: the instructions are readable as far as can be told, aligned, and valid with any
    // bits.
    Some(unsafe { slice::from_raw_parts(program.instructions, length) })
}

fn may_be_readable(start: usize, bytes: usize) -> bool {
    let Some(end) = start.checked_add(bytes) else {
        return false;
    };
    (start & !(PAGE - 1)..end)
        .step_by(PAGE)
        .all(|page| system::probe(page) != Some(false))
}

/// Fetches the thread's id, its unwind buffer and the mappings now, because the filter may forbid
/// that later.
fn prepare() {
    if let Some(shared) = image::recording() {
        image::with_lane(shared, |lane| {
            lane.unwind_buffer();
            maps::refresh_after_load(lane)
        });
    }
}

/// Waits for the calls that other threads began before the filter was known. A `longjmp` or a fork
/// can leave the count of such calls above zero for ever, so the wait is limited.
fn await_other_threads() {
    const MAX_PAUSES: usize = 200;
    const PAUSE_MICROSECONDS: usize = 1000;
    for _ in (0..MAX_PAUSES).take_while(|_| calls::is_any_in_flight()) {
        system::sleep(PAUSE_MICROSECONDS);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: usize, a: usize, b: usize, c: usize, d: usize) -> i32 {
    type Prctl = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> i32;
    // SAFETY: on both architectures, a variadic function takes these words in the same registers.
    let Some(next) = (unsafe { PRCTL.get::<Prctl>() }) else {
        return crate::not_implemented() as i32;
    };
    // SAFETY: the function gets its caller's arguments.
    let install = || unsafe { next(option, a, b, c, d) as isize };
    Policy::of_prctl(option, a, b).enforce(install) as i32
}
