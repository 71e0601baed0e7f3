//! Measures the fetching of many sources from a debuginfod server with a high latency.

use super::{
    Bench,
    measure::{after_target, whole_run},
};
use crate::shell;
use anyhow::{Result, ensure};
use std::{
    fmt::Write as _,
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

const FILES: usize = 200;
const LATENCY: Duration = Duration::from_millis(50);
const BUILD_ID: &str = "00112233445566778899aabbccddeeff00112233";

/// Compares lineheat with one `debuginfod-find` for each source.
pub fn sources(bench: &Bench) -> Result<()> {
    struct Round {
        lineheat: f64,
        debuginfod_find: f64,
    }
    let paths: Vec<String> = (0..FILES)
        .map(|number| format!("/nonexistent/file{number}.c"))
        .collect();
    build_program(bench, &paths)?;
    let url = start_server()?;
    let rounds = bench.repeat(|| {
        Ok(Round {
            lineheat: lineheat_seconds(bench, &url)?,
            debuginfod_find: debuginfod_find_seconds(bench, &url, &paths)?,
        })
    })?;
    rounds
        .figure("200 sources, 50 ms away: time to answer", "s", |round| {
            round.lineheat
        })
        .print_beside("debuginfod-find", |round| round.debuginfod_find);
    Ok(())
}

/// Builds `many`, a program with one hot line in each of `paths`.
fn build_program(bench: &Bench, paths: &[String]) -> Result<()> {
    let mut source = String::from("int main(void) {\n");
    for path in paths {
        writeln!(source, "#line 1 \"{path}\"")?;
        writeln!(source, "for (volatile int i = 0; i < 15000000; i++);")?;
    }
    fs::write(bench.directory.join("many.c"), source + "}")?;
    shell::run(
        bench
            .command("cc")
            .args(["-g", "many.c", "-o", "many"])
            .arg(format!("-Wl,--build-id=0x{BUILD_ID}")),
    )
}

fn lineheat_seconds(bench: &Bench, url: &str) -> Result<f64> {
    shell::fresh_dir(bench.directory.join("cache"))?;
    let run = after_target(
        bench
            .lineheat()
            .env("DEBUGINFOD_URLS", url)
            .args(["--json", "out.json", "--", "./many"]),
    )?;
    let result = bench.json("out.json")?.to_string();
    let fetched = result.matches(r#""source":"debuginfod""#).count();
    ensure!(fetched >= FILES, "lineheat fetched only {fetched} sources");
    Ok(run.seconds)
}

fn debuginfod_find_seconds(bench: &Bench, url: &str, paths: &[String]) -> Result<f64> {
    shell::fresh_dir(bench.directory.join("cache"))?;
    let mut seconds = 0.0;
    for path in paths {
        let mut find = bench.command("debuginfod-find");
        find.env("DEBUGINFOD_URLS", url);
        find.args(["source", BUILD_ID, path]);
        seconds += whole_run(&mut find)?.seconds;
    }
    Ok(seconds)
}

/// Starts a mock server and returns its URL. The real debuginfod cannot be told to be slow.
fn start_server() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || serve(&client));
        }
    });
    Ok(url)
}

fn serve(mut client: &TcpStream) -> io::Result<()> {
    let mut lines = BufReader::new(client).lines();
    while let Some(request) = lines.next().transpose()? {
        // An empty line ends the request's headers.
        for header in lines.by_ref() {
            if header?.is_empty() {
                break;
            }
        }
        thread::sleep(LATENCY);
        let response = if request.contains("/source/nonexistent/") {
            response("200 OK", "for (;;);\n")
        } else {
            response("404 Not Found", "")
        };
        client.write_all(response.as_bytes())?;
    }
    Ok(())
}

fn response(status: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n{body}")
}
