//! `lsp`, in Neovim and by the protocol itself.

use crate::{sampling::plain, support::Sandbox};
use serde_json::{Value, json};
use std::fs;

/// It prints what Neovim draws beside the hot line, at each stage.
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
    fs::write(sandbox.path("session.lua"), SESSION).unwrap();
    let shown = sandbox.sh(&format!(
        "lineheat record -- ./p 300 > log; HOME=$PWD '{nvim}' --clean --headless '+luafile session.lua' +cquit"
    ));
    shown
        .prints(&format!("opened {line}:"))
        .prints(&format!("edited {}:", line + 3))
        .prints(&format!("recorded {}:", line + 3));
    shown
        .prints("Spent in: user")
        .prints("**Called from**")
        .prints("`hot` in `a.c:");
}

/// The answers to `requests`, with `text` open as `path`.
fn ask(
    sandbox: &Sandbox,
    profile: &str,
    (path, text): (&str, &str),
    requests: &[(&str, Value)],
) -> (Vec<Value>, String) {
    let uri = format!("file://{}", sandbox.path(path).display()).replace(' ', "%20");
    let mut messages = vec![
        json!({"id": 0, "method": "initialize", "params": {"capabilities": {}}}),
        json!({"method": "initialized", "params": {}}),
        json!({"method": "textDocument/didOpen", "params": {"textDocument": {"uri": uri, "text": text}}}),
    ];
    for (id, (method, params)) in (1..).zip(requests) {
        messages.push(json!({"id": id, "method": method, "params": params}));
        messages.last_mut().unwrap()["params"]["textDocument"] = json!({"uri": uri});
    }
    messages.extend([
        json!({"id": 99, "method": "shutdown"}),
        json!({"method": "exit"}),
    ]);
    let framed = messages.iter().map(|message| {
        format!(
            "Content-Length: {}\r\n\r\n{message}",
            message.to_string().len()
        )
    });
    fs::write(sandbox.path("input"), String::from_iter(framed)).unwrap();
    let output = sandbox
        .sh(&format!("lineheat lsp {profile} < input"))
        .stdout;
    let answers = output
        .split("Content-Length")
        .filter_map(|frame| serde_json::from_str::<Value>(frame.split_once("\r\n\r\n")?.1).ok());
    (
        answers
            .filter(|answer| {
                answer["id"]
                    .as_u64()
                    .is_some_and(|id| (1..99).contains(&id))
            })
            .collect(),
        output,
    )
}

#[test]
fn a_file_is_known_however_it_is_saved_and_wherever_it_has_moved() {
    let sandbox = plain();
    sandbox.sh("lineheat -g --save saved -- ./p 300; mkdir 'new home'; mv a.c 'new home'");
    let text = sandbox.read("new home/a.c");
    let line = sandbox.line_of("new home/a.c", "hot line") - 1;
    let whole = (
        "textDocument/inlayHint",
        json!({"range": {"start": {"line": 0}, "end": {"line": 999}}}),
    );
    let windows = format!(
        "\u{feff}{}",
        text.replace('\n', "\r\n")
            .replace("hot line", "hot line 🔥")
    );
    let requests = [
        whole.clone(),
        (
            "textDocument/hover",
            json!({"position": {"line": line + 10}}),
        ),
        ("textDocument/rename", json!({})),
    ];
    let (answers, output) = ask(&sandbox, "saved", ("new home/a.c", &windows), &requests);
    let hint = answers[0]["result"]
        .as_array()
        .unwrap()
        .iter()
        .find(|hint| hint["position"]["line"] == line)
        .expect(&output);
    assert_eq!(
        hint["position"]["character"],
        text.lines().nth(line as usize).unwrap().len() + 3
    );
    assert!(
        answers[1]["result"]["contents"]["value"]
            .to_string()
            .contains("**Calls**")
            && answers[2]["error"]["code"] == -32601,
        "{output}"
    );

    let other = ("other/a.c", "int main(void)\n{\n}\n");
    assert_eq!(
        ask(&sandbox, "saved", other, std::slice::from_ref(&whole)).0[0]["result"],
        json!([])
    );
    for (profile, is_told) in [("absent", false), ("p", true)] {
        let (answers, output) = ask(
            &sandbox,
            profile,
            ("new home/a.c", &text),
            std::slice::from_ref(&whole),
        );
        assert_eq!(
            (
                &answers[0]["result"],
                output.contains("not a lineheat profile")
            ),
            (&json!([]), is_told),
            "{output}"
        );
    }
}
