//! What the summary says beyond the top lines.

use super::{attach, on_marked, perils, result};
use crate::support::Sandbox;

/// The rows under the title that starts so.
fn table<'a>(text: &'a str, title: &str) -> &'a str {
    let (_, rest) = text
        .split_once(&format!("\n{title}"))
        .unwrap_or_else(|| panic!("no {title} in {text}"));
    rest.split("\n\n").next().unwrap()
}

#[test]
fn after_an_attach_a_cache_is_still_live_and_only_a_leak_grows() {
    let sandbox = perils();
    let target = sandbox.start("./app growing").once_it_prints("ready");
    let json = result(&sandbox, attach(&sandbox, &target, "-T 3 --save saved"));
    sandbox.sh("touch stop");
    target.finish().succeeded();
    let reopened = sandbox.sh("lineheat annotate saved --summary");
    for text in [&json.outcome.stderr, &reopened.stdout] {
        assert!(
            table(text, "still live (leaked_bytes)").contains("// cached"),
            "{text}"
        );
        let growing = table(text, "Lines that keep growing");
        assert!(
            growing.contains("// kept") && !growing.contains("// cached"),
            "{text}"
        );
        assert!(
            growing.contains("50 frees were of blocks from before the recording"),
            "{text}"
        );
    }
    sandbox.sh("lineheat view saved");
    assert!(
        sandbox
            .read("saved.html")
            .contains(r#""heading":"Still live""#)
    );
}

#[test]
fn wrappers_are_seen_through_by_the_skip_that_is_offered() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("cat > w.c <<'END'
         void *malloc(unsigned long);
         void *rawAlloc(int size) { return malloc(size); } // wraps
         void *xmalloc(int size) { return rawAlloc(size); }
         void *make(void) { return xmalloc(900); } // asks
         int main(void) {
             return !make(); // calls
         }\nEND
         cc -g w.c -o app");
    let run = sandbox.sh("lineheat heap --save saved -- ./app");
    let callers = table(&run.stderr, "Callers by allocated_bytes");
    assert!(callers.contains("900 B  w.c:4"), "{run}");
    let offer = callers
        .lines()
        .last()
        .unwrap()
        .split(" charges")
        .next()
        .unwrap();
    let charged = |command: &str| {
        let json = sandbox.profile(command);
        (
            ["// wraps", "// asks", "// calls"]
                .map(|marker| on_marked(&sandbox, &json, "allocated_bytes", "w.c", marker)),
            json,
        )
    };
    assert_eq!(charged("lineheat annotate saved $JSON").0, [900, 0, 0]);
    assert_eq!(
        charged(&format!("lineheat annotate saved {offer} $JSON")).0,
        [0, 900, 0]
    );
    assert_eq!(
        charged(&format!("lineheat heap {offer} --skip make $JSON -- ./app")).0,
        [0, 0, 900]
    );
    charged(&format!(
        "lineheat annotate saved {offer} --skip make $JSON"
    ))
    .1
    .outcome
    .says("record with -g");
    charged("lineheat annotate saved --skip mkae $JSON")
        .1
        .outcome
        .says("--skip mkae matches no function");
}
