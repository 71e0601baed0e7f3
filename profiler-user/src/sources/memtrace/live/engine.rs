//! Finding Valgrind, compiling lineheat's tool for it, and making the command line that runs the
//! two.
//!
//! The tool's source is in `profiler-user/valgrind`, and is embedded in lineheat. It is compiled on
//! first use, with `$CC` or `cc`, into lineheat's cache directory. It has to be a separate program,
//! because it links with Valgrind, which is under the GPL.

use crate::{
    elf::{self, ElfFile},
    files,
    process::{Command, find_program},
};
use anyhow::{Context, Result, anyhow, ensure};
use bstr::ByteSlice;
use object::Architecture;
use std::{
    env,
    ffi::OsString,
    fs,
    os::{fd::RawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    process::{self, Stdio},
};

const SOURCES: [(&str, &str); 5] = [
    ("tool.h", include_str!("../../../../valgrind/tool.h")),
    ("tool.c", include_str!("../../../../valgrind/tool.c")),
    ("channel.c", include_str!("../../../../valgrind/channel.c")),
    (
        "instrument.c",
        include_str!("../../../../valgrind/instrument.c"),
    ),
    ("pages.c", include_str!("../../../../valgrind/pages.c")),
];

/// Valgrind's name for this architecture.
const VALGRIND_ARCH: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};
const ELF_ARCH: Architecture = if cfg!(target_arch = "aarch64") {
    Architecture::Aarch64
} else {
    Architecture::X86_64
};

/// A Valgrind tool is a static program without libc, at an address that is clear of the programs it
/// loads.
const COMPILER_FLAGS: &str = "-std=gnu11 -O2 -fno-builtin -fno-pie -fno-stack-protector -fno-strict-aliasing \
    -static -no-pie -nodefaultlibs -nostartfiles -u _start -Wl,-Ttext-segment=0x58000000 \
    -Wl,--wrap=vgPlain_di_notify_mmap";

const VALGRIND_FLAGS: [&str; 9] = [
    "--command-line-only=yes",
    "--quiet",
    "--vgdb=no",
    "--trace-children=yes",
    "--fair-sched=yes",
    "--max-threads=4096",
    // Without this, Valgrind removes loads whose result is unused.
    "--px-default=allregs-at-each-insn",
    // Without this, instructions after a branch are counted even when they do not run.
    "--vex-guest-chase=no",
    // Without this, the tool's stores can make a load-linked loop on arm64 retry for ever.
    "--sim-hints=fallback-llsc",
];

const PACKAGES: &str = "install the packages valgrind and gcc (on Fedora also valgrind-devel and valgrind-tools-devel)";

/// Valgrind and the compiled tool.
pub struct Engine {
    valgrind: PathBuf,
    /// The tool's path without the platform suffix, which Valgrind appends.
    tool: PathBuf,
}

impl Engine {
    /// Finds Valgrind, and compiles the tool if the cache does not have it. Call this without
    /// privilege, since it runs a compiler and writes to the cache.
    pub fn prepare() -> Result<Self> {
        let found = find_program("valgrind".as_ref())
            .ok()
            .and_then(|path| path.canonicalize().ok());
        let valgrind = found.with_context(|| {
            format!("memtrace needs Valgrind, which is not in PATH; {PACKAGES}")
        })?;
        let kit = ToolKit::beside(&valgrind).with_context(|| {
            format!(
                "{} came without its headers and libraries; {PACKAGES}",
                valgrind.display()
            )
        })?;
        let cache = files::cache_directory(|_| true);
        let cache = cache.context(
            "there is no cache for the Valgrind tool; set XDG_CACHE_HOME to a directory of yours",
        )?;
        let tool = cache.join(format!("tool-{}", kit.fingerprint()));
        let mut executable = tool.clone();
        executable
            .as_mut_os_string()
            .push(format!("-{VALGRIND_ARCH}-linux"));
        if !executable.exists() {
            kit.compile(&executable)?;
        }
        // Debian's `valgrind` is a script that changes the target's environment, and then runs this.
        let unwrapped = Some(valgrind.with_extension("bin")).filter(|path| path.is_file());
        Ok(Self {
            valgrind: unwrapped.unwrap_or(valgrind),
            tool,
        })
    }

    /// Returns the command that traces `command`. It must inherit the descriptor `listener`.
    pub fn wrap(&self, command: &Command, listener: RawFd, is_physical: bool) -> Command {
        // Valgrind looks for tools only in its own directory. Setting VALGRIND_LIB to another one
        // would need a copy of Valgrind's files there. So the tool's name is a relative path that
        // first climbs to the root.
        let mut tool = OsString::from(format!("--tool={}..", "../".repeat(16)));
        tool.push(&self.tool);
        let mut arguments = vec![
            self.valgrind.clone().into(),
            tool,
            format!("--listener={listener}").into(),
        ];
        arguments.extend(VALGRIND_FLAGS.map(OsString::from));
        if is_physical {
            arguments.push("--physical".into());
        }
        arguments.push("--".into());
        arguments.extend(command.arguments.iter().cloned());
        Command {
            program: self.valgrind.clone(),
            arguments,
            ..command.clone()
        }
    }
}

