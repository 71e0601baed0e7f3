//! Mistakes get one line with the remedy, before any target starts.

use crate::support::{AS_USER, Sandbox};

#[test]
fn mistakes_are_refused_in_one_line() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("touch data; mkdir -m 755 closed");
    let as_user = format!("{AS_USER} lineheat -o closed -- touch started");
    for (command, status, remedy) in [
        ("lineheat", 2, "give -c CMD"),
        ("lineheat -c ''", 2, "the command is empty"),
        ("lineheat -c 'touch \"started'", 2, "check its quotes"),
        ("lineheat -c no-such-program", 127, "not found in PATH"),
        ("lineheat -- ./no-such-program", 127, "check the path"),
        ("lineheat -- ./data", 126, "name an executable file"),
        ("lineheat -- ./closed", 126, "name an executable file"),
        ("lineheat -x 2147483647", 1, "no such process"),
        ("lineheat -d data", 1, "cannot use -d data"),
        (
            "lineheat -e cyclse -- touch started",
            2,
            "did you mean cycles?",
        ),
        (
            "lineheat -e 'perf.type(999).config(1)' -- touch started",
            1,
            "no such counter",
        ),
        (
            "lineheat --metric other -- touch started",
            2,
            "choose from timer.profile",
        ),
        (
            "lineheat -o data/out -- touch started",
            1,
            "pass another directory with -o",
        ),
        (&as_user, 1, "pass another directory with -o"),
        (
            "lineheat --json missing/out.json -- touch started",
            1,
            "create its directory",
        ),
        ("lineheat -p doctor", 2, "put `doctor` first"),
    ] {
        sandbox.run(command).refuses(status, remedy);
        assert!(!sandbox.path("started").exists(), "{command}");
    }
}

#[test]
fn bad_values_are_usage_errors() {
    let sandbox = Sandbox::with(&[]);
    for flags in [
        "-T=-1",
        "-T nan",
        "-T 1e99",
        "-w -2",
        "--path-map x",
        "-x 1",
        "--color blue",
    ] {
        sandbox
            .run(&format!("lineheat {flags} -- true"))
            .exits_with(2);
    }
}

#[test]
fn a_missing_interpreter_is_named() {
    let outcome =
        Sandbox::with(&[]).run("echo '#!/no/such' > script; chmod +x script; lineheat -- ./script");
    outcome.says("its interpreter is missing").exits_with(127);
}
