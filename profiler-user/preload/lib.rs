//! The library that `lineheat heap` preloads into a command. `build.rs` compiles it, and lineheat
//! embeds it.
//!
//! The library hooks the allocator, and writes each call with its stack to memory that it shares
//! with lineheat, so a SIGKILL loses nothing. It runs inside `malloc`, in signal handlers, after
//! `vfork` and before the C library is ready. So it uses no crate, never allocates, makes its own
//! system calls, and never waits without a limit. It adds about 37 MiB of address space, and 0.5
//! MiB for each thread that allocates at the same time.
//!
//! - `hooks` receives the allocator's calls, and `sampled` chooses among them.
//! - `stack` unwinds, with rules that `cfi` reads from the files that `maps` finds.
//! - `image` and `lane` write the records that `protocol` defines.
//! - `exec`, `environment` and `program` carry the library into child programs.
//! - `redirect`, `loader` and `objects` catch the calls that would bypass the hooks.
//! - `seccomp`, `filter` and `locking` keep the library from changing the target's behaviour.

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
mod loader;
mod locking;
mod machine;
mod maps;
mod maps_file;
mod objects;
mod program;
#[allow(dead_code, reason = "a part of it is the reader's")]
mod protocol;
mod redirect;
mod rule;
mod rule_cache;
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

/// The definition that one of this library's functions hides, as `dlsym(RTLD_NEXT)` would find it.
struct NextDefinition {
    name: &'static str,
    address: AtomicUsize,
}

impl NextDefinition {
    const fn named(name: &'static str) -> Self {
        Self {
            name,
            address: AtomicUsize::new(0),
        }
    }

    /// Returns the definition, and starts the library first if that has not happened yet.
    ///
    /// # Safety
    /// `Function` must be a pointer to a function of the right type.
    #[inline(always)]
    unsafe fn get<Function: Copy>(&self) -> Option<Function> {
        if self.address.load(Relaxed) == 0 {
            start(environment::current());
        }
        let address = self.address.load(Relaxed);
        // SAFETY: the caller guarantees the type.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }
}

/// The functions that this library defines besides the allocator's, each with the next definition
/// that it finally calls.
static INTERPOSED: [(&str, &NextDefinition); 22] = [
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

/// Initialises the library. The first call comes from the library's constructor or from an earlier
/// constructor that allocates, and no other thread runs yet.
#[cold]
fn start(variables: Strings) {
    static IS_LINKED: AtomicBool = AtomicBool::new(false);
    if !IS_LINKED.swap(true, Relaxed) {
        link();
    }
    image::attach(variables);
}

/// Finds all next definitions now, since the loader's lock may be held when they are first needed.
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
                is_allocator |= object.resolve(next);
            }
            for (_, next) in INTERPOSED {
                object.resolve(next);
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

/// The library's constructor. glibc passes the environment as an argument, and runs this function
/// before its own constructor has set `environ`.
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
