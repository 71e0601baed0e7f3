//! The functions that start programs and end processes. A new program gets the library only if it can take it.

use crate::{
    Next,
    calls::{self, Call},
    environment::{self, Link, PRELOAD, Scratch, Strings, entries, text},
    image,
    machine::{then_jump, with_list},
    program,
    protocol::{Obstacle, kind},
    system::{self, CURRENT_DIRECTORY, Status},
};
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char},
};

type Text = *const c_char;
type Exec = unsafe extern "C" fn(Text, Strings, Strings) -> i32;
type Spawn = unsafe extern "C" fn(usize, Text, usize, usize, Strings, Strings) -> i32;

pub static EXECVE: Next = Next::named("execve");
pub static EXECVPE: Next = Next::named("execvpe");
pub static FEXECVE: Next = Next::named("fexecve");
pub static EXECVEAT: Next = Next::named("execveat");
pub static SPAWN: Next = Next::named("posix_spawn");
pub static SPAWNP: Next = Next::named("posix_spawnp");
pub static SYSTEM: Next = Next::named("system");
pub static POPEN: Next = Next::named("popen");
pub static VFORK: Next = Next::named("vfork");
pub static EXIT: Next = Next::named("_exit");

const SHELL: &CStr = c"/bin/sh";

#[derive(Clone, Copy)]
pub enum Program {
    At(i32, Text),
    InPath(Text),
}

/// Calls `extend` if the program should get the library. If something stands in the way, lineheat is told.
#[inline(never)]
fn follow<T>(
    program: Program,
    variables: Strings,
    extend: impl FnOnce() -> Option<T>,
) -> Option<T> {
    image::recording()?;
    let link = Link::find(variables);
    // The environment is a copy from `/proc`, where the library's variables are still to be seen.
    if link.is_some_and(Link::is_own) {
        return None;
    }
    let mut found = [0; 1024];
    let (directory, path) = match program {
        Program::At(directory, path) => (directory, path),
        Program::InPath(name) => (CURRENT_DIRECTORY, search(name, &mut found).unwrap_or(name)),
    };
    if path.is_null() {
        return None;
    }
    if calls::are_allowed(&[Call::Status]) && Status::of(directory, path).is_none() {
        // The call will fail by itself, unless `posix_spawn` changes the directory first.
        return (link.is_none() && environment::can_pass_on()).then(extend)?;
    }
    // SAFETY: the kernel is about to read the path as a C string too.
    let name = unsafe { text(path) };
    // `ldd` would list the library.
    if environment::get(variables, "LD_TRACE_LOADED_OBJECTS").is_some() {
        report_exempted(name);
        return None;
    }
    let obstacle = (link.map(|_| Obstacle::Profiled))
        .or_else(|| program::obstacle(directory, (!name.is_empty()).then_some(path)))
        .or(environment::get(variables, PRELOAD)
            .is_some_and(program::names_sanitizer)
            .then_some(Obstacle::Sanitized))
        .or_else(|| (!environment::can_pass_on()).then_some(Obstacle::Isolated))
        .or_else(|| (!environment::has_room()).then_some(Obstacle::NoRoom));
    let extended = obstacle.is_none().then(extend).flatten();
    if extended.is_none() {
        image::report_unseen(obstacle.unwrap_or(Obstacle::NoRoom), name);
    }
    extended
}

/// lineheat watches for programs that run without the library, and must not take this one for a miss.
fn report_exempted(path: &[u8]) {
    if let Some(shared) = image::recording() {
        image::with_lane(shared, |lane| lane.send_text(kind::EXEMPTED, [], path));
    }
}

/// Finds a program as `execvp` will.
fn search(name: Text, found: &mut [u8]) -> Option<Text> {
    // SAFETY: the C library reads it as a C string too.
    let name = Some(unsafe { text(name) }).filter(|name| !name.contains(&b'/'))?;
    let mut directories = environment::get(environment::current(), "PATH")
        .unwrap_or(b"/bin:/usr/bin")
        .split(|&byte| byte == b':');
    directories.find_map(|directory| {
        let parts = [
            if directory.is_empty() {
                b"."
            } else {
                directory
            },
            b"/",
            name,
            b"\0",
        ];
        let space = found.get_mut(..parts.iter().map(|part| part.len()).sum())?;
        space
            .iter_mut()
            .zip(parts.into_iter().flatten())
            .for_each(|(place, &byte)| *place = byte);
        let path = space.as_ptr().cast();
        (system::is_executable(path) && Status::of(CURRENT_DIRECTORY, path)?.is_file())
            .then_some(path)
    })
}

/// Calls `start` with the environment that the program should have.
pub fn with_environment<T>(
    program: Program,
    variables: Strings,
    start: impl FnOnce(Strings) -> T,
) -> T {
    let Some(extended) = follow(program, variables, || environment::with_library(variables)) else {
        return start(variables);
    };
    let result = start(extended);
    Scratch::release();
    result
}

