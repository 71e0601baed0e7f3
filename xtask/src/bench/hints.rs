//! How long an editor waits for its hints after an edit.

use super::{Bench, measure::whole, row};
use crate::shell;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Stdio},
    time::Instant,
};

const FUNCTIONS: usize = 2000;

struct Server(Child, BufReader<ChildStdout>);

impl Server {
    fn send(&mut self, message: &Value) -> Result<()> {
        let text = message.to_string();
        Ok(write!(
            self.0.stdin.as_ref().context("it has no input")?,
            "Content-Length: {}\r\n\r\n{text}",
            text.len()
        )?)
    }

    fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        self.send(&json!({"id": 1, "method": method, "params": params}))?;
        let header = Vec::from_iter(
            self.1
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty()),
        )
        .concat();
        let mut body = vec![0; header.rsplit(' ').next().unwrap_or_default().parse()?];
        self.1.read_exact(&mut body)?;
        Ok(serde_json::from_slice::<Value>(&body)?["result"].take())
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let function = |n| {
        format!(
            "void f{n}(void)\n{{\n    for (volatile int i = 0; i < {}; i++);\n}}\n\n",
            if n % 10 == 0 { 3_000_000 } else { n }
        )
    };
    let calls = String::from_iter((0..FUNCTIONS).map(|n| format!("f{n}(); ")));
    let path = bench.directory.join("long.c");
    let mut text =
        String::from_iter((0..FUNCTIONS).map(function)) + &format!("int main() {{ {calls}}}\n");
    fs::write(&path, &text)?;
    shell::run(bench.command("cc").args(["-g", "-o", "long"]).arg(&path))?;
    whole(bench.lineheat().args(["record", "--", "./long"]))?;

    let mut child = bench
        .lineheat()
        .arg("lsp")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = BufReader::new(child.stdout.take().context("it has no output")?);
    let mut server = Server(child, output);
    let uri = format!("file://{}", path.display());
    server.ask("initialize", json!({"capabilities": {}}))?;
    server.send(&json!({"method": "initialized"}))?;
    server.send(&json!({"method": "textDocument/didOpen", "params": {"textDocument": {"uri": uri, "text": text}}}))?;
    let all = json!({"textDocument": {"uri": uri}});
    server.ask("textDocument/inlayHint", all.clone())?;
    let [waits] = bench.repeat(|| {
        // It moves every line, and changes one in a hundred.
        text = format!("// more\n{}", text.replacen("3000000", "3000001", 100));
        let start = Instant::now();
        server.send(&json!({"method": "textDocument/didChange", "params": {"textDocument": {"uri": uri}, "contentChanges": [{"text": text}]}}))?;
        let hints = server.ask("textDocument/inlayHint", all.clone())?;
        ensure!(hints.as_array().is_some_and(|hints| hints.len() > FUNCTIONS / 20), "the hints are missing: {hints}");
        Ok([start.elapsed().as_secs_f64() * 1e3])
    })?;
    row(
        "Hints for 10,000 lines, after an edit",
        "ms",
        &waits,
        ("the aim", &vec![50.0; waits.len()]),
        1.0,
    );
    server.ask("shutdown", Value::Null)?;
    server.send(&json!({"method": "exit"}))?;
    Ok(server.0.wait().map(drop)?)
}