/// Fails with a clear message for a program that Valgrind would refuse to start.
pub fn check_traceable(program: &Path) -> Result<()> {
    let name = program.display();
    let is_native = ElfFile::open(program)
        .ok()
        .is_none_or(|elf| elf.architecture == ELF_ARCH);
    ensure!(
        is_native,
        "cannot trace {name}: it is not a 64-bit program for this CPU; build it as one"
    );
    let changes_user =
        fs::metadata(program).is_ok_and(|file| file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0);
    ensure!(
        !changes_user,
        "cannot trace {name}: it is setuid or setgid; trace a plain copy of it"
    );
    Ok(())
}

/// The headers and libraries that an installed Valgrind has for building tools.
struct ToolKit {
    headers: PathBuf,
    libraries: Vec<PathBuf>,
}

impl ToolKit {
    fn beside(valgrind: &Path) -> Option<Self> {
        let prefix = valgrind.parent()?.parent()?;
        let headers = prefix.join("include/valgrind");
        if !headers.join("pub_tool_tooliface.h").exists() {
            return None;
        }
        let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
        for directory in [&multiarch, "lib64", "lib"] {
            let library = |name: &str| {
                prefix.join(format!(
                    "{directory}/valgrind/lib{name}-{VALGRIND_ARCH}-linux.a"
                ))
            };
            let mut libraries = vec![library("coregrind"), library("vex")];
            if !libraries.iter().all(|path| path.exists()) {
                continue;
            }
            // Not every version of Valgrind has this library.
            let support = library("gcc-sup");
            if support.exists() {
                libraries.push(support);
            }
            return Some(Self { headers, libraries });
        }
        None
    }

    /// Returns a hash that changes whenever the tool's source or the installed Valgrind does.
    fn fingerprint(&self) -> String {
        let version = |path: &PathBuf| {
            fs::metadata(path)
                .ok()
                .map(|file| (file.len(), file.mtime()))
        };
        let versions: Vec<_> = self.libraries.iter().map(version).collect();
        elf::content_hash(
            format!(
                "{SOURCES:?} {COMPILER_FLAGS} {:?} {versions:?}",
                self.libraries
            )
            .as_bytes(),
        )
    }

    fn compile(&self, executable: &Path) -> Result<()> {
        let compiler = find_compiler()
            .with_context(|| format!("memtrace needs a C compiler on its first use; {PACKAGES}"))?;
        let cache = executable.parent().unwrap_or(executable);
        let unwritable = |error| {
            anyhow!(
                "cannot write in {}: {error}; set XDG_CACHE_HOME",
                cache.display()
            )
        };
        let scratch = tempfile::tempdir_in(cache).map_err(unwritable)?;
        for (name, text) in SOURCES {
            fs::write(scratch.path().join(name), text).map_err(unwritable)?;
        }

        let mut command = self.compile_command(&compiler);
        command.current_dir(scratch.path()).stdin(Stdio::null());
        log::info!("compiling the Valgrind tool: {command:?}");
        let output = command
            .output()
            .with_context(|| format!("cannot run {}", compiler.display()))?;
        let diagnostics = output.stderr.to_str_lossy();
        for line in diagnostics.lines() {
            log::info!("{line}");
        }
        ensure!(
            output.status.success(),
            "{} cannot compile the Valgrind tool ({}); pass -v to see why, or set CC to another compiler",
            compiler.display(),
            diagnostics
                .lines()
                .find(|line| line.contains("error"))
                .unwrap_or(&output.status.to_string())
        );
        fs::rename(scratch.path().join("tool"), executable).map_err(unwritable)
    }

    /// Returns the command that builds `tool` from the sources in its working directory.
    fn compile_command(&self, compiler: &Path) -> process::Command {
        let mut command = process::Command::new(compiler);
        command.args(COMPILER_FLAGS.split_whitespace());
        command.args([
            format!("-DVGA_{VALGRIND_ARCH}=1"),
            "-DVGO_linux=1".to_owned(),
            format!("-DVGP_{VALGRIND_ARCH}_linux=1"),
            format!("-DVGPV_{VALGRIND_ARCH}_linux_vanilla=1"),
        ]);
        command.arg("-I").arg(&self.headers);
        for (name, _) in SOURCES {
            if name.ends_with(".c") {
                command.arg(name);
            }
        }
        command.args(["-o", "tool", "-Wl,--start-group"]);
        command.args(&self.libraries);
        command.args(["-lgcc", "-Wl,--end-group"]);
        command
    }
}

/// Returns the absolute path of `$CC`, or else of the first usual C compiler in `PATH`.
fn find_compiler() -> Option<PathBuf> {
    let usual = ["cc", "gcc", "clang"].map(OsString::from);
    let mut names = env::var_os("CC").into_iter().chain(usual);
    names.find_map(|name| std::path::absolute(find_program(&name).ok()?).ok())
}
