//! Tests of outlines, on code as people format it.

use super::Outline;

fn outline(text: &str) -> Outline<'_> {
    Outline::of_lines(text.lines().map(str::as_bytes).collect())
}

/// Asserts that calls of `many` are in a loop, and that calls of `once` are not. The function starts on line 1.
#[track_caller]
fn check(text: &str) {
    let mut calls = 0;
    for (number, line) in (1..).zip(text.lines()) {
        for (callee, is_in_loop) in [("many", true), ("once", false)] {
            if line.contains(&format!("{callee}(")) {
                let found = outline(text).calls_in_loop(number, 1, callee);
                assert_eq!(found, is_in_loop, "{callee} in {line}");
                calls += 1;
            }
        }
    }
    assert!(calls > 1);
}

#[test]
fn loops_of_c_in_every_style_of_braces() {
    check(
        "void f() {\n  once();\n  for (;;) {\n    if (x) {\n      many();\n    } else {\n      many();\n    }\n  }\n  once();\n}",
    );
    check(
        "void f()\n{\n    while (x)\n    {\n        many();\n    }\n    if (x)\n    {\n        once();\n    }\n}",
    );
    check(
        "f (void)\n{\n  while (x)\n    {\n      if (y)\n\tmany();\n    }\n  if (y)\n    once();\n}",
    );
    check(
        "void f() {\n  for (a = begin();\n       a < 9; a++)\n    many();\n  once();\n  do {\n    many();\n  } while (many());\n}",
    );
    check(
        "void f() {\n  list_for_each(item, list) {\n    many();\n  }\n  if (loop) {\n    once();\n  }\n}",
    );
}

#[test]
fn labels_directives_and_comments_do_not_end_a_loop() {
    check(
        "void f() {\n  while (x) {\nagain:\n#if A\n// why\n\n    many();\n#endif\n  }\n  // for each\n    once();\n}",
    );
}

#[test]
fn the_setup_of_a_loop_runs_once() {
    check("void f() {\n  for (p = once(); many(p); p++);\n  for (auto x : once()) many(x);\n}");
    check(
        "fn f() {\n    for (a, b) in once() {\n        many();\n    }\n    while let Some(x) = many() {}\n}",
    );
    check("func f() {\n\tfor _, x := range once() {\n\t\tmany()\n\t}\n}");
    check("int main() { once(); for (;;) many(); }");
    assert!(outline("fn f() {\n    for x in parse(y) {").calls_in_loop(2, 1, "next"));
}

#[test]
fn loops_of_rust() {
    check(
        "fn f() {\n    let x = 'outer: loop {\n        many();\n    };\n    for a in b\n        .c()\n    {\n        many();\n    }\n    once();\n}",
    );
}

#[test]
fn words_that_only_look_like_loops_are_none() {
    let text = "impl Trait for Type {\n    fn f() {\n        loop = g(\"a; for b\",\n            h());\n    }\n}";
    assert_eq!(outline(text).loops_around(4, 0), []);
}

#[test]
fn a_closure_is_not_in_the_loop_that_makes_it() {
    let text =
        "fn f() {\n    for a in b {\n        spawn(|| {\n            g();\n        });\n    }\n}";
    assert_eq!(outline(text).loops_around(4, 3), []);
    assert_eq!(outline(text).loops_around(4, 1), [2]);
}

#[test]
fn a_function_ends_at_the_brace_that_is_level_with_it() {
    let text = "int a() { return 1; }\nint b(int x,\n      int y)\n{\n  if (x) {\n  }\n}\nint c;";
    assert_eq!(outline(text).function_end(1), Some(1));
    assert_eq!(outline(text).function_end(2), Some(7));
    assert_eq!(outline(text).function_end(8), None);
}
