//! Valgrind, and lineheat's tool for it, which is compiled on first use.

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

/// As Valgrind and as ELF files name it.
const ARCH: (&str, Architecture) = if cfg!(target_arch = "aarch64") {
    ("arm64", Architecture::Aarch64)
} else {
    ("amd64", Architecture::X86_64)
};

/// A tool is a static program without libc, placed clear of the programs that it loads.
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
    // Or loads whose result is unused vanish.
    "--px-default=allregs-at-each-insn",
    // Or instructions after a branch are counted when they do not run.
    "--vex-guest-chase=no",
    // Or on arm64 the tool's stores can make a load-linked loop retry for ever.
    "--sim-hints=fallback-llsc",
];

const PACKAGES: &str = "install the packages valgrind and gcc (on Fedora also valgrind-devel and valgrind-tools-devel)";

pub struct Engine {
    valgrind: PathBuf,
    /// Without the platform, which Valgrind appends.
    tool: PathBuf,
}

impl Engine {
    /// Call it without privilege, since it runs a compiler and writes to the cache.
    pub fn prepare() -> Result<Self> {
        let found = find_program("valgrind".as_ref())
            .ok()
            .and_then(|path| path.canonicalize().ok());
        let valgrind = found.with_context(|| {
            format!("memtrace needs Valgrind, which is not in PATH; {PACKAGES}")
        })?;
        let kit = Kit::beside(&valgrind).with_context(|| {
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
        let executable =
            PathBuf::from([tool.as_os_str(), ARCH.0.as_ref(), "linux".as_ref()].join("-".as_ref()));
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

    /// The command that traces `command`. It must inherit `listener`.
    pub fn wrap(&self, command: &Command, listener: RawFd, is_physical: bool) -> Command {
        // Valgrind looks for tools in its own directory. Naming another in
        // VALGRIND_LIB would take a copy of its files, so climb out instead.
        let mut tool = OsString::from(format!("--tool={}..", "../".repeat(16)));
        tool.push(&self.tool);
        let mut arguments = vec![
            self.valgrind.clone().into(),
            tool,
            format!("--listener={listener}").into(),
        ];
        arguments.extend(
            VALGRIND_FLAGS
                .into_iter()
                .chain(is_physical.then_some("--physical"))
                .map(OsString::from),
        );
        arguments.push("--".into());
        arguments.extend(command.arguments.iter().cloned());
        Command {
            program: self.valgrind.clone(),
            arguments,
            ..command.clone()
        }
    }
}

/// Refuses what Valgrind would not start.
pub fn check_traceable(program: &Path) -> Result<()> {
    let name = program.display();
    let is_native = ElfFile::open(program)
        .ok()
        .is_none_or(|elf| elf.architecture == ARCH.1);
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

/// What an installed Valgrind offers for building tools.
struct Kit {
    headers: PathBuf,
    libraries: Vec<PathBuf>,
}

impl Kit {
    fn beside(valgrind: &Path) -> Option<Self> {
        let prefix = valgrind.parent()?.parent()?;
        let headers = Some(prefix.join("include/valgrind"))
            .filter(|path| path.join("pub_tool_tooliface.h").exists())?;
        let libraries_in = |directory: &str| {
            let [core, vex, support] = ["coregrind", "vex", "gcc-sup"].map(|name| {
                prefix.join(format!("{directory}/valgrind/lib{name}-{}-linux.a", ARCH.0))
            });
            (core.exists() && vex.exists()).then(|| {
                [core, vex, support]
                    .into_iter()
                    .filter(|path| path.exists())
            })
        };
        let libraries = [
            &format!("lib/{}-linux-gnu", env::consts::ARCH),
            "lib64",
            "lib",
        ]
        .into_iter()
        .find_map(libraries_in);
        Some(Self {
            headers,
            libraries: libraries?.collect(),
        })
    }

    /// Changes with the tool and with Valgrind.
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
        let names = env::var_os("CC")
            .into_iter()
            .chain(["cc", "gcc", "clang"].map(OsString::from));
        let compiler = names
            .filter_map(|name| std::path::absolute(find_program(&name).ok()?).ok())
            .next();
        let compiler = compiler
            .with_context(|| format!("memtrace needs a C compiler on its first use; {PACKAGES}"))?;
        let cache = executable.parent().unwrap_or(executable);
        let unwritable = |error| {
            anyhow!(
                "cannot write in {}: {error}; set XDG_CACHE_HOME",
                cache.display()
            )
        };
        let scratch = tempfile::tempdir_in(cache).map_err(unwritable)?;
        SOURCES
            .iter()
            .try_for_each(|(name, text)| fs::write(scratch.path().join(name), text))
            .map_err(unwritable)?;

        let mut command = process::Command::new(&compiler);
        command
            .current_dir(scratch.path())
            .stdin(Stdio::null())
            .args(COMPILER_FLAGS.split_whitespace());
        let platform = ["VGA_@", "VGO_linux", "VGP_@_linux", "VGPV_@_linux_vanilla"];
        command
            .args(platform.map(|name| format!("-D{}=1", name.replace('@', ARCH.0))))
            .arg("-I")
            .arg(&self.headers);
        command
            .args(
                SOURCES
                    .iter()
                    .map(|(name, _)| name)
                    .filter(|name| name.ends_with(".c")),
            )
            .args(["-o", "tool"]);
        command
            .arg("-Wl,--start-group")
            .args(&self.libraries)
            .args(["-lgcc", "-Wl,--end-group"]);
        log::info!("compiling the Valgrind tool: {command:?}");
        let output = command
            .output()
            .with_context(|| format!("cannot run {}", compiler.display()))?;
        let complaints = output.stderr.to_str_lossy();
        complaints.lines().for_each(|line| log::info!("{line}"));
        ensure!(
            output.status.success(),
            "{} cannot compile the Valgrind tool ({}); pass -v to see why, or set CC to another compiler",
            compiler.display(),
            complaints
                .lines()
                .find(|line| line.contains("error"))
                .unwrap_or(&output.status.to_string())
        );
        fs::rename(scratch.path().join("tool"), executable).map_err(unwritable)
    }
}
