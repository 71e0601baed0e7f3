//! Hooks for the functions that start programs and end processes.
//!
//! A new program gets the library in its environment only if it can load it. Otherwise lineheat is
//! told why, and marks the run incomplete. A program that is started by an inline system call or by
//! `wordexp` passes none of these hooks, so lineheat watches for such execs itself.

use crate::{
    NextDefinition,
    calls::{self, Call},
    environment::{self, Connection, PRELOAD, Scratch, Strings, entries, text},
    image,
    machine::{then_jump, with_list},
    program,
    protocol::{Obstacle, kind},
    system::{self, CURRENT_DIRECTORY, FileStatus},
};
use core::{
    arch::naked_asm,
    ffi::{CStr, c_char},
};

type Text = *const c_char;
type Exec = unsafe extern "C" fn(Text, Strings, Strings) -> i32;
type Spawn = unsafe extern "C" fn(usize, Text, usize, usize, Strings, Strings) -> i32;

pub static EXECVE: NextDefinition = NextDefinition::named("execve");
pub static EXECVPE: NextDefinition = NextDefinition::named("execvpe");
pub static FEXECVE: NextDefinition = NextDefinition::named("fexecve");
pub static EXECVEAT: NextDefinition = NextDefinition::named("execveat");
pub static SPAWN: NextDefinition = NextDefinition::named("posix_spawn");
pub static SPAWNP: NextDefinition = NextDefinition::named("posix_spawnp");
pub static SYSTEM: NextDefinition = NextDefinition::named("system");
pub static POPEN: NextDefinition = NextDefinition::named("popen");
pub static VFORK: NextDefinition = NextDefinition::named("vfork");
pub static EXIT: NextDefinition = NextDefinition::named("_exit");

const SHELL: &CStr = c"/bin/sh";

/// How a call names the program that it starts.
#[derive(Clone, Copy)]
pub enum Program {
    /// A path relative to a directory descriptor. An empty path means the descriptor itself.
    At(i32, Text),
    /// A name to search for in `PATH`.
    InPath(Text),
}

/// Returns the result of `extend` if the program should get the library. If the program cannot,
/// reports the obstacle to lineheat.
#[inline(never)]
fn extend_if_possible<T>(
    program: Program,
    variables: Strings,
    extend: impl FnOnce() -> Option<T>,
) -> Option<T> {
    image::recording()?;
    let connection = Connection::find(variables);
    // The environment already has the library's variables, as a copy from `/proc/PID/environ` does.
    if connection.is_some_and(Connection::is_own) {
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
    if calls::are_allowed(&[Call::Status]) && FileStatus::of(directory, path).is_none() {
        // The call will fail by itself, unless `posix_spawn` changes the directory first.
        let can_extend = connection.is_none() && environment::can_pass_on();
        return if can_extend { extend() } else { None };
    }
    // SAFETY: the kernel is about to read the path as a C string too.
    let name = unsafe { text(path) };
    // `ldd` would list the library.
    if environment::get(variables, "LD_TRACE_LOADED_OBJECTS").is_some() {
        report_exempted(name);
        return None;
    }
    let obstacle = if connection.is_some() {
        Some(Obstacle::Profiled)
    } else {
        program::obstacle(directory, (!name.is_empty()).then_some(path))
            .or_else(|| environment_obstacle(variables))
    };
    let extended = if obstacle.is_none() { extend() } else { None };
    if extended.is_none() {
        image::report_unseen(obstacle.unwrap_or(Obstacle::NoRoom), name);
    }
    extended
}

/// Returns the obstacle that would keep the library out of any program that is started now with
/// these variables.
fn environment_obstacle(variables: Strings) -> Option<Obstacle> {
    if environment::get(variables, PRELOAD).is_some_and(program::names_sanitizer) {
        Some(Obstacle::Sanitized)
    } else if !environment::can_pass_on() {
        Some(Obstacle::Isolated)
    } else if !environment::has_address_space() {
        Some(Obstacle::NoRoom)
    } else {
        None
    }
}

/// Tells lineheat that a program runs without the library on purpose, so that the run is not marked
/// incomplete.
fn report_exempted(path: &[u8]) {
    if let Some(shared) = image::recording() {
        image::with_lane(shared, |lane| lane.send_text(kind::EXEMPTED, [], path));
    }
}

/// Finds a program in `PATH` as `execvp` will, and builds its path in `found`.
fn search(name: Text, found: &mut [u8]) -> Option<Text> {
    // SAFETY: the C library reads `name` as a C string too.
    let name = Some(unsafe { text(name) }).filter(|name| !name.contains(&b'/'))?;
    let mut directories = environment::get(environment::current(), "PATH")
        .unwrap_or(b"/bin:/usr/bin")
        .split(|&byte| byte == b':');
    directories.find_map(|directory| {
        let directory: &[u8] = if directory.is_empty() {
            b"."
        } else {
            directory
        };
        let parts = [directory, b"/", name, b"\0"];
        let space = found.get_mut(..parts.iter().map(|part| part.len()).sum())?;
        for (place, &byte) in space.iter_mut().zip(parts.into_iter().flatten()) {
            *place = byte;
        }
        let path = space.as_ptr().cast();
        (system::is_executable(path) && FileStatus::of(CURRENT_DIRECTORY, path)?.is_file())
            .then_some(path)
    })
}

/// Calls `start` with the environment that the program should have.
pub fn with_environment<T>(
    program: Program,
    variables: Strings,
    start: impl FnOnce(Strings) -> T,
) -> T {
    let Some(extended) =
        extend_if_possible(program, variables, || environment::with_library(variables))
    else {
        return start(variables);
    };
    let result = start(extended);
    Scratch::release();
    result
}

/// Calls the next definition with the environment that the program should have.
///
/// # Safety
/// `Function` must be the type of that definition.
unsafe fn launch<Function: Copy>(
    next: &NextDefinition,
    program: Program,
    variables: Strings,
    call: impl FnOnce(Function, Strings) -> i32,
) -> i32 {
    // SAFETY: the caller guarantees the type.
    match unsafe { next.get() } {
        Some(next) => with_environment(program, variables, |variables| call(next, variables)),
        None => crate::not_implemented() as i32,
    }
}

/// Calls the next definition of `system` or `popen`, with a command that loads the library.
///
/// # Safety
/// `Function` must be the type of that definition, and `command` must be null or a C string.
unsafe fn in_shell<Function: Copy, T: Default>(
    next: &NextDefinition,
    command: Text,
    call: impl FnOnce(Function, Text) -> T,
) -> T {
    // SAFETY: the caller guarantees the type.
    let Some(next) = (unsafe { next.get() }) else {
        return T::default();
    };
    // The C library starts the shell through an internal call, with the environment unchanged. So
    // that shell has no library, and is only told to exec a second shell that has it. A null
    // command only asks whether there is a shell.
    let shell = Program::At(CURRENT_DIRECTORY, SHELL.as_ptr());
    // SAFETY: the closure runs only if `command` is not null, and then it is a C string.
    let extend = || environment::command_with_library(unsafe { text(command) });
    let extended = if command.is_null() {
        Some(command)
    } else {
        extend_if_possible(shell, environment::current(), extend)
    };
    if extended.is_some() {
        report_exempted(SHELL.to_bytes());
    }
    let result = call(next, extended.unwrap_or(command));
    Scratch::release();
    result
}

/// Defines exported functions that forward their caller's arguments.
macro_rules! forwarding {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            // SAFETY: the arguments are valid for the next definition, whose type the body names.
            unsafe { $body }
        }
    )*};
}

