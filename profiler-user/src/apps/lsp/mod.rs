//! A language server that offers only inlay hints and hovers.
//!
//! The main thread answers the editor, while a [`Watcher`] reads the profile whenever it is written.

mod documents;
mod watcher;

use crate::{
    render::hints::FileHints,
    session::{Context, resolve::Reading},
    status,
};
use anyhow::{Context as _, Result};
use documents::{Document, PlacedHint, path_of_uri};
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::{
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};
use watcher::{LoadedHints, Watcher};

/// The server waits this long for a message before it looks for new hints.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The protocol's `TextDocumentSyncKind.Full`.
const SYNC_WHOLE_TEXT: u8 = 1;
/// The protocol's `MessageType.Warning`.
const MESSAGE_TYPE_WARNING: u8 = 2;

/// Serves the editor on the standard streams. Without a `profile`, the latest recording is shown.
pub fn run(context: &Context, profile: Option<&Path>, reading: &Reading) -> Result<u8> {
    let (connection, io_threads) = Connection::stdio();
    let capabilities = json!({
        "textDocumentSync": {"openClose": true, "change": SYNC_WHOLE_TEXT},
        "inlayHintProvider": true,
        "hoverProvider": true,
    });
    let editor = connection.initialize(capabilities).context(
        "this command is for an editor to start, and speaks the language server protocol",
    )?;

    // Not every editor starts its servers in the project, so the project's root is searched too.
    let root = editor["rootUri"].as_str().and_then(path_of_uri);
    let working_directory = PathBuf::new();
    let watcher = Watcher {
        context: context.clone(),
        reading: Reading {
            project: root.clone(),
            ..reading.clone()
        },
        named_profile: profile.map(Path::to_owned),
        directories: [working_directory].into_iter().chain(root).collect(),
    };
    let (sender, loaded_hints) = mpsc::channel();
    thread::Builder::new()
        .name("load".to_owned())
        .spawn(move || watcher.run(&sender))?;

    let server = Server {
        connection,
        loaded_hints,
        hints: None,
        documents: FxHashMap::default(),
        editor_can_refresh: editor["capabilities"]["workspace"]["inlayHint"]["refreshSupport"]
            == true,
        last_request_id: 0,
        owes_second_refresh: false,
    };
    let status = server.serve()?;
    // A thread of the connection writes the answers, and exiting now could cut the last one short.
    io_threads.join().context("cannot talk to the editor")?;
    Ok(status)
}

struct Server {
    connection: Connection,
    loaded_hints: Receiver<LoadedHints>,
    /// The current hints, or `None` until the watcher has first looked for the profile.
    hints: Option<Vec<FileHints>>,
    /// The open documents, by their URIs.
    documents: FxHashMap<String, Document>,
    editor_can_refresh: bool,
    last_request_id: i32,
    /// Whether the hints have changed since the editor's last request. Neovim keeps the old hints if it draws between
    /// a refresh and the answer to its request, so that answer is followed by a second refresh.
    owes_second_refresh: bool,
}

impl Server {
    fn serve(mut self) -> Result<u8> {
        loop {
            let message = self.connection.receiver.recv_timeout(POLL_INTERVAL);
            let needs_hints =
                matches!(&message, Ok(Message::Request(request)) if request.method != "shutdown");
            self.take_new_hints(needs_hints)?;
            match message {
                Ok(Message::Request(request)) => {
                    if self.connection.handle_shutdown(&request)? {
                        return Ok(0);
                    }
                    self.send(self.answer(request))?;
                    if std::mem::take(&mut self.owes_second_refresh) {
                        self.ask_for_refresh()?;
                    }
                }
                Ok(Message::Notification(notification)) => self.follow_documents(&notification),
                Err(error) if error.is_disconnected() => return Ok(status::FAILURE),
                Ok(Message::Response(_)) | Err(_) => {}
            }
        }
    }

    fn send(&self, message: impl Into<Message>) -> Result<()> {
        self.connection
            .sender
            .send(message.into())
            .ok()
            .context("the editor has left")
    }

