//! `lsp`, in Neovim and by the protocol itself.

use crate::{sampling::plain, support::Sandbox};
use serde_json::{Value, json};

/// A script that prints what Neovim draws beside the hot line, at each stage.
const SESSION: &str = r#"
vim.lsp.config('lineheat', { cmd = { 'lineheat', 'lsp' }, root_markers = { 'lineheat.data' } })
vim.lsp.enable('lineheat')
vim.lsp.inlay_hint.enable()
vim.cmd('edit a.c')
local function await(stage, holds)
  local found = vim.wait(60000, function()
    vim.cmd('redraw!')
    local row = vim.fn.search('hot line', 'nw')
    local marks = vim.api.nvim_buf_get_extmarks(0, -1, { row - 1, 0 }, { row - 1, -1 }, { details = true })
    for _, mark in ipairs(marks) do
      local text = table.concat(vim.tbl_map(function(chunk) return chunk[1] end, mark[4].virt_text or {}))
      if text:match('^ *%d+%.%d%%') and holds(text) then return io.write(stage, ' ', row, ':', text, '\n') end
    end
  end, 50)
  if not found then vim.cmd('cquit') end
end
await('opened', function() return true end)
vim.api.nvim_buf_set_lines(0, 0, 0, false, { '// one', '// twö 🔥', '// three' })
vim.cmd('%s/1000003/1000033/')
await('edited', function(text) return text:match('before the edit') end)
local hover = vim.lsp.buf_request_sync(0, 'textDocument/hover', vim.lsp.util.make_position_params(0, 'utf-16'), 60000)
io.write(select(2, next(hover)).result.contents.value, '\n')
vim.cmd('silent write')
vim.fn.system('gcc -g -O2 a.c -o p && lineheat record -- ./p 300')
await('recorded', function(text) return not text:match('before the edit') end)
vim.cmd('qall!')
"#;

#[test]
fn neovim_shows_the_hint_on_its_line_after_an_edit_and_a_new_recording() {
    let sandbox = plain();
    let nvim = std::env::var("LINEHEAT_TEST_NEOVIM").unwrap_or("nvim".to_owned());
    let is_recent = sandbox
        .run(&format!(
            "'{nvim}' --clean --headless '+exe has(\"nvim-0.11\") ? \"q\" : \"cq\"'"
        ))
        .status
        == 0;
    assert!(
        is_recent,
        "missing prerequisite: Neovim 0.11 or later; run `cargo xtask test`"
    );
    let line = sandbox.line_of("a.c", "hot line");
    sandbox.write("session.lua", SESSION);
    let shown = sandbox.sh(&format!(
        "lineheat record -- ./p 300 > log; HOME=$PWD '{nvim}' --clean --headless '+luafile session.lua' +cquit"
    ));
    shown
        .prints(&format!("opened {line}:"))
        .prints(&format!("edited {}:", line + 3))
        .prints(&format!("recorded {}:", line + 3));
    shown
        .prints("Spent: ")
        .prints("**Called from**")
        .prints("`hot` in `a.c:");
}

struct Document<'a> {
    path: &'a str,
    text: &'a str,
}

struct Exchange {
    /// One answer for each request, in order.
    answers: Vec<Value>,
    /// Everything that the server wrote.
    transcript: String,
}

