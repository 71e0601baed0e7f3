//! The `debuginfod` server of elfutils, serving the fixture from an archive.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::{HEX_ID, SOURCE, SOURCE_PATH, Sandbox, program, run};

pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Debuginfod {
    pub url: String,
    _process: KillOnDrop,
    _files: Sandbox,
}

impl Debuginfod {
    pub fn start() -> Self {
        let files = Sandbox::new();
        files.write("usr/bin/demo", program());
        files.write(&SOURCE_PATH[1..], SOURCE);
        run(files.dir(), "tar cf demo.tar ./usr");

        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let log = files.dir().join("log");
        let process = Command::new("debuginfod")
            .args([
                "-Z",
                ".tar",
                "-d",
                "index.sqlite",
                "-p",
                &address.port().to_string(),
            ])
            .arg(files.dir())
            .current_dir(files.dir())
            .env("DEBUGINFOD_URLS", "")
            .env("DEBUGINFOD_CACHE_PATH", files.cache())
            .env("TMPDIR", files.dir())
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).unwrap())
            .spawn()
            .expect("missing prerequisite: debuginfod");
        let process = KillOnDrop(process);

        let status_of = |route: &str| {
            let mut stream = TcpStream::connect(address)?;
            write!(stream, "GET /buildid/{HEX_ID}/{route} HTTP/1.0\r\n\r\n")?;
            let mut status_line = [0; 12];
            stream.read_exact(&mut status_line).map(|()| status_line)
        };
        let serves = |route| status_of(route).is_ok_and(|line| line.ends_with(b"200"));
        let start = Instant::now();
        while !(serves("debuginfo") && serves("source/usr/src/demo/a%2Bb.c")) {
            let is_late = start.elapsed() > Duration::from_secs(120);
            assert!(
                !is_late,
                "debuginfod is not ready: {}",
                fs::read_to_string(&log).unwrap()
            );
            thread::sleep(Duration::from_millis(50));
        }
        Self {
            url: format!("http://{address}"),
            _process: process,
            _files: files,
        }
    }
}