forwarding! {
    fn execve(path: Text, arguments: Strings, variables: Strings) -> i32 {
        let program = Program::At(CURRENT_DIRECTORY, path);
        launch(&EXECVE, program, variables, |next: Exec, variables| {
            next(path, arguments, variables)
        })
    }

    fn execvpe(name: Text, arguments: Strings, variables: Strings) -> i32 {
        launch(&EXECVPE, Program::InPath(name), variables, |next: Exec, variables| {
            next(name, arguments, variables)
        })
    }

    fn execv(path: Text, arguments: Strings) -> i32 {
        execve(path, arguments, environment::current())
    }

    fn execvp(name: Text, arguments: Strings) -> i32 {
        execvpe(name, arguments, environment::current())
    }

    fn fexecve(file: i32, arguments: Strings, variables: Strings) -> i32 {
        type Fexecve = unsafe extern "C" fn(i32, Strings, Strings) -> i32;
        let program = Program::At(file, c"".as_ptr());
        launch(&FEXECVE, program, variables, |next: Fexecve, variables| {
            next(file, arguments, variables)
        })
    }

    fn execveat(at: i32, path: Text, arguments: Strings, variables: Strings, flags: i32) -> i32 {
        type Execveat = unsafe extern "C" fn(i32, Text, Strings, Strings, i32) -> i32;
        launch(&EXECVEAT, Program::At(at, path), variables, |next: Execveat, variables| {
            next(at, path, arguments, variables, flags)
        })
    }

    fn posix_spawn(
        pid: usize,
        path: Text,
        actions: usize,
        attributes: usize,
        arguments: Strings,
        variables: Strings
    ) -> i32 {
        let program = Program::At(CURRENT_DIRECTORY, path);
        launch(&SPAWN, program, variables, |next: Spawn, variables| {
            next(pid, path, actions, attributes, arguments, variables)
        })
    }

    fn posix_spawnp(
        pid: usize,
        name: Text,
        actions: usize,
        attributes: usize,
        arguments: Strings,
        variables: Strings
    ) -> i32 {
        launch(&SPAWNP, Program::InPath(name), variables, |next: Spawn, variables| {
            next(pid, name, actions, attributes, arguments, variables)
        })
    }

    fn system(command: Text) -> i32 {
        type System = unsafe extern "C" fn(Text) -> i32;
        in_shell(&SYSTEM, command, |next: System, command| next(command))
    }

    fn popen(command: Text, mode: Text) -> usize {
        type Popen = unsafe extern "C" fn(Text, Text) -> usize;
        in_shell(&POPEN, command, |next: Popen, command| next(command, mode))
    }

    fn _exit(status: i32) -> () {
        image::exit();
        if let Some(next) = EXIT.get::<unsafe extern "C" fn(i32)>() {
            next(status);
        }
    }
}

/// Defines exported functions whose body is one of the assembly templates of `machine`.
macro_rules! naked {
    ($($name:ident: $code:ident $function:ident),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            naked_asm!($code!(), sym $function)
        }
    )*};
}

naked!(
    execl: with_list execv,
    execlp: with_list execvp,
    execle: with_list with_variables_last,
    vfork: then_jump prepare_vfork
);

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

/// Announces the image before a `vfork`. The child shares this memory, and would otherwise announce
/// the image under its own pid.
extern "C" fn prepare_vfork() -> Option<extern "C" fn()> {
    // SAFETY: the function is only jumped to.
    let next = unsafe { VFORK.get() };
    if let Some(shared) = image::recording() {
        image::register_thread(shared);
    }
    next
}
