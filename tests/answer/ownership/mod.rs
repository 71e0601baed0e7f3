//! Telling the user's code from libraries, saving those rules with a profile, and advice on debuginfo.

mod dependencies;
mod moved;

use super::{copies, first_line, slow_line};
use crate::{sampling::plain, support::Sandbox};

/// Makes a project whose `main` calls a busy function in `library`.
fn project(library: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(&format!(
        r#"mkdir -p app/.git app/src app/build data $(dirname app/{library}); cd app
        echo 'void spin(void) {{ for (volatile long i = 0; i < 200000000; i++); }}' > {library}
        printf 'void spin(void);\nint main() {{\n spin();\n}}\n' > src/main.c; gcc -g src/main.c {library} -o build/p"#
    ));
    sandbox
}

#[test]
fn vendored_code_is_not_own_and_paths_open_from_here() {
    let screen = project("third_party/z/z.c").sh("cd app/build; lineheat record -- ./p");
    assert_eq!(
        first_line(screen.says("↳ in spin")),
        "../src/main.c:3",
        "{screen}"
    );
    screen.never_says("taken for");
}

#[test]
fn a_guess_about_ownership_is_reported_and_can_be_overruled() {
    let sandbox = project("src/sqlite3.c");
    sandbox
        .sh("cd app; lineheat record -- build/p")
        .says("sqlite3.c was taken for a library's");
    assert_eq!(
        first_line(&sandbox.sh("cd app; lineheat record --focus . -- build/p")),
        "src/sqlite3.c:1"
    );
    let screen = sandbox.sh("cd data; COLUMNS=200 lineheat record -- ../app/build/p");
    assert_eq!(
        first_line(screen.says("/app was taken for yours")),
        "../app/src/main.c:3"
    );
}

#[test]
fn a_profile_remembers_its_attribution_rules() {
    let sandbox = project("vendor/z.c");
    let top = |flags: &str| {
        sandbox
            .sh(&format!(
                "lineheat report --format quickfix --top 1 {flags}"
            ))
            .stdout
    };
    for flags in ["--own", "--focus app/src", "--skip spin"] {
        sandbox.sh(&format!(
            "lineheat -g {flags} --save lineheat.data -- app/build/p"
        ));
        assert!(top("").starts_with("app/src/main.c:3: "), "{flags}");
        assert!(
            top("--no-focus").starts_with("app/vendor/z.c:1: "),
            "{flags}"
        );
    }
    // Only one of the profiles has rules, and `diff` applies them to both.
    let diff =
        sandbox.sh("lineheat -g --save other -- app/build/p > log; lineheat diff other lineheat.data --format json");
    diff.prints("main.c").never_prints("z.c");
}

#[test]
fn advice_on_debuginfo_fits_the_language() {
    let sandbox = Sandbox::with(&["a.c", "unbuffered.rs", "sorting.go"]);
    for (build, advice) in [
        ("gcc -O2 a.c -o p", "build it with -g"),
        ("rustc -O unbuffered.rs -o p", "`cargo lineheat`"),
    ] {
        sandbox
            .sh(&format!("{build}; COLUMNS=300 lineheat record -- ./p"))
            .says("has no debuginfo")
            .says(advice);
    }
    // Go's own table has all that a profile needs, but `times` needs DWARF.
    sandbox
        .sh("GOCACHE=$PWD/.cache go build -ldflags=-w -o p sorting.go; lineheat record -- ./p")
        .never_says("debuginfo");
    sandbox
        .run("COLUMNS=300 lineheat times -f main.main -- ./p")
        .says("has no debuginfo")
        .says("without -ldflags");
    let wheel = sandbox
        .sh("mkdir site-packages; gcc -O2 a.c -o site-packages/p; lineheat -p -- site-packages/p");
    wheel.never_says("site-packages");
}

#[test]
fn stripped_functions_are_told_apart() {
    let sandbox = Sandbox::with(&[]);
    sandbox
        .sh(r#"for name in f g; do echo "void $name() { for (volatile int i = 0; i < 99000000; i++); }"; done > two.c
        echo 'int main() { f(); g(); }' >> two.c; gcc -s two.c -o p"#);
    let json = sandbox.profile("lineheat $JSON -- ./p");
    let names = json
        .rows()
        .filter_map(|row| row["function"].as_str())
        .filter(|name| name.starts_with("p+0x"));
    assert!(names.count() >= 2, "{json}");
    json.has_share(|row| row["function"] == "[unknown]", 0..=5);
}

#[test]
fn names_are_brief_for_people_and_full_for_programs() {
    let sandbox = copies();
    let screen = sandbox.sh("lineheat record -- ./p");
    assert_eq!(first_line(&screen), slow_line(&sandbox, "copies.cpp"));
    let report = |flags: &str| {
        sandbox.sh(&format!(
            "lineheat report --no-focus --by function --total --top 0 {flags}"
        ))
    };
    report("")
        .prints(" nlohmann::basic_json::~basic_json ")
        .never_prints("json_abi");
    report("--format json").prints("nlohmann::json_abi_v3");
    for pattern in [
        "nlohmann::basic_json::~basic_json",
        "json_abi_v3*::basic_json::~basic_json",
        "malloc",
    ] {
        sandbox
            .sh(&format!("lineheat report --callers '{pattern}'"))
            .prints(&slow_line(&sandbox, "copies.cpp"));
    }
}

#[test]
fn a_constrained_template_has_its_name_with_and_without_debuginfo() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(
        "a.cpp",
        "#include <concepts>
        namespace geo { template <std::integral T> requires requires(T t) { t + 1; }
        void spin(T n) { [n] { for (volatile T i = 0; i < n; i = i + 1); }(); } }
        int main() { geo::spin(100000000); }",
    );
    for (flags, name) in [("-g", "\"geo::spin<int>\""), ("", "\"geo::spin\"")] {
        sandbox
            .sh(&format!(
                "clang++-19 -std=c++20 {flags} a.cpp -o p; lineheat record -- ./p
                lineheat report --by function --total --format json"
            ))
            .prints(name)
            .prints("geo::spin::{lambda#1}::operator()")
            .never_says("_Z");
    }
}

#[test]
fn a_short_run_says_that_it_has_few_samples() {
    plain()
        .sh("lineheat record -- ./p 20")
        .says("there are few samples");
}
