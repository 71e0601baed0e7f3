//! `serve`, with `go tool pprof` and a receiver on loopback.

use super::hot_place;
use crate::{
    sampling::{plain, symbolization::assert_agreement},
    support::{AS_USER, Outcome, PPROF, Running, Sandbox, wait_until},
};
use rustix::process::Signal;
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
};

const PATH: &str = "/debug/pprof/profile";

/// Starts a server on a free port.
fn serve(sandbox: &Sandbox, command: &str) -> Running {
    sandbox
        .start(&format!("{command} --listen 127.0.0.1:0"))
        .once_it_prints("Listening on http://")
}

/// Returns the address that a server says it listens on.
fn address_of(server: &Running) -> String {
    let printed = server.stdout();
    printed.trim().rsplit('/').next().unwrap().to_owned()
}

fn send(address: &str, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream
        .write_all(format!("{request}\r\n\r\n").as_bytes())
        .unwrap();
    stream
}

/// Returns the status code of the response on `stream`.
fn status(stream: TcpStream) -> String {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    line.split(' ').nth(1).unwrap().to_owned()
}

fn stop(server: Running) -> Outcome {
    server.signal(Signal::TERM);
    server.finish().succeeded()
}

#[test]
fn pprof_shows_the_hot_line_of_two_scrapes_at_once_and_needs_the_token() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    sandbox.sh(r"printf '\xef\xbb\xbfsesame\r\n' > token");
    let server = serve(
        &sandbox,
        &format!("lineheat serve -x {} --token-file token", target.pid()),
    );
    let address = address_of(&server);
    let scrape = |seconds| {
        format!(
            "{PPROF} -top -lines -seconds {seconds} http://any:sesame@{address}{PATH} > top{seconds}"
        )
    };
    sandbox.sh(&format!("{} & {}; wait $!", scrape(2), scrape(3)));
    for seconds in [2, 3] {
        let top = sandbox.read(&format!("top{seconds}"));
        let first = top
            .lines()
            .skip_while(|row| !row.contains("flat%"))
            .nth(1)
            .expect(&top);
        assert!(first.contains(&hot_place(&sandbox)), "{top}");
        assert!(top.contains("Type: cpu"), "{top}");
        assert!(top.contains("File: p"), "{top}");
    }
    for (header, expected) in [
        ("", "401"),
        ("Authorization: Bearer sesam", "401"),
        ("Authorization: Basic !", "401"),
        ("Authorization: bearer sesame", "200"),
    ] {
        assert_eq!(
            status(send(
                &address,
                &format!("GET {PATH}?seconds=1 HTTP/1.1\r\nHost: a\r\n{header}")
            )),
            expected
        );
    }
    let network = sandbox.sh(&format!(
        "cat /proc/$(cat /proc/{0}/task/{0}/children | tr -d ' ')/task/*/status",
        server.pid()
    ));
    network.prints("NoNewPrivs:\t1");
    network
        .prints("Uid:\t65534\t")
        .prints("CapPrm:\t0000000000000000");
    for row in network.stdout.lines() {
        if row.starts_with("Uid:") {
            assert_eq!(row, "Uid:\t65534\t65534\t65534\t65534");
        } else if row.starts_with("CapPrm:") {
            assert_eq!(row, "CapPrm:\t0000000000000000");
        }
    }
    stop(server).says_nothing();
}

