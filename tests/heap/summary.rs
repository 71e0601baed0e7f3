//! The summary's tables of live memory, of growth and of callers.

use super::{attach, on_marked, perils};
use crate::support::Sandbox;

/// Returns the rows of the table whose title starts with `title`.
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
    let json = sandbox.profile_of(attach(&sandbox, &target, "-T 3 --save saved"));
    sandbox.sh("touch stop");
    target.finish().succeeded();
    let reopened = sandbox.sh("lineheat annotate saved --summary");
    for text in [&json.outcome.stderr, &reopened.stdout] {
        assert!(
            table(text, "still live (leaked_bytes)").contains("// cached"),
            "{text}"
        );
        let growing = table(text, "Lines that keep growing");
        assert!(growing.contains("// kept"), "{text}");
        assert!(!growing.contains("// cached"), "{text}");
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
    // The table's last row starts with the flags that it suggests.
    let last_row = callers.lines().last().unwrap();
    let words: Vec<&str> = last_row.split_whitespace().collect();
    let flags = words.chunks(2).take_while(|pair| pair[0] == "--skip");
    let offer = flags.flatten().copied().collect::<Vec<_>>().join(" ");

    for (command, expected) in [
        ("lineheat annotate saved $JSON".to_owned(), [900, 0, 0]),
        (
            format!("lineheat annotate saved {offer} $JSON"),
            [0, 900, 0],
        ),
        (
            format!("lineheat heap {offer} --skip make $JSON -- ./app"),
            [0, 0, 900],
        ),
    ] {
        let json = sandbox.profile(&command);
        let bytes = ["// wraps", "// asks", "// calls"]
            .map(|marker| on_marked(&sandbox, &json, "allocated_bytes", "w.c", marker));
        assert_eq!(bytes, expected, "{json}");
    }
    sandbox
        .sh(&format!("lineheat annotate saved {offer} --skip make"))
        .says("record with -g");
    sandbox
        .sh("lineheat annotate saved --skip mkae")
        .says("--skip mkae matches no function");
}
