//! Debuginfo and sources from elfutils' debuginfod, and the cache shared with it.

use super::plain;
use crate::support::{Debuginfod, Json, Sandbox};
use rustix::process::Signal;
use std::net::TcpListener;

/// Builds a stripped `p`, whose debuginfo and source are only in an archive in `served/`.
pub fn archived(after_build: &str) -> Sandbox {
    Sandbox::built(
        "a.c",
        &format!(
            "mkdir -p served tree$PWD/src; mkdir src; cp a.c src; (cd src; gcc -g -O2 a.c -o ../p); {after_build}
             objcopy --only-keep-debug p tree/p.debug; strip p; mv src/a.c tree$PWD/src; tar cf served/p.tar -C tree .; rm -r tree"
        ),
    )
}

/// Starts a server for the archive that [`archived`] made.
pub fn serve_archive(sandbox: &Sandbox) -> Debuginfod {
    Debuginfod::start(sandbox, "source ./p $PWD/src/a.c")
}

#[track_caller]
fn assert_from_server(sandbox: &Sandbox, json: &Json) {
    let line = sandbox.line_of("a.c", "hot line");
    let is_right = |row: &serde_json::Value| {
        row["line"] == line && row["function"] == "step" && row["source"] == "debuginfod"
    };
    json.has_share(is_right, 65..=100);
}

#[test]
fn from_the_server_and_then_from_the_cache() {
    let sandbox = archived("");
    let server = serve_archive(&sandbox);
    let url = server.url.clone();
    let offline = sandbox.profile(&format!(
        "DEBUGINFOD_URLS={url} lineheat $JSON --offline -- ./p"
    ));
    offline.outcome.says("drop --offline");
    assert_from_server(
        &sandbox,
        &sandbox.profile(&format!("DEBUGINFOD_URLS={url} lineheat $JSON -- ./p")),
    );
    drop(server);
    assert_from_server(
        &sandbox,
        &sandbox.profile(&format!("DEBUGINFOD_URLS={url} lineheat $JSON -- ./p")),
    );
    assert_from_server(
        &sandbox,
        &sandbox.profile("lineheat $JSON --offline -- ./p"),
    );
    sandbox.sh(&format!("export DEBUGINFOD_URLS={url}; debuginfod-find debuginfo ./p; cmp a.c $(debuginfod-find source ./p $PWD/src/a.c)"));
}

#[test]
fn files_that_debuginfod_find_fetched_are_used() {
    let sandbox = archived("");
    let server = serve_archive(&sandbox);
    sandbox.sh(&format!(
        "export DEBUGINFOD_URLS={}; debuginfod-find debuginfo ./p; debuginfod-find source ./p $PWD/src/a.c",
        server.url
    ));
    assert_from_server(&sandbox, &sandbox.profile("lineheat $JSON -- ./p"));
}

#[test]
fn a_dwz_supplement_from_the_server_beside_a_dead_one() {
    let sandbox = archived("cp p q; dwz -m tree/c.debug -M /nowhere/c.debug p q;");
    let server = serve_archive(&sandbox);
    let dead = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    assert_from_server(
        &sandbox,
        &sandbox.profile(&format!(
            "DEBUGINFOD_URLS='http://{dead} {}' lineheat $JSON -- ./p",
            server.url
        )),
    );
}

#[test]
fn the_servers_copy_is_preferred_to_an_edited_source() {
    let sandbox = archived("");
    let server = serve_archive(&sandbox);
    let edit = "sleep 0.05; (echo; cat a.c) > src/a.c";
    assert_from_server(
        &sandbox,
        &sandbox.profile(&format!(
            "{edit}; DEBUGINFOD_URLS={} lineheat $JSON -- ./p",
            server.url
        )),
    );
}

#[test]
fn a_signal_abandons_a_silent_server() {
    let sandbox = plain();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.sh("gcc -O2 a.c -o bare");
    let settings = format!(
        "DEBUGINFOD_TIMEOUT=1000 DEBUGINFOD_URLS=http://{}",
        silent.local_addr().unwrap()
    );
    let lineheat = sandbox
        .start(&format!(
            "env {settings} lineheat --json out.json -c './p; ./bare'"
        ))
        .once_it_prints("Stopped");
    lineheat.signal(Signal::INT);
    let json = sandbox.profile_of(lineheat);
    json.has_share_in("file", "a.c", 35..=65);
    json.outcome.says("downloads were abandoned");
}

#[test]
fn the_doctor_tells_live_servers_from_dead() {
    let sandbox = archived("");
    let server = serve_archive(&sandbox);
    let dead = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let report = sandbox.sh(&format!(
        "DEBUGINFOD_URLS='http://{dead} {}' lineheat doctor",
        server.url
    ));
    report
        .prints(&format!("ok  debuginfod server  {}", server.url))
        .prints(&format!("no  debuginfod server  http://{dead}"));
    report.prints("ok  BPF");
}
