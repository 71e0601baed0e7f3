//! A hook for the C library's `syscall`, through which a program could bypass the other hooks.

use crate::{
    NextDefinition,
    calls::number,
    environment::Strings,
    exec::{self, Program},
    locking,
    machine::then_jump,
    seccomp::Policy,
    system::CURRENT_DIRECTORY,
};
use core::arch::naked_asm;

pub static SYSCALL: NextDefinition = NextDefinition::named("syscall");

const EXECVE: usize = number(59, 221);
const EXECVEAT: usize = number(322, 281);
const MLOCKALL: usize = number(151, 230);
const PRCTL: usize = number(157, 167);
const SECCOMP: usize = number(317, 277);

/// On both architectures, a variadic function takes these words in the same places.
type Syscall = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> isize;

/// Most calls are passed on by a jump, because `clone` and `rt_sigreturn` must find the stack as
/// the caller left it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn syscall() {
    naked_asm!(then_jump!(), sym choose)
}

/// Returns the function that `syscall` jumps to for this system call.
extern "C" fn choose(number: usize) -> *const () {
    // SAFETY: the function is only jumped to.
    match unsafe { SYSCALL.get::<*const ()>() } {
        Some(next) if !matches!(number, EXECVE | EXECVEAT | MLOCKALL | PRCTL | SECCOMP) => next,
        _ => intercept as *const (),
    }
}

unsafe extern "C" fn intercept(
    number: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> isize {
    // SAFETY: the type is that of `syscall`. It gets its caller's arguments, or an environment that
    // extends the caller's.
    unsafe {
        let Some(next) = SYSCALL.get::<Syscall>() else {
            return crate::not_implemented();
        };
        let pass_on = || next(number, a, b, c, d, e, f);
        match number {
            EXECVE => exec::with_environment(
                Program::At(CURRENT_DIRECTORY, a as _),
                c as Strings,
                |variables| next(number, a, b, variables as usize, d, e, f),
            ),
            EXECVEAT => {
                exec::with_environment(Program::At(a as i32, b as _), d as Strings, |variables| {
                    next(number, a, b, c, variables as usize, e, f)
                })
            }
            MLOCKALL => locking::lock_all(a as i32, pass_on),
            PRCTL => Policy::of_prctl(a, b, c).enforce(pass_on),
            SECCOMP => Policy::of_seccomp(a, b, c).enforce(pass_on),
            _ => pass_on(),
        }
    }
}
