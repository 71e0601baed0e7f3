//! Measures how long an editor waits for its inlay hints after an edit.

use super::{Bench, measure::whole_run};
use crate::shell;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Stdio},
    time::Instant,
};

/// Each function takes five lines.
const FUNCTIONS: usize = 2000;

/// A running `lineheat lsp`.
struct LanguageServer {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl LanguageServer {
    fn start(bench: &Bench) -> Result<Self> {
        let mut process = bench
            .lineheat()
            .arg("lsp")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = process.stdout.take().context("the server has no output")?;
        let mut server = Self {
            process,
            output: BufReader::new(output),
        };
        server.request("initialize", json!({"capabilities": {}}))?;
        server.send(&json!({"method": "initialized"}))?;
        Ok(server)
    }

    fn stop(mut self) -> Result<()> {
        self.request("shutdown", Value::Null)?;
        self.send(&json!({"method": "exit"}))?;
        self.process.wait()?;
        Ok(())
    }

    fn send(&mut self, message: &Value) -> Result<()> {
        let text = message.to_string();
        let input = self
            .process
            .stdin
            .as_mut()
            .context("the server has no input")?;
        write!(input, "Content-Length: {}\r\n\r\n{text}", text.len())?;
        Ok(())
    }

    /// Sends a request, and returns the result in the server's reply.
    fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.send(&json!({"id": 1, "method": method, "params": params}))?;
        let mut body = vec![0; self.read_content_length()?];
        self.output.read_exact(&mut body)?;
        let mut reply: Value = serde_json::from_slice(&body)?;
        Ok(reply["result"].take())
    }

    /// Reads the headers of a reply, up to the empty line that ends them.
    fn read_content_length(&mut self) -> Result<usize> {
        let mut length = None;
        for line in self.output.by_ref().lines() {
            let line = line?;
            if line.is_empty() {
                break;
            }
            if let Some(value) = line.strip_prefix("Content-Length: ") {
                length = Some(value.parse()?);
            }
        }
        length.context("the server's reply has no Content-Length")
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let path = bench.directory.join("long.c");
    let mut text = long_program();
    fs::write(&path, &text)?;
    shell::run(bench.command("cc").args(["-g", "-o", "long"]).arg(&path))?;
    whole_run(bench.lineheat().args(["record", "--", "./long"]))?;

    let mut server = LanguageServer::start(bench)?;
    let uri = format!("file://{}", path.display());
    server.send(&json!({
        "method": "textDocument/didOpen",
        "params": {"textDocument": {"uri": uri, "text": text}},
    }))?;
    let whole_file = json!({"textDocument": {"uri": uri}});
    server.request("textDocument/inlayHint", whole_file.clone())?;
    let rounds = bench.repeat(|| {
        // The edit moves every line, and changes one in a hundred.
        text = format!("// more\n{}", text.replacen("3000000", "3000001", 100));
        let start = Instant::now();
        server.send(&json!({
            "method": "textDocument/didChange",
            "params": {"textDocument": {"uri": uri}, "contentChanges": [{"text": text}]},
        }))?;
        let hints = server.request("textDocument/inlayHint", whole_file.clone())?;
        let count = hints.as_array().map_or(0, Vec::len);
        ensure!(count > FUNCTIONS / 20, "the hints are missing: {hints}");
        Ok(start.elapsed())
    })?;
    rounds
        .figure("Hints for 10,000 lines, after an edit", "ms", |time| {
            time.as_secs_f64() * 1e3
        })
        .print();
    server.stop()
}

/// Returns a C program in which every tenth function is hot.
fn long_program() -> String {
    let mut functions = String::new();
    let mut calls = String::new();
    for number in 0..FUNCTIONS {
        let iterations = if number % 10 == 0 { 3_000_000 } else { number };
        functions += &format!(
            "void f{number}(void)\n{{\n    for (volatile int i = 0; i < {iterations}; i++);\n}}\n\n"
        );
        calls += &format!("f{number}(); ");
    }
    format!("{functions}int main() {{ {calls}}}\n")
}
