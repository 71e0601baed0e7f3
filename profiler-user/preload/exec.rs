//! The functions that start programs and end processes. A new program gets the library only if it can take it.

use crate::{
    Next,
    environment::{self, PRELOAD, Scratch, Strings, entries, text},
    image,
    machine::{then_jump, with_list},
    program,
    protocol::{Obstacle, VARIABLE, kind},
    system::{self, Access, CURRENT_DIRECTORY, Status},
};
use core::{arch::naked_asm, ffi::c_char};

type Text = *const c_char;
type Exec = unsafe extern "C" fn(Text, Strings, Strings) -> i32;
type Spawn = unsafe extern "C" fn(usize, Text, usize, usize, Strings, Strings) -> i32;

macro_rules! hidden {
    ($($constant:ident $name:literal),*) => {
        $(static $constant: Next = Next::named($name);)*
        pub static HIDDEN: [&Next; [$($name),*].len()] = [$(&$constant),*];
    };
}

hidden!(EXECVE "execve", EXECVPE "execvpe", FEXECVE "fexecve", EXECVEAT "execveat", SPAWN "posix_spawn",
    SPAWNP "posix_spawnp", SYSTEM "system", POPEN "popen", VFORK "vfork", EXIT "_exit");

const NOT_IMPLEMENTED: i32 = 38;

unsafe extern "C" {
    safe fn __errno_location() -> &'static mut i32;
}

#[derive(Clone, Copy)]
enum Program {
    At(i32, Text),
    InPath(Text),
}

/// Whether the program should get the library. If something stands in the way, lineheat is told.
#[inline(never)]
fn should_follow(program: Program, variables: Strings) -> bool {
    // Another lineheat has set the first, and `ldd` the second.
    let is_left_alone =
        [VARIABLE, "LD_TRACE_LOADED_OBJECTS"].iter().any(|name| environment::get(variables, name).is_some());
    let Some(shared) = image::recording().filter(|_| !is_left_alone) else {
        return false;
    };
    let mut found = [0; 1024];
    let (directory, path) = match program {
        Program::At(directory, path) => (directory, path),
        Program::InPath(name) => (CURRENT_DIRECTORY, search(name, &mut found).unwrap_or(name)),
    };
    // The call will fail by itself.
    if path.is_null() || Status::of(directory, path).is_none() {
        return true;
    }
    // SAFETY: the kernel has just read it as a C string.
    let name = unsafe { text(path) };
    let obstacle = program::obstacle(directory, (!name.is_empty()).then_some(path))
        .or(environment::get(variables, PRELOAD).is_some_and(program::names_sanitizer).then_some(Obstacle::Sanitized))
        .or_else(|| (!environment::can_pass_on()).then_some(Obstacle::Isolated));
    let tell = |&obstacle: &Obstacle| {
        _ = image::with_lane(shared, |lane| lane.send_text(kind::UNSEEN, [obstacle as u64], name))
    };
    obstacle.inspect(tell).is_none()
}

/// Finds a program as `execvp` will.
fn search(name: Text, found: &mut [u8]) -> Option<Text> {
    // SAFETY: the C library reads it as a C string too.
    let name = Some(unsafe { text(name) }).filter(|name| !name.contains(&b'/'))?;
    let mut directories =
        environment::get(environment::current(), "PATH").unwrap_or(b"/bin:/usr/bin").split(|&byte| byte == b':');
    directories.find_map(|directory| {
        let parts = [if directory.is_empty() { b"." } else { directory }, b"/", name, b"\0"];
        let space = found.get_mut(..parts.iter().map(|part| part.len()).sum())?;
        space.iter_mut().zip(parts.into_iter().flatten()).for_each(|(place, &byte)| *place = byte);
        let path = space.as_ptr().cast();
        (system::allows(path, Access::Execute) && Status::of(CURRENT_DIRECTORY, path)?.is_file()).then_some(path)
    })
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
    let Some(next) = (unsafe { next.get() }) else {
        *__errno_location() = NOT_IMPLEMENTED;
        return -1;
    };
    let Some(extended) = should_follow(program, variables).then(|| environment::with_library(variables)).flatten()
    else {
        return call(next, variables);
    };
    let result = call(next, extended);
    Scratch::release();
    result
}

/// # Safety
/// `Function` must be the hidden function's type, and `command` null or a C string.
unsafe fn in_shell<Function: Copy, T: Default>(
    next: &Next,
    command: Text,
    call: impl FnOnce(Function, Text) -> T,
) -> T {
    // SAFETY: the caller vouches for both.
    unsafe {
        let Some(next) = next.get() else {
            return T::default();
        };
        // The C library starts the shell by a way of its own, with the environment as it is.
        let shell = Program::At(CURRENT_DIRECTORY, c"/bin/sh".as_ptr());
        let is_followed = !command.is_null() && should_follow(shell, environment::current());
        let result = call(
            next,
            is_followed.then(|| environment::command_with_library(text(command))).flatten().unwrap_or(command),
        );
        Scratch::release();
        result
    }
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
    unsafe { execve(path, arguments, *arguments.add(entries(arguments).len() + 1) as Strings) }
}

/// The child shares this memory, so it must not be the one to say whose that is.
extern "C" fn prepare_vfork() -> Option<extern "C" fn()> {
    // SAFETY: the function is only jumped to.
    let next = unsafe { VFORK.get() };
    image::recording().and_then(image::introduce);
    next
}
