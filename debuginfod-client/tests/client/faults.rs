//! Servers that lie, die, stall or say no.

use std::io::Write;
use std::pin::pin;
use std::thread;
use std::time::Duration;

use debuginfod_client::{Artifact, Error};
use flate2::{Compression, write::GzEncoder};
use futures_util::future::maybe_done;
use tokio::time::{sleep, timeout};

use crate::support::scripted::*;
use crate::support::*;

const PAGE: &[u8] = b"\n<!DOCTYPE html><html>Please sign in</html>";
const ONE_SECOND_TIMEOUT: (&str, &str) = ("DEBUGINFOD_TIMEOUT", "1");

fn gzipped(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    response(
        200,
        "Content-Encoding: gzip\r\n",
        &encoder.finish().unwrap(),
    )
}

#[tokio::test]
#[ignore = "needs gcc; run `cargo xtask test`"]
async fn bad_replies_leave_neither_a_file_nor_a_miss() {
    let elf = Artifact::Debuginfo;
    let text = source("/a.c");
    for (artifact, reply, complaint) in [
        (elf, truncated(program()), "transfer failed"),
        (elf, ok(&program()[..program().len() - 1]), "truncated"),
        (elf, ok(&compile("ffff")), "build ID"),
        (elf, ok(PAGE), "web page"),
        (elf, ok(b""), "not an ELF"),
        (text, ok(PAGE), "web page"),
        (
            text,
            response(200, "Content-Type: text/html\r\n", b"Sign in"),
            "web page",
        ),
        (
            text,
            response(200, "X-Debuginfod-Size: 9\r\n", b"int"),
            "3 bytes of 9",
        ),
        (text, response(206, "", b"int"), "206"),
        (text, b"\x1b[2J\r\n\r\n".to_vec(), "transfer failed"),
        (text, status(401), "401"),
        (text, status(429), "429"),
        (text, status(503), "503"),
        (text, response(302, "Location: /again\r\n", b""), "too many"),
    ] {
        let server = Scripted::always(reply);
        let sandbox = Sandbox::new();
        let client = sandbox.client_with(&[&server.url], &[("DEBUGINFOD_RETRY_LIMIT", "0")]);
        let message = fetch(&client, artifact).await.unwrap_err().to_string();
        assert!(
            message.contains(complaint) && message.contains(&server.url),
            "{message}"
        );
        assert!(!message.contains(char::is_control));
        assert_eq!(sandbox.entries(), [""; 0]);
    }
}

#[tokio::test]
async fn the_size_limit_counts_decoded_bytes() {
    let server = Scripted::always(gzipped(&[b'x'; 5000]));
    let sandbox = Sandbox::new();
    let client = |limit| sandbox.client_with(&[&server.url], &[("DEBUGINFOD_MAXSIZE", limit)]);
    assert!(matches!(
        fetch(&client("4999"), source("/a.c")).await,
        Err(Error::TooLarge { .. })
    ));
    assert_eq!(sandbox.entries(), [""; 0]);
    assert_eq!(
        fetch(&client("5000"), source("/a.c")).await.unwrap(),
        [b'x'; 5000]
    );
}

