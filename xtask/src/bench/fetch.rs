//! Fetching many sources from a server that is slow to answer.

use super::{
    Bench,
    measure::{after_target, whole},
    row,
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
const DELAY: Duration = Duration::from_millis(50);
const BUILD_ID: &str = "00112233445566778899aabbccddeeff00112233";

pub fn sources(bench: &Bench) -> Result<()> {
    let paths: Vec<String> = (0..FILES)
        .map(|number| format!("/nonexistent/file{number}.c"))
        .collect();
    let mut program = String::from("int main(void) {\n");
    for path in &paths {
        writeln!(
            program,
            "#line 1 \"{path}\"\nfor (volatile int i = 0; i < 15000000; i++);"
        )?;
    }
    fs::write(bench.directory.join("many.c"), program + "}")?;
    shell::run(bench.command("cc").args([
        "-g",
        "many.c",
        "-o",
        "many",
        &format!("-Wl,--build-id=0x{BUILD_ID}"),
    ]))?;

    // The real server cannot be told to be slow.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|client| drop(thread::spawn(move || serve(&client))))
    });

    let [ours, peer] = bench.repeat(|| {
        shell::fresh_dir(bench.directory.join("cache"))?;
        let ours = after_target(
            bench
                .lineheat()
                .env("DEBUGINFOD_URLS", &url)
                .args(["--json", "out.json", "--", "./many"]),
        )?;
        let fetched = bench
            .json("out.json")?
            .to_string()
            .matches(r#""source":"debuginfod""#)
            .count();
        ensure!(fetched >= FILES, "lineheat fetched only {fetched} sources");
        shell::fresh_dir(bench.directory.join("cache"))?;
        let find = |path| {
            whole(
                bench
                    .command("debuginfod-find")
                    .env("DEBUGINFOD_URLS", &url)
                    .args(["source", BUILD_ID])
                    .arg(path),
            )
        };
        Ok([
            ours.seconds,
            paths
                .iter()
                .map(|path| Ok(find(path)?.seconds))
                .sum::<Result<f64>>()?,
        ])
    })?;
    row(
        "200 sources, 50 ms away: wait",
        "s",
        &ours,
        ("debuginfod-find", &peer),
        1.0 / 8.0,
    );
    Ok(())
}

fn serve(mut client: &TcpStream) -> io::Result<()> {
    let mut lines = BufReader::new(client).lines();
    while let Some(request) = lines.next().transpose()? {
        lines
            .by_ref()
            .map_while(Result::ok)
            .take_while(|header| !header.is_empty())
            .for_each(drop);
        thread::sleep(DELAY);
        let (status, body) = if request.contains("/source/nonexistent/") {
            ("200 OK", "for (;;);\n")
        } else {
            ("404 Not Found", "")
        };
        client.write_all(
            format!(
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        )?;
    }
    Ok(())
}
