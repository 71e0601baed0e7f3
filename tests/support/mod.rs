//! A scratch directory in which tests build programs and run lineheat.

mod exclusive;
mod outcome;
mod process;
mod server;

pub use exclusive::alone;
pub use outcome::{Json, Outcome, assert_share};
pub use process::{Running, wait_until};
pub use server::Debuginfod;

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};
use tempfile::TempDir;

/// The ids of `nobody`, who stands for an ordinary user.
pub const USER: u32 = 65534;
/// Put before a command, runs it as [`USER`].
pub const AS_USER: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
/// Put before a command, keeps other tests from making it wait for a CPU. Such waits move shares of wall time.
pub const AHEAD: &str = "nice -n -15";

pub struct Sandbox {
    directory: TempDir,
}

impl Sandbox {
    /// Holds a copy of each of `programs` from `tests/programs`.
    pub fn with(programs: &[&str]) -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "missing prerequisite: root; run `cargo xtask test`"
        );
        let sandbox = Self {
            directory: tempfile::Builder::new()
                .prefix("lineheat-test-")
                .tempdir()
                .unwrap(),
        };
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        fs::create_dir(sandbox.path("bin")).unwrap();
        let binary =
            env::var_os("LINEHEAT_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_lineheat").into());
        // Inside the sandbox, an ordinary user can reach it.
        if fs::hard_link(&binary, sandbox.path("bin/lineheat")).is_err() {
            sandbox.sh(&format!(
                "cp {} bin/lineheat",
                shell_words::quote(binary.to_str().unwrap())
            ));
        }
        for program in programs {
            fs::copy(tests_path("programs").join(program), sandbox.path(program)).unwrap();
        }
        sandbox
    }

    /// Holds `program` and what `build` makes of it.
    pub fn built(program: &str, build: &str) -> Self {
        let sandbox = Self::with(&[program]);
        // The compiler gives way to what other tests are measuring.
        sandbox.sh(&format!("renice -n 5 $$; {build}"));
        sandbox
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        let bytes =
            fs::read(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The number of the one line of `file` that holds `marker`.
    pub fn line_of(&self, file: &str, marker: &str) -> u64 {
        let text = self.read(file);
        let found: Vec<u64> = (1..)
            .zip(text.lines())
            .filter(|(_, line)| line.contains(marker))
            .map(|(n, _)| n)
            .collect();
        assert_eq!(found.len(), 1, "{marker} in {file}");
        found[0]
    }

    /// Bash, in the sandbox, with `lineheat` in its path and no server to ask.
    pub fn command(&self, script: &str) -> Command {
        exclusive::share_machine();
        let path = env::var_os("LINEHEAT_TEST_PATH")
            .or(env::var_os("PATH"))
            .unwrap();
        let mut command = Command::new("bash");
        command
            .args(["-e", "-o", "pipefail", "-c", script])
            .current_dir(self.directory.path())
            .stdin(Stdio::null());
        command.env(
            "PATH",
            env::join_paths(
                [self.path("bin")]
                    .into_iter()
                    .chain(env::split_paths(&path)),
            )
            .unwrap(),
        );
        command
            .env("DEBUGINFOD_URLS", "")
            .env("DEBUGINFOD_CACHE_PATH", self.path("cache"))
            .env("no_proxy", "*");
        command.env("XDG_CACHE_HOME", self.path("user-cache"));
        command.env("PERF_BUILDID_DIR", self.path(".debug"));
        command
            .env("PWD", self.directory.path())
            .env("TERM", "xterm-256color");
        for name in [
            "SUDO_UID",
            "SUDO_GID",
            "NO_COLOR",
            "DISPLAY",
            "WAYLAND_DISPLAY",
        ] {
            command.env_remove(name);
        }
        command
    }

    /// Runs a script, whatever its status.
    pub fn run(&self, script: &str) -> Outcome {
        let mut command = self.command("exec timeout 300 bash -e -o pipefail -c \"$0\"");
        Outcome::of(script, command.arg(script).output().unwrap())
    }

    /// Runs a script that must succeed.
    pub fn sh(&self, script: &str) -> Outcome {
        self.run(script).succeeded()
    }

    /// Runs a script that must succeed, in which `$JSON` is the flag that writes the result.
    pub fn profile(&self, script: &str) -> Json {
        let outcome = self.sh(&format!(
            "rm -f out.json; JSON=\"--json=$PWD/out.json\"; {script}"
        ));
        Json::parse(&self.read("out.json"), outcome)
    }

    /// Starts one command, and kills it when the result is dropped.
    pub fn start(&self, command: &str) -> Running {
        Running::start(command, self.command(&format!("exec {command}")))
    }
}

pub fn tests_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests")
        .join(relative)
}