    /// Takes the watcher's newest hints. The first request waits for them, since not every editor can be told to ask
    /// again.
    fn take_new_hints(&mut self, are_needed_now: bool) -> Result<()> {
        let loaded = if are_needed_now && self.hints.is_none() {
            self.loaded_hints.recv().ok()
        } else {
            self.loaded_hints.try_iter().last()
        };
        let Some(loaded) = loaded else {
            return Ok(());
        };
        if let Err(error) = &loaded {
            let params =
                json!({"type": MESSAGE_TYPE_WARNING, "message": format!("lineheat: {error:#}")});
            self.send(Notification::new("window/showMessage".to_owned(), params))?;
        }
        self.owes_second_refresh = self.hints.is_some();
        self.hints = Some(loaded.unwrap_or_default());
        self.ask_for_refresh()
    }

    fn ask_for_refresh(&mut self) -> Result<()> {
        if !self.editor_can_refresh {
            return Ok(());
        }
        self.last_request_id += 1;
        let method = "workspace/inlayHint/refresh".to_owned();
        self.send(Request::new(
            self.last_request_id.into(),
            method,
            Value::Null,
        ))
    }

    /// Keeps the text of the open documents. A notification has no answer, so a malformed one is ignored.
    fn follow_documents(&mut self, notification: &Notification) {
        let params = &notification.params;
        let Some(uri) = params["textDocument"]["uri"].as_str() else {
            return;
        };
        match notification.method.as_str() {
            "textDocument/didOpen" => {
                if let Some(text) = params["textDocument"]["text"].as_str()
                    && let Some(document) = Document::new(uri, text.to_owned())
                {
                    self.documents.insert(uri.to_owned(), document);
                }
            }
            "textDocument/didChange" => {
                let last_change = params["contentChanges"]
                    .as_array()
                    .and_then(|changes| changes.last());
                if let Some(text) = last_change.and_then(|change| change["text"].as_str())
                    && let Some(document) = self.documents.get_mut(uri)
                {
                    document.text = text.to_owned();
                }
            }
            "textDocument/didClose" => {
                self.documents.remove(uri);
            }
            _ => {}
        }
    }

    fn answer(&self, request: Request) -> Response {
        match request.method.as_str() {
            "textDocument/inlayHint" => {
                Response::new_ok(request.id, self.inlay_hints(&request.params))
            }
            "textDocument/hover" => Response::new_ok(request.id, self.hover(&request.params)),
            method => Response::new_err(
                request.id,
                ErrorCode::MethodNotFound as i32,
                format!("lineheat has no {method}"),
            ),
        }
    }

    /// Returns the hints of the document that a request is about.
    fn placed_hints(&self, params: &Value) -> Vec<PlacedHint<'_>> {
        let document = params["textDocument"]["uri"]
            .as_str()
            .and_then(|uri| self.documents.get(uri));
        match (document, &self.hints) {
            (Some(document), Some(hints)) => document.place(hints),
            _ => Vec::new(),
        }
    }

    fn inlay_hints(&self, params: &Value) -> Vec<Value> {
        let first = line_of(&params["range"]["start"]).unwrap_or(0);
        let last = line_of(&params["range"]["end"]).unwrap_or(usize::MAX);
        let mut hints = Vec::new();
        for placed in self.placed_hints(params) {
            if !(first..=last).contains(&placed.line) {
                continue;
            }
            let mut label = placed.hint.label.clone();
            if placed.is_edited {
                label += ", before the edit";
            }
            // The protocol counts columns in UTF-16 code units.
            let end_of_line =
                json!({"line": placed.line, "character": placed.text.encode_utf16().count()});
            hints.push(json!({"position": end_of_line, "label": label, "paddingLeft": true}));
        }
        hints
    }

    fn hover(&self, params: &Value) -> Option<Value> {
        let line = line_of(&params["position"])?;
        let placed = self
            .placed_hints(params)
            .into_iter()
            .find(|placed| placed.line == line)?;
        Some(json!({"contents": {"kind": "markdown", "value": placed.hint.hover}}))
    }
}

fn line_of(position: &Value) -> Option<usize> {
    Some(position["line"].as_u64()? as usize)
}
