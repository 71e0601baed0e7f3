//! Exact tests of the hot call path, on small made-up profiles.

use super::{Code, HotPath, PathTree};
use crate::query::{
    QueryEngine,
    examples::{focused, with_own_code, with_source},
};
use lineheat_model::profile::{
    Profile,
    example::{Example, ticks},
};

/// Spells each function as `NAME=INCLUSIVE@LINES(CALLEES)`. A `*` marks a call in a loop, `…` an indirect call, and `!`
/// a recursive function.
fn spell(profile: &Profile, path: &HotPath, tree: &PathTree, nodes: &[usize]) -> String {
    let mut words = Vec::new();
    for &node in nodes {
        let function = &path.functions[node];
        let Code::Function(id) = function.code else {
            panic!("{:?} has no name", function.code);
        };
        let mark = |is_set: bool, mark: &'static str| if is_set { mark } else { "" };
        let mut word = format!(
            "{}{}{}={}",
            mark(tree.nodes[node].is_indirect, "…"),
            profile.functions[id].name,
            mark(function.is_recursive, "!"),
            function.inclusive
        );
        for call in &function.call_sites {
            word += &format!("@{}{}", call.frame.line, mark(call.is_in_loop, "*"));
        }
        words.push(format!(
            "{word}({})",
            spell(profile, path, tree, &tree.nodes[node].children)
        ));
    }
    words.join(" ")
}

/// `stacks` are spelt as for [`Example::stack`], except that `/app/a.c:` is left out.
fn path_of(stacks: &[(&str, u64)], source: &str) -> String {
    let mut example = Example::of(&[ticks()]);
    for &(stack, cost) in stacks {
        example = example.add(
            &stack.replace('@', "@/app/a.c:").replace('#', "@/lib/b.c:"),
            &[cost],
        );
    }
    let profile = with_source(with_own_code(example.finish()), source);
    let view = focused(&profile);
    let path = HotPath::of(&QueryEngine::new(&profile, &view), &view.focus, |_| true);
    let tree = path.tree(path.functions.len());
    spell(&profile, &path, &tree, &tree.roots)
}

#[test]
fn the_path_has_own_callers_with_their_calls_in_loops_marked() {
    let source = "main() {\n  for (;;)\n    load();\n}\nload() {\n  hash();\n}\n";
    let stacks = [
        (
            "strlen#1 < hash@9 < qsort#2 < load@6 < main@3 < start#3",
            60,
        ),
        ("load@6 < main@3", 37),
        ("rare@9 < main@2", 3),
    ];
    assert_eq!(
        path_of(&stacks, source),
        "main=100(load=97@3*(hash=60@6()))"
    );
}

#[test]
fn recursion_counts_once_and_scatters_nothing() {
    let stacks = [
        ("scan@9 < value@5 < array@7 < value@4 < main@1", 50),
        (
            "scan@9 < value@5 < array@7 < value@4 < array@7 < value@4 < main@1",
            10,
        ),
        ("scan@9 < value@5 < main@1", 30),
        ("array@8 < value@4 < main@1", 10),
    ];
    assert_eq!(
        path_of(&stacks, ""),
        "main=100(value!=100@1(scan=90@5() array=70@4()))"
    );
}

#[test]
fn a_function_with_several_callers_stands_under_their_common_ancestor() {
    let stacks = [
        ("copy@9 < read@5 < main@1", 55),
        ("copy@9 < write@7 < main@2", 45),
    ];
    assert_eq!(
        path_of(&stacks, ""),
        "main=100(…copy=100@5@7() read=55@1() write=45@2())"
    );
}

#[test]
fn two_functions_that_call_each_other_make_no_cycle() {
    let stacks = [("even@1 < odd@2", 50), ("odd@2 < even@1", 50)];
    assert_eq!(path_of(&stacks, ""), "even=100@2(odd=100@1())");
}
