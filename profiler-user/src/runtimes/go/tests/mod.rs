//! Tests with real Go programs, which two toolchains build.

mod damage;
mod files;
mod processes;

use super::recognise;
use crate::{
    elf::ElfFile,
    runtimes::{Recognition, Runtime},
};
use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};
use tempfile::TempDir;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");

/// A way to build the test program.
#[derive(Clone, Copy, Debug)]
struct Build {
    flags: &'static [&'static str],
    has_c: bool,
    /// Whether to optimise with the profile that Go has for its own compiler.
    is_profile_guided: bool,
    /// The value of `GOARCH`. If it is empty, Go builds for this machine.
    architecture: &'static str,
}

impl Build {
    const PLAIN: Self = Self::of_go(&[]);
    const STRIPPED: Self = Self::of_go(&["-ldflags=-s -w"]);
    const STRIPPED_PIE: Self = Self::of_go(&["-buildmode=pie", "-ldflags=-s -w"]);
    const STRIPPED_CGO: Self = Self::with_c(&["-ldflags=-s -w"]);
    const STRIPPED_CGO_PIE: Self = Self::with_c(&["-buildmode=pie", "-ldflags=-s -w"]);
    /// lld leaves the pointers of a position-independent program as zeros.
    const LLD_PIE: Self = Self::with_c(&[
        "-buildmode=pie",
        "-ldflags=-s -w -extldflags '-B/usr/lib/llvm-19/bin -fuse-ld=lld'",
    ]);

    const fn of_go(flags: &'static [&'static str]) -> Self {
        Self {
            flags,
            has_c: false,
            is_profile_guided: false,
            architecture: "",
        }
    }

    const fn with_c(flags: &'static [&'static str]) -> Self {
        Self {
            has_c: true,
            ..Self::of_go(flags)
        }
    }

    fn for_architecture(self, architecture: &'static str) -> Self {
        Self {
            architecture,
            ..self
        }
    }
}

struct Toolchain {
    go: OsString,
    /// Holds the build cache, unless `GOCACHE` names one.
    scratch: TempDir,
}

impl Toolchain {
    /// Returns the distribution's Go and a current one.
    fn both() -> [Self; 2] {
        let current = env::var_os("LINEHEAT_TEST_CURRENT_GO")
            .expect("LINEHEAT_TEST_CURRENT_GO is not set; run `cargo xtask test`");
        ["go".into(), current].map(|go| Self {
            go,
            scratch: TempDir::new().unwrap(),
        })
    }

    fn profile_flag(&self) -> String {
        let output = Command::new(&self.go)
            .args(["env", "GOROOT"])
            .output()
            .unwrap();
        let root = String::from_utf8(output.stdout).unwrap();
        format!("-pgo={}/src/cmd/compile/default.pgo", root.trim())
    }

    fn build(&self, build: Build) -> Program {
        // A failing test shows this line, and so which build failed.
        println!("{:?} {build:?}", self.go);
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("goroutines");
        let cache = env::var_os("GOCACHE").map_or(self.scratch.path().to_owned(), PathBuf::from);
        let mut command = Command::new(&self.go);
        command
            .current_dir(Path::new(PROGRAMS))
            .env("GOCACHE", cache)
            .env("GOARCH", build.architecture)
            .env("CGO_ENABLED", if build.has_c { "1" } else { "0" })
            .env("CC", "gcc")
            .args(["build", "-o"])
            .arg(&path)
            .args(build.flags)
            .args(build.is_profile_guided.then(|| self.profile_flag()))
            .arg("goroutines.go")
            .args(build.has_c.then_some("goroutines_cgo.go"));
        assert!(command.status().unwrap().success(), "{command:?}");
        Program {
            elf: Arc::new(ElfFile::open(&path).unwrap()),
            path,
            _directory: directory,
        }
    }
}

struct Program {
    elf: Arc<ElfFile>,
    path: PathBuf,
    _directory: TempDir,
}

impl Program {
    fn runtime(&self) -> Arc<dyn Runtime> {
        match recognise(&self.elf) {
            Recognition::Understood(runtime) => runtime,
            Recognition::NotUnderstood(cause) => panic!("{cause}"),
            Recognition::Absent => panic!("the program is not taken for Go"),
        }
    }
}