#[tokio::test]
#[ignore = "needs gcc; run `cargo xtask test`"]
async fn others_get_their_turn_when_the_winner_fails() {
    for winner in [
        Scripted::always(truncated(program())),
        Scripted::always(ok(PAGE)),
        Scripted::stalling(truncated(program())),
    ] {
        let slow = Scripted::after(200, ok(program()));
        let sandbox = Sandbox::new();
        let client = sandbox.client(&[&winner.url, &slow.url]);
        let fetched = timeout(Duration::from_secs(30), fetch(&client, Artifact::Debuginfo)).await;
        assert_eq!(fetched.unwrap().unwrap(), program());
        assert_eq!(slow.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_retry_starts_from_an_empty_file() {
    let server = Scripted::new(|earlier, stream| match earlier {
        0 => stream.write_all(&status(503)),
        1 => stream.write_all(&truncated(b"int a;")),
        _ => stream.write_all(&ok(b"int a;")),
    });
    let sandbox = Sandbox::new();
    assert_eq!(
        fetch(&sandbox.client(&[&server.url]), source("/a.c"))
            .await
            .unwrap(),
        b"int a;"
    );
}

#[tokio::test]
async fn a_dead_server_is_not_retried_and_is_not_masked_by_a_404() {
    let dead = dead_server();
    let sandbox = Sandbox::new();
    let without_file = Scripted::always(status(404));
    let with_file = Scripted::always(ok(b"int a;"));
    // If a refused connection were retried, this many retries would outlast the timeout.
    let client =
        |live| sandbox.client_with(&[&dead.url, live], &[("DEBUGINFOD_RETRY_LIMIT", "1000000")]);

    let unlucky = client(&without_file.url);
    let fetched = timeout(Duration::from_secs(60), fetch(&unlucky, source("/a.c"))).await;
    let error = fetched.expect("is not retried").unwrap_err();
    assert!(matches!(&error, Error::ServersFailed { faults } if faults[0].1.contains("refused")));
    assert_eq!(unlucky.take_warnings().len(), 1);
    assert_eq!(sandbox.entries(), [""; 0]);
    fetch(&client(&with_file.url), source("/a.c"))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_silent_server_is_dropped_with_its_requests_in_flight() {
    let silent = Scripted::stalling(Vec::new());
    let sandbox = Sandbox::new();
    let client = sandbox.client_with(&[&silent.url], &[("DEBUGINFOD_TIMEOUT", "2")]);
    let mut late = pin!(maybe_done(fetch(&client, source("/late.c"))));
    let (first, _) = tokio::join!(fetch(&client, source("/first.c")), async {
        sleep(Duration::from_secs(1)).await;
        timeout(Duration::from_millis(200), &mut late).await.ok()
    });
    assert!(first.unwrap_err().to_string().contains("silence"));
    timeout(Duration::ZERO, &mut late)
        .await
        .expect("ends without waiting");
    assert!(late.take_output().unwrap().is_err());
    assert!(fetch(&client, source("/later.c")).await.is_err());
    assert!(!silent.requests().concat().contains("later.c"));
    assert_eq!(client.take_warnings().len(), 1);
    assert_eq!(client.take_warnings().len(), 0);
}

#[tokio::test]
async fn a_slow_download_outlives_timeout_but_not_maxtime() {
    let server = Scripted::new(|_, stream| {
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
        for _ in 0..30 {
            thread::sleep(Duration::from_millis(50));
            stream.write_all(b"x")?;
        }
        Ok(())
    });
    let sandbox = Sandbox::new();
    let patient = sandbox.client_with(&[&server.url], &[ONE_SECOND_TIMEOUT]);
    let hurried = sandbox.client_with(&[&server.url], &[("DEBUGINFOD_MAXTIME", "1")]);
    let (whole, stopped) = tokio::join!(
        fetch(&patient, source("/a.c")),
        fetch(&hurried, source("/b.c"))
    );
    assert_eq!(whole.unwrap().len(), 30);
    assert!(stopped.unwrap_err().to_string().contains("MAXTIME"));
}

#[tokio::test]
async fn the_health_check_tells_servers_apart() {
    let dead = dead_server();
    let sandbox = Sandbox::new();
    let servers = [
        Scripted::always(status(404)),
        Scripted::always(ok(PAGE)),
        Scripted::stalling(Vec::new()),
    ];
    let client = sandbox.client(&[&servers[0].url, &servers[1].url, &servers[2].url, &dead.url]);
    let health: Vec<_> = client
        .check_servers()
        .await
        .iter()
        .map(|(_, health)| health.is_ok())
        .collect();
    assert_eq!(health, [true, false, false, false]);
    assert!(!sandbox.cache().exists());
}
