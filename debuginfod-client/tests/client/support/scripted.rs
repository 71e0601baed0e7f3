//! A loopback server for the behaviour that the real one cannot be made to show.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tokio::net::TcpSocket;

pub struct Scripted {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    /// Runs `script` for each connection, with the number of earlier requests.
    pub fn new(
        script: impl Fn(usize, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let script = Arc::new(script);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let log = log.clone();
                let script = script.clone();
                thread::spawn(move || {
                    let head = read_head(&mut stream)?;
                    let earlier = {
                        let mut log = log.lock().unwrap();
                        log.push(head);
                        log.len() - 1
                    };
                    script(earlier, &mut stream)
                });
            }
        });
        Self { url, requests }
    }

    pub fn always(response: Vec<u8>) -> Self {
        Self::after(0, response)
    }

    pub fn after(milliseconds: u64, response: Vec<u8>) -> Self {
        Self::new(move |_, stream| {
            thread::sleep(Duration::from_millis(milliseconds));
            stream.write_all(&response)
        })
    }

    /// Sends `start`, then nothing until the client hangs up.
    pub fn stalling(start: Vec<u8>) -> Self {
        Self::new(move |_, stream| {
            stream.write_all(&start)?;
            io::copy(stream, &mut io::sink()).map(drop)
        })
    }

    /// The request lines and headers so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    Ok(head)
}

/// Each line of `headers` ends in CRLF.
pub fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
    );
    [head.as_bytes(), body].concat()
}

pub fn ok(body: &[u8]) -> Vec<u8> {
    response(200, "", body)
}

pub fn status(code: u16) -> Vec<u8> {
    response(code, "", b"")
}

/// Announces all of `body` and omits its last byte.
pub fn truncated(body: &[u8]) -> Vec<u8> {
    let mut response = ok(body);
    response.pop();
    response
}

/// A URL that refuses connections.
pub struct DeadServer {
    pub url: String,
    /// The bound socket keeps other tests from taking the port.
    _socket: TcpSocket,
}

pub fn dead_server() -> DeadServer {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    DeadServer {
        url: format!("http://{}", socket.local_addr().unwrap()),
        _socket: socket,
    }
}