#[test]
fn requests_are_bounded_and_no_file_is_served() {
    let sandbox = plain();
    let target = sandbox
        .start(&format!("{AS_USER} ./p 1000000"))
        .once_it_prints("running");
    let command = format!("{AS_USER} lineheat serve -x {}", target.pid());
    let server = serve(&sandbox, &command);
    let address = address_of(&server);
    for (request, expected) in [
        (format!("GET {PATH}?seconds=301 HTTP/1.0"), "400"),
        (format!("GET {PATH}?seconds=x HTTP/1.0"), "400"),
        (format!("POST {PATH} HTTP/1.0"), "405"),
        (
            format!("GET {PATH} HTTP/1.1\r\nHost: elsewhere.example"),
            "403",
        ),
        (
            format!("GET {PATH} HTTP/1.0\r\nX: {}", "x".repeat(8200)),
            "431",
        ),
        ("GET /a.c HTTP/1.0".to_owned(), "404"),
    ] {
        assert_eq!(status(send(&address, &request)), expected, "{request:.60}");
    }
    sandbox
        .run(&format!("{command} --listen {address}"))
        .refuses(1, "cannot listen on");
    sandbox
        .run(&format!("{command} --listen 0.0.0.0:0"))
        .refuses(2, "pass --token-file");
    sandbox
        .run(&format!("touch empty; {command} --token-file empty"))
        .refuses(1, "one word");
    sandbox
        .run(&format!("{command} --push localhost:4040"))
        .refuses(2, "needs a URL");

    // One of these requests finds no slot, and is answered at once. SIGTERM brings the others' answers.
    let long = [(); 9].map(|()| send(&address, &format!("GET {PATH}?seconds=300 HTTP/1.0")));
    let is_answered = |stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        let has_data = stream.peek(&mut [0]).is_ok();
        stream.set_nonblocking(false).unwrap();
        has_data
    };
    wait_until("one is refused", || long.iter().any(is_answered));
    assert!(stop(server).stdout.starts_with("Listening"));
    let statuses = long.map(status);
    assert_eq!(
        statuses.iter().filter(|&status| status == "429").count(),
        1,
        "{statuses:?}"
    );
    assert!(
        statuses
            .iter()
            .all(|status| ["200", "429", "503"].contains(&&**status)),
        "{statuses:?}"
    );
}

#[derive(Debug, PartialEq)]
struct Push {
    request_line: String,
    body: Vec<u8>,
}

/// Waits for one request, and answers it with `status`.
fn receive(listener: &TcpListener, status: u16) -> Push {
    let mut accepted = None;
    wait_until("a push comes", || {
        accepted = listener.incoming().next().unwrap().ok();
        accepted.is_some()
    });
    let mut stream = BufReader::new(accepted.unwrap());
    let lines = stream.by_ref().lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
    )
    .unwrap();
    Push {
        request_line: head[0].clone(),
        body,
    }
}

#[test]
fn pushes_wait_for_a_receiver_that_is_down_and_sigterm_flushes() {
    let sandbox = plain();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    let command = format!(
        "lineheat serve -x {} -e 'timer.hz(199)' --push http://u:secret@{}",
        target.pid(),
        listener.local_addr().unwrap()
    );
    let server = serve(&sandbox, &format!("{command} --interval 1"));
    let first = receive(&listener, 503);
    let again = receive(&listener, 200);
    assert_eq!(first, again);
    for part in [
        "POST /ingest?name=lineheat%7Bhost%3D",
        "&format=pprof",
        "&from=",
        "&until=",
    ] {
        assert!(first.request_line.contains(part), "{}", first.request_line);
    }
    sandbox.write("pushed", first.body);
    sandbox
        .sh(&format!("{PPROF} -raw pushed"))
        .prints("samples/count cpu/nanoseconds")
        .prints("host:[")
        .prints("process:[p]")
        .prints(&hot_place(&sandbox));
    receive(&listener, 400);
    server.signal(Signal::TERM);
    let ended = server.finish().succeeded();
    ended
        .says("answers 503")
        .says("answers 400")
        .says("never pushed: ")
        .never_says("secret");

    while listener.accept().is_ok() {}
    let server = serve(&sandbox, &format!("{command} --interval 3600"));
    target.wait_for_cpu_time(200);
    server.signal(Signal::TERM);
    sandbox.write("flushed", receive(&listener, 200).body);
    server.finish().succeeded().says_nothing();
    sandbox.sh("lineheat report flushed").prints("hot line");
}

