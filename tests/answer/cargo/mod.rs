//! `cargo lineheat`. Most of these tests take plain cargo as their oracle.

mod debuginfo;
mod environment;
mod nextest;
mod rebuilds;
mod recording;
mod runners;
mod status;

use crate::support::{Outcome, Sandbox};
use std::fs;

/// The directory of every project. Its name needs care in a shell, in TOML and for `env`.
const DIRECTORY: &str = "it's a=\"b\"";

/// A library whose time is all on [`HOT_LINE`].
const SPIN: &str = "#[inline(never)]
pub fn spin() {
    for i in 0..300_000_000u64 { std::hint::black_box(i); }
}
";
const HOT_LINE: &str = "src/lib.rs:3";

/// A runner that passes its first argument to the program as `WHO`. `env` cannot do that for a
/// program whose path has an equals sign.
const RUN_AS: &str = "#!/bin/sh\nexport WHO=\"$1\"; shift; exec \"$@\"\n";

/// A cargo package named `app`, in a sandbox of its own.
struct Project {
    sandbox: Sandbox,
}

impl Project {
    /// Makes the package, with `settings` at the end of its manifest.
    fn new(settings: &str) -> Self {
        let sandbox = Sandbox::with(&[]);
        let subcommand = env!("CARGO_BIN_EXE_cargo-lineheat");
        sandbox.write("bin/run-as", RUN_AS);
        let subcommand = shell_words::quote(subcommand);
        sandbox.sh(&format!("cp {subcommand} bin/; chmod +x bin/run-as"));
        let project = Self { sandbox };
        project.write("Cargo.toml", &manifest("app", settings));
        project
    }

    fn write(&self, path: &str, text: &str) {
        let file = self.sandbox.path(DIRECTORY).join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }

    fn read(&self, path: &str) -> String {
        self.sandbox.read(&format!("{DIRECTORY}/{path}"))
    }

    /// Runs a script in the project, without the settings of the cargo that runs this test. The
    /// script has the host's triple in `HOST`, and the name of its runner's variable in `RUNNER`.
    fn run(&self, script: &str) -> Outcome {
        self.sandbox.run(&format!(
            "unset ${{!CARGO@}} ${{!NEXTEST@}} RUSTFLAGS
            export CARGO_HOME=$PWD/cargo-home CARGO_NET_OFFLINE=true
            HOST=$(rustc --print host-tuple)
            RUNNER=CARGO_TARGET_$(tr a-z- A-Z_ <<< $HOST)_RUNNER
            cd {}
            {script}",
            shell_words::quote(DIRECTORY)
        ))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> Outcome {
        self.run(script).succeeded()
    }

    /// Asserts that the latest recording has most of its CPU time on the line that ends in `place`.
    #[track_caller]
    fn assert_hottest(&self, place: &str, case: &str) {
        let report = self
            .sh("lineheat report --metric user_ns --format json")
            .stdout_json();
        let row = &report["rows"][0];
        let found = format!("{}:{}", row["file"].as_str().unwrap_or(""), row["line"]);
        assert!(found.ends_with(place), "{case}: {report}");
        assert!(row["percent"].as_f64().unwrap() > 50.0, "{case}: {report}");
    }

    /// The names of the threads in the latest recording.
    fn threads(&self) -> Vec<String> {
        let report = self
            .sh("lineheat report --by thread --top 0 --format json")
            .stdout_json();
        let rows = report["rows"].as_array().unwrap().iter();
        rows.map(|row| row["thread"].as_str().unwrap().to_owned())
            .collect()
    }
}

fn manifest(name: &str, settings: &str) -> String {
    format!("[package]\nname = '{name}'\nedition = '2021'\n{settings}")
}

/// The lines of standard output that start with `>`, which is how the tests' programs mark theirs.
fn marked_lines(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stdout.lines();
    lines.filter(|line| line.starts_with('>')).collect()
}
