//! The library that `lineheat heap` preloads into a command. `build.rs` compiles it, and lineheat embeds it.
//!
//! It stands in front of the allocator, and writes each call with its stack to memory that it shares with
//! lineheat. It runs inside `malloc`, in signal handlers, after `vfork` and before the C library is ready. So it
//! uses no crate, never allocates, makes its own system calls, and waits for nothing without a limit.

#![no_std]
#![no_builtins]

#[path = "../../profiler-ebpf/records/src/allocators.rs"]
mod allocators;
mod calls;
mod cfi;
mod environment;
mod exec;
mod filter;
mod hooks;
mod image;
mod intrinsics;
mod lane;
mod listing;
mod loader;
mod locking;
mod machine;
mod maps;
mod objects;
mod program;
#[allow(dead_code, reason = "a part of it is the reader's")]
mod protocol;
mod redirect;
mod rules;
mod sampled;
mod seccomp;
mod stack;
mod syscall;
mod system;

use core::{
    cell::Cell,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};
use environment::Strings;
use objects::Object;

/// The definition that a function of this library hides.
struct Next {
    name: &'static str,
    address: AtomicUsize,
}

impl Next {
    const fn named(name: &'static str) -> Self {
        Self {
            name,
            address: AtomicUsize::new(0),
        }
    }

    /// # Safety
    /// `Function` must be a pointer to a function of the right type.
    #[inline(always)]
    unsafe fn get<Function: Copy>(&self) -> Option<Function> {
        if self.address.load(Relaxed) == 0 {
            start(environment::current());
        }
        let address = self.address.load(Relaxed);
        // SAFETY: the caller vouches for the type.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }
}

/// The functions that this library defines besides the allocator's, each with the hidden definition that it ends in.
static INTERPOSED: [(&str, &Next); 22] = [
    ("execve", &exec::EXECVE),
    ("execv", &exec::EXECVE),
    ("execl", &exec::EXECVE),
    ("execle", &exec::EXECVE),
    ("execvpe", &exec::EXECVPE),
    ("execvp", &exec::EXECVPE),
    ("execlp", &exec::EXECVPE),
    ("fexecve", &exec::FEXECVE),
    ("execveat", &exec::EXECVEAT),
    ("posix_spawn", &exec::SPAWN),
    ("posix_spawnp", &exec::SPAWNP),
    ("system", &exec::SYSTEM),
    ("popen", &exec::POPEN),
    ("vfork", &exec::VFORK),
    ("_exit", &exec::EXIT),
    ("mmap", &hooks::MMAP),
    ("mmap64", &hooks::MMAP),
    ("mlockall", &locking::MLOCKALL),
    ("prctl", &seccomp::PRCTL),
    ("syscall", &syscall::SYSCALL),
    ("dlopen", &loader::DLOPEN),
    ("dlmopen", &loader::DLMOPEN),
];

unsafe extern "C" {
    #[link_name = "__errno_location"]
    safe fn errno() -> &'static Cell<i32>;
}

/// Fails in place of a function that the C library does not have.
fn not_implemented() -> isize {
    const ENOSYS: i32 = 38;
    errno().set(ENOSYS);
    -1
}

/// Whichever of the loader and another library's constructor comes first gets here, with no thread beside it.
#[cold]
fn start(variables: Strings) {
    static IS_LINKED: AtomicBool = AtomicBool::new(false);
    if !IS_LINKED.swap(true, Relaxed) {
        link();
    }
    image::attach(variables);
}

/// Finds all hidden definitions now, since the loader's lock may be taken when they are first needed.
fn link() {
    let mut is_past_own = false;
    let mut count = 0;
    objects::each(|object: &Object| {
        count += 1;
        if object.is_own() {
            is_past_own = true;
            environment::set_library(object.name);
            locking::set_library(object.extent());
            hooks::add_allocator(object);
        } else if is_past_own {
            let mut is_allocator = false;
            for next in hooks::hidden() {
                is_allocator |= object.provide(next);
            }
            for (_, next) in INTERPOSED {
                object.provide(next);
            }
            if redirect::choose(object) || is_allocator {
                hooks::add_allocator(object);
            }
            maps::watch_loader(object);
        }
    });
    objects::set_initial_count(count);
    redirect::apply();
}

/// glibc gives it the environment, and runs it before its own constructor has set `environ`.
extern "C" fn construct(_count: i32, _arguments: Strings, variables: Strings) {
    let variables = Some(environment::current())
        .filter(|set| !set.is_null())
        .unwrap_or(variables);
    start(variables);
    environment::hide(variables);
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(i32, Strings, Strings) = construct;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = image::exit;
