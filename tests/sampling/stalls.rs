//! A server that is slow to send some files.

use super::servers::{archived, serve_archive};
use crate::support::{Debuginfod, Json, Sandbox};
use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

/// Passes requests on to `server`, but holds those that contain `text` for `delay`. Returns its URL.
fn delaying(server: &Debuginfod, text: &str, delay: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = server.url.trim_start_matches("http://").to_owned();
    let text = text.to_owned();
    let relay = move |mut client: TcpStream| {
        let mut request = vec![0; 4096];
        let length = client.read(&mut request)?;
        let request = String::from_utf8_lossy(&request[..length]).replacen(
            "\r\n",
            "\r\nConnection: close\r\n",
            1,
        );
        if request.contains(&text) {
            thread::sleep(delay);
        }
        let mut server = TcpStream::connect(address)?;
        server.write_all(request.as_bytes())?;
        io::copy(&mut server, &mut client)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            thread::spawn(move || relay(client));
        }
    });
    url
}

/// Builds the served `p`, and beside it `own`, which has its debuginfo, and `other`, which has none anywhere.
fn programs() -> Sandbox {
    archived(
        "cp a.c own.c; gcc -g -O2 own.c -o own; gcc -O2 a.c -s -Wl,--build-id=0x5741ed00 -o other;",
    )
}

fn profile(sandbox: &Sandbox, url: &str, arguments: &str) -> Json {
    sandbox.profile(&format!(
        "DEBUGINFOD_TIMEOUT=1000 DEBUGINFOD_URLS={url} lineheat $JSON {arguments}"
    ))
}

#[test]
fn a_minor_file_is_given_up_and_the_server_kept() {
    let sandbox = programs();
    let server = serve_archive(&sandbox);
    let url = delaying(&server, "5741ed00", Duration::MAX);
    let json = profile(&sandbox, &url, "-c './other 20; ./p 400'");
    json.has_share_in("source", "debuginfod", 75..=100);
    json.outcome.says("went on without debuginfo of other");
    assert!(sandbox.path("cache/5741ed00/stall-debuginfo").exists());
}

#[test]
fn a_minor_source_is_given_up_unless_all_are_wanted() {
    let sandbox = programs();
    let server = serve_archive(&sandbox);
    let url = delaying(&server, "/source/", Duration::from_secs(6));
    let json = profile(&sandbox, &url, "--save saved -c './p 30; ./own 400'");
    json.outcome
        .says("went on without source")
        .says("--fetch-all");
    assert_eq!(json.share_in("source", "debuginfod"), 0.0);
    let json = profile(&sandbox, &url, "--fetch-all -c './p 30; ./own 400'");
    json.has_share_in("source", "debuginfod", 1..=25);
}

#[test]
fn a_major_file_is_awaited_with_a_message() {
    let sandbox = programs();
    let server = serve_archive(&sandbox);
    let json = profile(
        &sandbox,
        &delaying(&server, "/debuginfo", Duration::from_secs(6)),
        "-- ./p",
    );
    json.has_share_in("source", "debuginfod", 75..=100);
    json.outcome
        .says("waiting for debuginfod to send debuginfo of p; Ctrl-C goes on without it");
}

#[test]
fn a_stall_is_remembered() {
    let sandbox = programs();
    let server = serve_archive(&sandbox);
    let url = delaying(&server, "5741ed00", Duration::MAX);
    let impatient =
        format!("DEBUGINFOD_TIMEOUT=3 DEBUGINFOD_URLS={url} lineheat $JSON -c './other; ./p'");
    let json = sandbox.profile(&impatient);
    json.outcome.says("3 s of silence");
    json.has_share_in("source", "debuginfod", 30..=70);
    profile(&sandbox, &url, "-- ./other")
        .outcome
        .says("went on without debuginfo of other");
}
