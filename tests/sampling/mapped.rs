//! Code is found wherever it is mapped from.

use crate::support::{HIGH_RATE, Json, Sandbox};

#[track_caller]
fn assert_found(sandbox: &Sandbox, json: &Json) {
    json.has_share_on("moves.c", sandbox.line_of("moves.c", "hot line"), 80..=100);
}

#[test]
fn text_that_was_moved_onto_anonymous_pages_keeps_its_lines() {
    let sandbox = Sandbox::built("moves.c", "gcc -g -O2 moves.c -o p");
    assert_found(
        &sandbox,
        &sandbox.profile("lineheat $JSON -- ./p huge 200000000"),
    );
    let target = sandbox
        .start("./p huge 900000000000")
        .once_it_prints("moved");
    assert_found(
        &sandbox,
        &sandbox.profile(&format!(
            "lineheat $JSON {HIGH_RATE} -x {} -T 0.5",
            target.pid()
        )),
    );
}

#[test]
fn a_library_is_read_from_within_a_zip() {
    let sandbox = Sandbox::built(
        "moves.c",
        "gcc -O2 moves.c -o p; gcc -g -O2 -shared -fPIC moves.c -o spin.so",
    );
    sandbox.sh(r#"python3 -c "if 1:
        import struct, zipfile
        member, padding = zipfile.ZipInfo('lib/spin.so'), 4096 - 30 - len('lib/spin.so') - 4
        member.extra = struct.pack('<HH', 0xd935, padding) + bytes(padding)
        with zipfile.ZipFile('app.zip', 'w') as archive: archive.writestr(member, open('spin.so', 'rb').read())""#);
    let json = sandbox
        .profile("at=$(nm spin.so | awk '/ spin$/ {print $1}'); rm spin.so; lineheat $JSON -- ./p member app.zip $at");
    assert_found(&sandbox, &json);
    json.has_share_in("module", "app.zip!/lib/spin.so", 80..=100);
}

#[test]
fn files_with_one_build_id_and_two_layouts_are_kept_apart() {
    let sandbox = Sandbox::built(
        "a.c",
        "gcc -g -O2 a.c -o one -Wl,--build-id=0x0123456789abcdef",
    );
    sandbox.sh("cp a.c b.c; gcc -g -O2 -no-pie b.c -o other -Wl,--build-id=0x0123456789abcdef");
    let json = sandbox.profile("lineheat $JSON -c './one; ./other'");
    for file in ["a.c", "b.c"] {
        json.has_share_on(file, sandbox.line_of(file, "hot line"), 20..=80);
    }
}
