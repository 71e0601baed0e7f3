//! `lineheat probes`.

use super::calls;
use crate::support::{AS_USER, Sandbox};

/// Returns the probe points that `lineheat probes` lists, without their `process("…").` prefix.
fn points(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let process = format!(
        "process(\"{}\").",
        sandbox.path("p").canonicalize().unwrap().display()
    );
    let listed = sandbox
        .sh(&format!("{AS_USER} lineheat probes {arguments}"))
        .stdout;
    assert!(listed.lines().is_sorted(), "{listed}");
    listed
        .lines()
        .map(|line| line.strip_prefix(&process).unwrap().to_owned())
        .collect()
}

#[test]
fn rust_functions_are_spelt_as_systemtap_does() {
    let sandbox = Sandbox::built(
        "interpreter.rs",
        "mkdir src; cp *.rs src/cpu.rs; rustc -g -O src/cpu.rs -o p",
    );
    let at = |name: &str| {
        format!(
            "\"{name}@src/cpu.rs:{}\"",
            sandbox.line_of("src/cpu.rs", &format!("fn {name}("))
        )
    };
    let listed = points(&sandbox, "p '*@src/*'");
    for expected in [
        format!(
            "function({}).call $self:struct Cpu* $program:struct &[u8]",
            at("run")
        ),
        format!(
            "function({}).callee({}) $self:struct Cpu* $value:u64",
            at("run"),
            at("push")
        ),
        format!(
            "function({}).return $self:struct Cpu* $program:struct &[u8]",
            at("run")
        ),
        format!(
            "function({}).inline $self:struct Cpu* $holds:bool",
            at("skip_if")
        ),
        format!(
            "function({}).callee({}) $self:struct Cpu* $program:struct &[u8]",
            at("main"),
            at("run")
        ),
    ] {
        assert!(listed.contains(&expected), "no {expected} in {listed:#?}");
    }
    assert!(
        listed
            .iter()
            .all(|point| point.split_once('@').unwrap().1.starts_with("src/cpu.rs:")),
        "{listed:#?}"
    );
    assert_eq!(
        points(&sandbox, r#"'process("./p").function("*@src/*").*'"#),
        listed
    );
    assert_eq!(
        points(
            &sandbox,
            r#"'process("./p").function("r?n@cpu.rs").return'"#
        )
        .len(),
        1
    );
}

#[test]
fn c_and_cpp_have_their_types_callees_and_lines() {
    for compiler in ["gcc -O0", "gcc -O2 -gsplit-dwarf", "clang-19 -O2"] {
        let sandbox = calls(compiler);
        let at = |name: &str| {
            format!(
                "\"{name}@calls.c:{}\"",
                sandbox.line_of("calls.c", &format!("void {name}("))
            )
        };
        let expected = [
            format!("function({}).call $n:int", at("mostly_fine")),
            format!(
                "function({}).callee({}) $n:int",
                at("mostly_fine"),
                at("complain")
            ),
            format!("function({}).return $n:int", at("mostly_fine")),
        ];
        assert_eq!(points(&sandbox, "p 'mostly*'"), expected);
        assert_eq!(
            points(&sandbox, "p mix"),
            [format!("function({}).inline $n:int", at("mix"))]
        );
        let statement = format!(
            "statement(\"mix@calls.c:{}\") $n:int",
            sandbox.line_of("calls.c", "// stirred")
        );
        assert!(points(&sandbox, "p mix --lines").contains(&statement));
        assert!(points(&sandbox, "p main")[0].ends_with(".call $argc:int $argv:char**"));
    }
    let sandbox = Sandbox::built("throws.cpp", "g++ -g -O2 throws.cpp -o p");
    assert!(points(&sandbox, "p deep::pass")[0].ends_with(".call $n:int $name:string const&"));
    assert_eq!(points(&sandbox, "p store").len(), 4);
}
