//! Finding the user's sources when the paths in the debuginfo do not lead to them.

use crate::{
    answer::first_line,
    support::{Outcome, Sandbox},
};

const C_MAIN: &str = "void spin(void);\nint main() {\n spin();\n}\n";
const C_SPIN: &str =
    "void spin(void) {\n for (volatile long i = 0; i < 100000000; i++); // hot\n}\n";

/// Makes a project without a repository, whose `main` and whose work are in sibling directories.
fn c_project() -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("mkdir -p app/cli app/lib app/build; touch app/CMakeLists.txt");
    sandbox.write("app/cli/main.c", C_MAIN);
    sandbox.write("app/lib/spin.c", C_SPIN);
    sandbox
}

#[track_caller]
fn assert_leads_with(screen: &Outcome, place: &str) {
    assert_eq!(first_line(screen), place, "{screen}");
    screen
        .says("// hot")
        .never_says("not found")
        .never_says("stale");
}

#[test]
fn a_prefix_map_is_undone() {
    let sandbox = c_project();
    for compiler in ["gcc", "clang-19"] {
        for map in ["=.", "=", "/=", "=/build/app-1.0", "=/proc/self/cwd"] {
            let screen = sandbox.sh(&format!(
                "cd app; root=$PWD; cd build
                {compiler} -g -ffile-prefix-map=$root{map} $root/cli/main.c $root/lib/spin.c -o p
                lineheat record -- ./p"
            ));
            assert_leads_with(&screen, "../lib/spin.c:2");
        }
    }
}

#[test]
fn a_moved_checkout_is_found_beside_its_binary() {
    let screen = c_project().sh(
        "(cd app; gcc -g cli/main.c lib/spin.c -o build/p); mv app renamed
        mkdir -p other/cli other/lib; cp renamed/cli/main.c other/cli; seq 9 > other/lib/spin.c
        cd other; lineheat record -- ../renamed/build/p",
    );
    assert_leads_with(&screen, "../renamed/lib/spin.c:2");
}

#[test]
fn a_namesake_is_not_quoted() {
    let screen = c_project().sh(
        "(cd app; gcc -g cli/main.c lib/spin.c -o ../p); mv app other; mkdir far; mv p far
        printf 'void turn(void) {\n wrong();\n}\n' > other/lib/spin.c; printf '\n\n' | cat - other/cli/main.c > new
        mv new other/cli/main.c; cd other; lineheat record -- ../far/p",
    );
    assert!(first_line(&screen).ends_with("spin.c:2"), "{screen}");
    screen.says("was not found").never_says("wrong");
}

#[test]
fn a_moved_source_may_be_edited_during_the_recording() {
    let screen = c_project().sh(
        "cd app; gcc -g -ffile-prefix-map=$PWD=/ci cli/main.c lib/spin.c -o p
        lineheat record -- sh -c './p; ./p; sleep 1; : > lib/spin.c; : > cli/main.c'",
    );
    screen.says("// hot");
}

#[test]
fn rusts_remapped_paths_are_found() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("mkdir -p app/src/work; touch app/Cargo.toml");
    sandbox.write(
        "app/src/main.rs",
        "mod work;\nfn main() {\n work::spin();\n}\n",
    );
    sandbox.write(
        "app/src/work/mod.rs",
        "pub fn spin() {\n for i in 0..300_000_000u64 { std::hint::black_box(i); } // hot\n}\n",
    );
    let screen = sandbox.sh(
        "cd app; rustc -g -O --remap-path-prefix $PWD=app-1.0 src/main.rs -o p; cd src; lineheat record -- ../p",
    );
    assert_leads_with(&screen, "work/mod.rs:2");
}

#[test]
fn a_replaced_go_module_is_own_with_and_without_trimpath() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("mkdir app fork");
    sandbox.write(
        "app/go.mod",
        "module app\ngo 1.18\nrequire example.com/work v1.0.0\nreplace example.com/work => ../fork\n",
    );
    sandbox.write(
        "app/main.go",
        "package main\nimport \"example.com/work\"\nfunc main() { work.Spin() }\n",
    );
    sandbox.write("fork/go.mod", "module example.com/work\ngo 1.18\n");
    sandbox.write(
        "fork/work.go",
        "package work\nvar Sum int\n//go:noinline\nfunc Spin() {\n for i := 0; i < 500000000; i++ { Sum += i } // hot\n}\n",
    );
    for flags in ["", "-trimpath", "-trimpath -ldflags=-w"] {
        let screen = sandbox.sh(&format!(
            "export GOCACHE=$PWD/.cache; cd app; go build {flags} -o p; lineheat record --metric user_ns -- ./p"
        ));
        assert_leads_with(&screen, "../fork/work.go:5");
    }
}

#[test]
fn a_source_over_the_size_limit_is_not_called_missing() {
    c_project()
        .sh("cd app; gcc -g cli/main.c lib/spin.c -o p; truncate -s 1G lib/spin.c; COLUMNS=300 lineheat record -- ./p")
        .says("spin.c cannot be read: 1024 MiB is over the limit of 64 MiB")
        .never_says("--source-dir");
}
