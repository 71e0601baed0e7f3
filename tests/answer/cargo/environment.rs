//! A program gets the arguments, working directory and environment that cargo would give it.

use super::{Project, marked_lines};

const SHOW: &str = r#"fn main() {
    println!("> {:?}", Vec::from_iter(std::env::args_os()));
    println!("> {:?}", std::env::current_dir());
    for variable in std::env::vars_os() { println!("> {variable:?}") }
}"#;

/// A prefix that adds variables which a shell would drop, change or expand, and removes some that a
/// shell would add.
const ODD_VARIABLES: &str = r#"env -u PWD -u OLDPWD -u SHLVL a-b=1 'a.b c=2' "it's\\=3" '${V0}=4' \
    V1=5 IFS=6 EMPTY= $'BYTES\xff=\xfe' $'TEXT=a\n\'b\' "c" $d ${V0} \\n #' LD_LIBRARY_PATH=/none"#;

fn project() -> Project {
    let project = Project::new(
        "[[bin]]\nname = 'my-app'\npath = 'src/main.rs'\ntest = false\n\
         [[test]]\nname = 'a'\nharness = false\n[[test]]\nname = 'b'\nharness = false\n",
    );
    for path in ["src/main.rs", "tests/a.rs", "tests/b.rs"] {
        project.write(path, SHOW);
    }
    let script = r#"fn main() { println!("cargo::rustc-env=from-script=1") }"#;
    project.write("build.rs", script);
    project.write(".cargo/config.toml", "[env]\n'from.config' = 'a b'");
    project
}

#[test]
fn programs_start_as_under_cargo() {
    let project = project();
    let words = r#"'' 'a b' "it's" -- --release $'\xff' '$HOME' x=y"#;
    for arguments in [
        format!("run -q -- {words}"),
        format!("run -q first --config {words}"),
        r#"test -q --test a -- '' "it's" -- x=y"#.to_owned(),
        r#"test -q -- '' "it's" -- x=y"#.to_owned(),
    ] {
        let plain = project.sh(&format!("cd src; {ODD_VARIABLES} cargo {arguments}"));
        plain.prints("from-script").prints("from.config");
        let profiled = project.sh(&format!(
            "cd src; {ODD_VARIABLES} cargo lineheat {arguments}"
        ));
        assert_eq!(marked_lines(&profiled), marked_lines(&plain), "{arguments}");
        profiled.says("this is a debug build");
    }
}

#[test]
fn variables_for_the_build_do_not_reach_the_program() {
    let project = project();
    project
        .sh(
            r#"echo "target.$HOST.runner = ['run-as', 'me']" > .cargo/config.toml
            cargo lineheat run -q"#,
        )
        .prints(r#"("WHO", "me")"#)
        .never_prints("_RUNNER");
    project
        .sh("RUSTFLAGS=-Cstrip=symbols cargo lineheat run -q")
        .prints(r#"("RUSTFLAGS", "-Cstrip=symbols")"#)
        .never_prints("CARGO_ENCODED_RUSTFLAGS");
    project
        .sh("CARGO_ENCODED_RUSTFLAGS=-Cstrip=symbols cargo lineheat run -q")
        .prints(r#"("CARGO_ENCODED_RUSTFLAGS", "-Cstrip=symbols")"#);
}

#[test]
fn values_of_variables_are_on_no_command_line() {
    let project = project();
    // This `env` shows its arguments, and then runs the real one.
    project.write(
        "spy/env",
        "#!/bin/sh\necho \"$@\"; exec /usr/bin/env \"$@\" >/dev/null\n",
    );
    project
        .sh("chmod +x spy/env; PATH=$PWD/spy:$PATH TOKEN=hunter2 cargo lineheat test -q")
        .prints("TOKEN")
        .never_prints("hunter2");
}