/// Runs `lineheat lsp PROFILE`, opens the document, and sends each request about that document.
fn ask(sandbox: &Sandbox, profile: &str, document: Document, requests: &[Value]) -> Exchange {
    let uri = format!("file://{}", sandbox.path(document.path).display()).replace(' ', "%20");
    let mut messages = vec![
        json!({"id": "start", "method": "initialize", "params": {"capabilities": {}}}),
        json!({"method": "initialized", "params": {}}),
        json!({"method": "textDocument/didOpen", "params": {"textDocument": {"uri": uri, "text": document.text}}}),
    ];
    for (id, request) in requests.iter().enumerate() {
        let mut request = request.clone();
        request["id"] = json!(id);
        request["params"]["textDocument"] = json!({"uri": uri});
        messages.push(request);
    }
    messages.push(json!({"id": "end", "method": "shutdown"}));
    messages.push(json!({"method": "exit"}));

    let mut input = String::new();
    for message in messages {
        let body = message.to_string();
        input += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
    }
    sandbox.write("input", input);
    let transcript = sandbox
        .sh(&format!("lineheat lsp {profile} < input"))
        .stdout;

    // The answer to `shutdown` is the last thing that the server writes before it exits.
    assert!(transcript.contains(r#""id":"end""#), "{transcript}");
    let mut answers = Vec::new();
    for frame in transcript.split("Content-Length").skip(1) {
        let (_, body) = frame.split_once("\r\n\r\n").unwrap();
        let message: Value = serde_json::from_str(body).unwrap();
        if message["id"].is_u64() {
            answers.push(message);
        }
    }
    Exchange {
        answers,
        transcript,
    }
}

fn request_for_all_hints() -> Value {
    let range = json!({"start": {"line": 0}, "end": {"line": 999}});
    json!({"method": "textDocument/inlayHint", "params": {"range": range}})
}

#[test]
fn a_file_is_known_however_it_is_saved_and_wherever_it_has_moved() {
    let sandbox = plain();
    sandbox.sh("lineheat -g --save saved -- ./p 300; mkdir 'new home'; mv a.c 'new home'");
    let text = sandbox.read("new home/a.c");
    let line = sandbox.line_of("new home/a.c", "hot line") - 1;
    let with_crlf = text.replace('\n', "\r\n");
    let as_on_windows = format!("\u{feff}{}", with_crlf.replace("hot line", "hot line 🔥"));
    let requests = [
        request_for_all_hints(),
        json!({"method": "textDocument/hover", "params": {"position": {"line": line + 10}}}),
        json!({"method": "textDocument/rename", "params": {}}),
    ];
    let document = Document {
        path: "new home/a.c",
        text: &as_on_windows,
    };
    let Exchange {
        answers,
        transcript,
    } = ask(&sandbox, "saved", document, &requests);
    let hints = answers[0]["result"].as_array().unwrap();
    let hint = hints
        .iter()
        .find(|hint| hint["position"]["line"] == line)
        .expect(&transcript);
    // The added space and emoji are three UTF-16 units.
    let length = text.lines().nth(line as usize).unwrap().len();
    assert_eq!(hint["position"]["character"], length + 3);
    let hover = answers[1]["result"]["contents"]["value"].as_str().unwrap();
    assert!(hover.contains("**Calls**"), "{transcript}");
    let method_not_found = -32601;
    assert_eq!(
        answers[2]["error"]["code"], method_not_found,
        "{transcript}"
    );
}

#[test]
fn another_file_of_the_same_name_gets_no_hints() {
    let sandbox = Sandbox::with_recorded(&["spin-600"]);
    let document = Document {
        path: "other/a.c",
        text: "int main(void)\n{\n}\n",
    };
    let exchange = ask(&sandbox, "spin-600", document, &[request_for_all_hints()]);
    assert_eq!(exchange.answers[0]["result"], json!([]));
}

#[test]
fn a_bad_profile_is_reported_and_a_missing_one_is_not() {
    let sandbox = Sandbox::with(&["a.c"]);
    let text = sandbox.read("a.c");
    for (profile, is_reported) in [("absent", false), ("a.c", true)] {
        let document = Document {
            path: "a.c",
            text: &text,
        };
        let Exchange {
            answers,
            transcript,
        } = ask(&sandbox, profile, document, &[request_for_all_hints()]);
        assert_eq!(answers[0]["result"], json!([]), "{transcript}");
        assert_eq!(
            transcript.contains("not a lineheat profile"),
            is_reported,
            "{transcript}"
        );
    }
}
