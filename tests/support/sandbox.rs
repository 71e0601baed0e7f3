//! A scratch directory in which tests build programs and run lineheat.

use super::{Json, Outcome, Running, exclusive, tests_path};
use serde_json::Value;
use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
};
use tempfile::TempDir;

pub struct Sandbox {
    directory: TempDir,
}

impl Sandbox {
    /// Makes a sandbox with a copy of each of `programs` from `tests/programs`.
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
        // An ordinary user may have no access to the build directory, so the binary goes into the sandbox.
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

    /// Makes a sandbox with a copy of `program`, and runs the script `build` in it.
    pub fn built(program: &str, build: &str) -> Self {
        let sandbox = Self::with(&[program]);
        sandbox.sh(build);
        sandbox
    }

    /// Makes a sandbox with a copy of each `tests/recorded/NAME.lineheat`, called `NAME`.
    pub fn with_recorded(names: &[&str]) -> Self {
        let sandbox = Self::with(&[]);
        for name in names {
            sandbox.copy_in(&format!("recorded/{name}.lineheat"), name);
        }
        sandbox
    }

    /// Copies a file from under `tests/` into the sandbox.
    pub fn copy_in(&self, from: &str, to: &str) {
        fs::copy(tests_path(from), self.path(to)).unwrap_or_else(|error| panic!("{from}: {error}"));
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        let bytes =
            fs::read(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn read_json(&self, relative: &str) -> Value {
        serde_json::from_str(&self.read(relative)).unwrap()
    }

    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(relative), contents).unwrap();
    }

    /// Returns the number of the only line of `file` that contains `marker`.
    #[track_caller]
    pub fn line_of(&self, file: &str, marker: &str) -> u64 {
        let text = self.read(file);
        let found: Vec<u64> = (1..)
            .zip(text.lines())
            .filter(|(_, line)| line.contains(marker))
            .map(|(number, _)| number)
            .collect();
        assert_eq!(found.len(), 1, "{marker} in {file}");
        found[0]
    }

    /// Returns a command that runs `script` in bash, with `lineheat` in its path and no debuginfod server.
    pub fn command(&self, script: &str) -> Command {
        exclusive::share_machine();
        // sudo replaces PATH, so `cargo xtask test` passes the user's under another name.
        let inherited = env::var_os("LINEHEAT_TEST_PATH")
            .or(env::var_os("PATH"))
            .unwrap();
        let mut directories = vec![self.path("bin")];
        directories.extend(env::split_paths(&inherited));

        let mut command = Command::new("bash");
        command
            .args(["-e", "-o", "pipefail", "-c", script])
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .env("PATH", env::join_paths(directories).unwrap())
            .env("DEBUGINFOD_URLS", "")
            .env("DEBUGINFOD_CACHE_PATH", self.path("cache"))
            .env("no_proxy", "*")
            .env("XDG_CACHE_HOME", self.path("user-cache"))
            .env("PERF_BUILDID_DIR", self.path(".debug"))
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
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.run(script).succeeded()
    }

    /// Runs a script that must succeed, in which `$JSON` is the flag that writes the result.
    #[track_caller]
    pub fn profile(&self, script: &str) -> Json {
        let outcome = self.sh(&format!(
            "rm -f out.json; JSON=\"--json=$PWD/out.json\"; {script}"
        ));
        Json::parse(&self.read("out.json"), outcome)
    }

    /// Waits for a lineheat that was started with `--json out.json` to succeed, and returns its result.
    #[track_caller]
    pub fn profile_of(&self, lineheat: Running) -> Json {
        let outcome = lineheat.finish().succeeded();
        Json::parse(&self.read("out.json"), outcome)
    }

    /// Starts one command, and kills it when the result is dropped.
    pub fn start(&self, command: &str) -> Running {
        Running::start(command, self.command(&format!("exec {command}")))
    }
}