/// Calls the hidden function with the environment that the program should have.
///
/// # Safety
/// `Function` must be its type.
unsafe fn launch<Function: Copy>(
    next: &Next,
    program: Program,
    variables: Strings,
    call: impl FnOnce(Function, Strings) -> i32,
) -> i32 {
    // SAFETY: the caller vouches for it.
    match unsafe { next.get() } {
        Some(next) => with_environment(program, variables, |variables| call(next, variables)),
        None => crate::not_implemented() as i32,
    }
}

/// # Safety
/// `Function` must be the hidden function's type, and `command` null or a C string.
unsafe fn in_shell<Function: Copy, T: Default>(
    next: &Next,
    command: Text,
    call: impl FnOnce(Function, Text) -> T,
) -> T {
    // SAFETY: the caller vouches for the type.
    let Some(next) = (unsafe { next.get() }) else {
        return T::default();
    };
    // The C library starts the shell by a way of its own, with the environment as it is. So that shell has no library,
    // and is only told to exec another that has. With no command, it only shows that there is a shell.
    let shell = Program::At(CURRENT_DIRECTORY, SHELL.as_ptr());
    // SAFETY: the caller vouches for the command, and this runs only if that is not null.
    let extend = || environment::command_with_library(unsafe { text(command) });
    let extended = if command.is_null() {
        Some(command)
    } else {
        follow(shell, environment::current(), extend)
    };
    if extended.is_some() {
        report_exempted(SHELL.to_bytes());
    }
    let result = call(next, extended.unwrap_or(command));
    Scratch::release();
    result
}

/// Defines functions that hand their caller's arguments on.
macro_rules! forwarding {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            // SAFETY: the arguments are valid for the hidden function, which has the type that is named.
            unsafe { $body }
        }
    )*};
}

forwarding! {
    fn execve(path: Text, arguments: Strings, variables: Strings) -> i32 {
        launch(&EXECVE, Program::At(CURRENT_DIRECTORY, path), variables, |next: Exec, set| next(path, arguments, set))
    }

    fn execvpe(name: Text, arguments: Strings, variables: Strings) -> i32 {
        launch(&EXECVPE, Program::InPath(name), variables, |next: Exec, set| next(name, arguments, set))
    }

    fn execv(path: Text, arguments: Strings) -> i32 {
        execve(path, arguments, environment::current())
    }

    fn execvp(name: Text, arguments: Strings) -> i32 {
        execvpe(name, arguments, environment::current())
    }

    fn fexecve(file: i32, arguments: Strings, variables: Strings) -> i32 {
        type Hidden = unsafe extern "C" fn(i32, Strings, Strings) -> i32;
        launch(&FEXECVE, Program::At(file, c"".as_ptr()), variables, |next: Hidden, set| next(file, arguments, set))
    }

    fn execveat(at: i32, path: Text, arguments: Strings, variables: Strings, flags: i32) -> i32 {
        type Hidden = unsafe extern "C" fn(i32, Text, Strings, Strings, i32) -> i32;
        launch(&EXECVEAT, Program::At(at, path), variables, |next: Hidden, set| next(at, path, arguments, set, flags))
    }

    fn posix_spawn(pid: usize, path: Text, actions: usize, how: usize, arguments: Strings, variables: Strings) -> i32 {
        let program = Program::At(CURRENT_DIRECTORY, path);
        launch(&SPAWN, program, variables, |next: Spawn, set| next(pid, path, actions, how, arguments, set))
    }

    fn posix_spawnp(pid: usize, name: Text, actions: usize, how: usize, arguments: Strings, variables: Strings) -> i32 {
        launch(&SPAWNP, Program::InPath(name), variables, |next: Spawn, set| next(pid, name, actions, how, arguments, set))
    }

    fn system(command: Text) -> i32 {
        in_shell(&SYSTEM, command, |next: unsafe extern "C" fn(Text) -> i32, command| next(command))
    }

    fn popen(command: Text, mode: Text) -> usize {
        in_shell(&POPEN, command, |next: unsafe extern "C" fn(Text, Text) -> usize, command| next(command, mode))
    }

    fn _exit(status: i32) -> () {
        image::exit();
        EXIT.get::<unsafe extern "C" fn(i32)>().inspect(|next| next(status));
    }
}

macro_rules! naked {
    ($($name:ident: $code:ident $function:ident),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            naked_asm!($code!(), sym $function)
        }
    )*};
}

naked!(execl: with_list execv, execlp: with_list execvp, execle: with_list with_variables_last, vfork: then_jump prepare_vfork);

unsafe extern "C" fn with_variables_last(path: Text, arguments: Strings) -> i32 {
    // SAFETY: `execle` takes the environment after the null pointer that ends the arguments.
    unsafe {
        execve(
            path,
            arguments,
            *arguments.add(entries(arguments).len() + 1) as Strings,
        )
    }
}

/// The child shares this memory, so it must not be the one to say whose that is.
extern "C" fn prepare_vfork() -> Option<extern "C" fn()> {
    // SAFETY: the function is only jumped to.
    let next = unsafe { VFORK.get() };
    image::recording().and_then(image::introduce);
    next
}
