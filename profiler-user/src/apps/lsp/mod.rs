//! A language server that has only inlay hints and hovers. One thread answers the editor, and another reads the
//! profile whenever it is written.

mod documents;

use crate::render::{
    Report,
    hints::{self, FileHints},
};
use crate::session::{
    Context, history,
    resolve::{Reading, Wanted},
    saved,
};
use anyhow::{Context as _, Result};
use documents::Document;
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// The protocol's numbers for sending whole documents, and for a warning.
const FULL_TEXT: u8 = 1;
const WARNING: u8 = 2;

type Loaded = Result<Vec<FileHints>>;

/// Without a `profile`, the latest recording is shown.
pub fn run(context: &Context, profile: Option<&Path>, reading: &Reading) -> Result<u8> {
    let (connection, _threads) = Connection::stdio();
    let capabilities = json!({"textDocumentSync": {"openClose": true, "change": FULL_TEXT}, "inlayHintProvider": true, "hoverProvider": true});
    let editor = connection.initialize(capabilities).context(
        "this command is for an editor to start, and speaks the language server protocol",
    )?;
    // Not every editor starts a server in its project.
    let root = editor["rootUri"]
        .as_str()
        .and_then(|uri| url::Url::parse(uri).ok()?.to_file_path().ok());
    let reading = Reading {
        project: root.clone(),
        ..reading.clone()
    };
    let directories = Vec::from_iter([PathBuf::new()].into_iter().chain(root));
    let named = profile.map(Path::to_owned);
    let find = move || {
        directories.iter().find_map(|directory| match &named {
            Some(name) => Some(directory.join(name)).filter(|path| path.exists()),
            None => history::latest_around(directory),
        })
    };
    let context = context.clone();
    let (sender, loaded) = mpsc::channel();
    thread::Builder::new()
        .name("load".to_owned())
        .spawn(move || watch(&context, find, &reading, &sender))?;
    let can_refresh = editor["capabilities"]["workspace"]["inlayHint"]["refreshSupport"] == true;
    Server {
        connection,
        loaded,
        hints: None,
        documents: FxHashMap::default(),
        can_refresh,
        refreshes: 0,
        has_news: false,
    }
    .serve()
}

/// Sends the hints at the start, and then whenever the profile that `find` gives has changed and come to rest.
fn watch(
    context: &Context,
    find: impl Fn() -> Option<PathBuf>,
    reading: &Reading,
    server: &Sender<Loaded>,
) {
    let look = || {
        let path = find()?;
        let file = fs::metadata(&path).ok()?;
        Some((path, file.ino(), file.len(), file.modified().ok()))
    };
    let load = |path: &Path| {
        let (profile, view) = saved::open(context, path, reading, Wanted::Callers)?;
        Ok(hints::of(&Report::new(&profile, &view)))
    };
    let mut known = look();
    while server
        .send(
            known
                .as_ref()
                .map_or(Ok(Vec::new()), |(path, ..)| load(path)),
        )
        .is_ok()
    {
        let mut last = known.clone();
        known = loop {
            thread::sleep(BETWEEN_LOOKS);
            let now = look();
            if std::mem::replace(&mut last, now.clone()) == now && now != known {
                break now;
            }
        };
    }
}

struct Server {
    connection: Connection,
    loaded: Receiver<Loaded>,
    /// `None` until the profile has been looked for.
    hints: Option<Vec<FileHints>>,
    /// By URI.
    documents: FxHashMap<String, Document>,
    can_refresh: bool,
    refreshes: i32,
    /// Whether the editor has asked for nothing since the hints changed.
    has_news: bool,
}

impl Server {
    fn serve(mut self) -> Result<u8> {
        loop {
            let message = self.connection.receiver.recv_timeout(BETWEEN_LOOKS / 2);
            // The first request waits for the profile, since not every editor can be told to ask again.
            let waits = self.hints.is_none()
                && matches!(&message, Ok(Message::Request(request)) if request.method != "shutdown");
            if let Some(loaded) = if waits {
                self.loaded.recv().ok()
            } else {
                self.loaded.try_iter().last()
            } {
                self.take(loaded)?;
            }
            match message {
                Ok(Message::Request(request)) if self.connection.handle_shutdown(&request)? => {
                    return Ok(0);
                }
                Ok(Message::Request(request)) => {
                    self.send(self.answer(request))?;
                    // Neovim keeps the old hints if it draws between a refresh and its answer.
                    std::mem::take(&mut self.has_news)
                        .then(|| self.refresh())
                        .transpose()?;
                }
                Ok(Message::Notification(notification)) => _ = self.note(notification),
                Err(error) if error.is_disconnected() => return Ok(crate::status::FAILURE),
                _ => {}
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

    fn take(&mut self, loaded: Loaded) -> Result<()> {
        if let Err(error) = &loaded {
            self.send(Notification::new(
                "window/showMessage".to_owned(),
                json!({"type": WARNING, "message": format!("lineheat: {error:#}")}),
            ))?;
        }
        self.has_news = self.hints.replace(loaded.unwrap_or_default()).is_some();
        self.refresh()
    }

    fn refresh(&mut self) -> Result<()> {
        self.refreshes += 1;
        let refresh = Request::new(
            self.refreshes.into(),
            "workspace/inlayHint/refresh".to_owned(),
            Value::Null,
        );
        if self.can_refresh {
            self.send(refresh)
        } else {
            Ok(())
        }
    }

    fn note(&mut self, Notification { method, params }: Notification) -> Option<()> {
        let uri = params["textDocument"]["uri"].as_str()?;
        match &*method {
            "textDocument/didOpen" => {
                _ = self.documents.insert(
                    uri.to_owned(),
                    Document::new(uri, params["textDocument"]["text"].as_str()?.to_owned())?,
                )
            }
            "textDocument/didChange" => params["contentChanges"].as_array()?.last()?["text"]
                .as_str()?
                .clone_into(&mut self.documents.get_mut(uri)?.text),
            "textDocument/didClose" => _ = self.documents.remove(uri),
            _ => {}
        }
        Some(())
    }

    fn answer(&self, Request { id, method, params }: Request) -> Response {
        let document = params["textDocument"]["uri"]
            .as_str()
            .and_then(|uri| self.documents.get(uri));
        let placed = || {
            document
                .zip(self.hints.as_ref())
                .map(|(document, hints)| document.place(hints))
                .unwrap_or_default()
        };
        let line_of = |position: &Value| position["line"].as_u64().map(|line| line as usize);
        let result = match &*method {
            "textDocument/inlayHint" => {
                let wanted = line_of(&params["range"]["start"]).unwrap_or(0)
                    ..=line_of(&params["range"]["end"]).unwrap_or(usize::MAX);
                let hints = placed().into_iter().filter(|placed| wanted.contains(&placed.line)).map(|placed| {
                    let position = json!({"line": placed.line, "character": placed.text.encode_utf16().count()});
                    let label =
                        format!("{}{}", placed.hint.label, if placed.is_edited { ", before the edit" } else { "" });
                    json!({"position": position, "label": label, "paddingLeft": true})
                });
                hints.collect()
            }
            "textDocument/hover" => {
                let found = placed()
                    .into_iter()
                    .find(|placed| Some(placed.line) == line_of(&params["position"]));
                found.map_or(
                    Value::Null,
                    |placed| json!({"contents": {"kind": "markdown", "value": placed.hint.hover}}),
                )
            }
            _ => {
                return Response::new_err(
                    id,
                    ErrorCode::MethodNotFound as i32,
                    format!("lineheat has no {method}"),
                );
            }
        };
        Response::new_ok(id, result)
    }
}