#[test]
fn kept_profiles_stay_within_their_size_and_tell_containers_apart() {
    let sandbox = plain();
    let id = "abc123456789".repeat(6);
    sandbox.sh(&format!(
        "mkdir kept; echo mine > kept/notes; head -c 31456000 /dev/zero > kept/2001-01-01T030000Z.lineheat; cp p boxed; echo 0::/docker-{}.scope > cgroup",
        &id[..64]
    ));
    // A control group is made up for one process, since a real one would outlast the test.
    let script = "./boxed 1000000 & mount --bind cgroup /proc/$!/cgroup
        lineheat serve -a -e 'timer.hz(199)' --listen 127.0.0.1:0 --keep kept --keep-size 30M --interval 1 > log & server=$!
        until test -s log; do sleep 0.1; done; ./p 500; dd if=/dev/zero of=/dev/null bs=1M count=4000
        until test $(ls kept | wc -l) -gt 3; do sleep 0.1; done; kill $server; wait $server";
    sandbox.sh(&format!(
        "unshare -pf --mount-proc bash -ec {}",
        shell_words::quote(script)
    ));
    assert!(!sandbox.path("kept/2001-01-01T030000Z.lineheat").exists());
    assert!(sandbox.read("kept/notes") == "mine\n");
    sandbox.sh("test $(cat kept/*.lineheat | wc -c) -le 31457280; lineheat merge kept/*.lineheat -o all; lineheat report all --process p").prints("hot line");
    sandbox
        .sh("lineheat export all --format folded -o - --process dd")
        .prints(";[kernel] ");
    let tags = sandbox.sh(&format!(
        "lineheat export all --format pprof -o out; {PPROF} -tags -tagfocus container={} out",
        &id[..12]
    ));
    tags.prints(": boxed").never_prints(": dd");
}

#[test]
fn later_slices_have_the_frames_that_llvm_gives() {
    let sandbox = Sandbox::with(&[]);
    let target = sandbox
        .start("/usr/bin/python3.11 -c 'import json\nwhile 1: json.loads(json.dumps([str(n) for n in range(999)]))'");
    let server = serve(
        &sandbox,
        &format!(
            "lineheat serve -x {} -e 'timer.hz(1999)' --keep kept --interval 1",
            target.pid()
        ),
    );
    wait_until("two are kept", || {
        fs::read_dir(sandbox.path("kept")).unwrap().count() >= 2
    });
    target.wait_for_cpu_time(500);
    stop(server);
    let json = sandbox.profile(
        "lineheat merge $(ls -d kept/* | tail -n +3) -o later; lineheat annotate later $JSON",
    );
    assert_agreement(&sandbox, &json, "python3.11");
}

#[test]
fn only_the_user_who_started_it_and_root_are_answered() {
    let sandbox = plain();
    let target = sandbox
        .start(&format!("{AS_USER} ./p 1000000"))
        .once_it_prints("running");
    let stranger = "setpriv --reuid=1234 --regid=1234 --clear-groups";
    for (starter, expected) in [
        ("", ["200", "401", "401"]),
        (AS_USER, ["200", "200", "401"]),
    ] {
        let server = serve(
            &sandbox,
            &format!("{starter} lineheat serve -x {}", target.pid()),
        );
        let address = address_of(&server);
        let socket = format!("/dev/tcp/{}", address.replace(':', "/"));
        let ask = format!(
            r#"exec 3<> {socket}; printf "GET {PATH}?seconds=1 HTTP/1.0\r\n\r\n" >&3; head -c 12 <&3"#
        );
        let statuses = ["", AS_USER, stranger]
            .map(|user| sandbox.sh(&format!("{user} bash -c '{ask}'")).stdout);
        assert_eq!(
            statuses,
            expected.map(|status| format!("HTTP/1.0 {status}"))
        );
        stop(server);
    }
}

#[test]
fn under_capabilities_the_samplers_descriptors_are_closed_to_its_own_user() {
    let sandbox = plain();
    let target = sandbox
        .start(&format!("{AS_USER} ./p 1000000"))
        .once_it_prints("running");
    let capabilities = "--inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon";
    let server = serve(
        &sandbox,
        &format!(
            "{AS_USER} {capabilities} lineheat serve -x {}",
            target.pid()
        ),
    );
    sandbox.sh(&format!("{AS_USER} ls /proc/{}/fd", target.pid()));
    sandbox
        .run(&format!("{AS_USER} ls /proc/{}/fd", server.pid()))
        .refuses(2, "Permission denied");
    stop(server);
}
