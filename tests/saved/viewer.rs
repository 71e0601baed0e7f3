//! The viewer, in a real browser.

use super::callers;
use crate::support::tests_path;

#[test]
fn the_page_works_offline_and_keeps_text_as_text() {
    assert!(
        tests_path("../node_modules/playwright-core").exists(),
        "missing prerequisite: playwright-core; run `cargo xtask test`"
    );
    let sandbox = callers();
    sandbox.sh(r#"sed -i 's|leaf line|& </script><img src=x onerror=alert(1)><!-- \&amp;|' callers.c; gcc -g -O2 callers.c -o '<b>app'
                  lineheat -g -e timer.profile,page-faults --save saved -c "'./<b>app' split & './<b>app' memcpy; wait"
                  lineheat view saved; rm callers.c; chromium --version"#);
    sandbox.sh(&format!("node '{}' saved.html", tests_path("viewer/browse.mjs").display()));
}
