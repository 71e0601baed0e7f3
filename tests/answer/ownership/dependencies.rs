//! Which of the code beside and inside a project is the user's: path dependencies, harnesses and build trees.

use crate::{answer::first_line, support::Sandbox};

const RUST_SPIN: &str = "#[inline(never)]\npub fn spin() {\n for i in 0..300_000_000u64 { std::hint::black_box(i); }\n}\n";

#[test]
fn a_cargo_path_dependency_is_own() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("for name in app work; do mkdir -p $name/src $name/.git; done");
    let manifest =
        |name| format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n");
    sandbox.write("work/Cargo.toml", manifest("work"));
    sandbox.write("work/src/lib.rs", RUST_SPIN);
    sandbox.write(
        "app/Cargo.toml",
        manifest("app") + "[dependencies]\nwork.path = '../work'\n",
    );
    sandbox.write(
        "app/src/main.rs",
        "fn main() {\n work::spin();\n println!();\n}\n",
    );
    let screen = sandbox.sh("cd app; lineheat cargo run -q --release --offline");
    assert_eq!(first_line(&screen), "../work/src/lib.rs:3", "{screen}");
    screen.never_says("taken for");
}

#[test]
fn a_harness_in_the_registry_is_not_own_although_it_makes_the_main() {
    let sandbox = Sandbox::with(&[]);
    let harness = ".cargo/registry/src/index/harness-1.0.0";
    sandbox.sh(&format!(
        "mkdir -p app/.git {harness}; touch {harness}/Cargo.toml"
    ));
    let main_macro =
        "#[macro_export]\nmacro_rules! main { ($f:path) => { fn main() { $f(); println!(); } } }\n";
    sandbox.write(
        &format!("{harness}/harness.rs"),
        [RUST_SPIN, main_macro].concat(),
    );
    sandbox.write(
        "app/bench.rs",
        "fn bench() {\n harness::spin();\n println!();\n}\nharness::main!(bench);\n",
    );
    let screen = sandbox.sh(&format!(
        "rustc -g -O --crate-type lib $PWD/{harness}/harness.rs
        cd app; rustc -g -O --edition 2021 --extern harness=../libharness.rlib bench.rs; lineheat record -- ./bench"
    ));
    assert_eq!(first_line(&screen), "bench.rs:2", "{screen}");
    screen.never_says("taken for");
}

#[test]
fn generated_code_is_own_only_in_an_in_source_build() {
    for (build_tree, expected) in [("out", "main.c:3"), (".", "made.c:1")] {
        let sandbox = Sandbox::with(&[]);
        sandbox.write("main.c", "void spin(void);\nint main() {\n spin();\n}\n");
        let screen = sandbox.sh(&format!(
            "mkdir -p {build_tree}; touch CMakeLists.txt {build_tree}/CMakeCache.txt
            echo 'void spin(void) {{ for (volatile long i = 0; i < 100000000; i++); }}' > {build_tree}/made.c
            gcc -g main.c {build_tree}/made.c -o p; lineheat record -- ./p"
        ));
        assert_eq!(first_line(&screen), expected, "{screen}");
    }
}
