//! A file on its way from an HTTP server or a directory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use reqwest::Response;

use super::fault::Fault;
use crate::cache::open_regular;

const FILE_CHUNK_BYTES: u64 = 256 << 10;

pub(crate) struct Reply {
    /// The decoded length, if announced.
    pub(super) length: Option<u64>,
    pub(super) modified: Option<SystemTime>,
    pub(super) is_html: bool,
    pub(super) signature: Option<String>,
    body: Body,
}

enum Body {
    Http(Box<Response>),
    File(File),
}

impl Reply {
    pub(super) fn from_response(response: Response) -> Self {
        let header = |name: &str| response.headers().get(name)?.to_str().ok();
        let announced = header("x-debuginfod-size").and_then(|size| size.parse().ok());
        let content_type = header("content-type")
            .unwrap_or_default()
            .to_ascii_lowercase();
        Self {
            length: announced.or(response.content_length()),
            modified: header("last-modified").and_then(|date| httpdate::parse_http_date(date).ok()),
            is_html: content_type.starts_with("text/html"),
            signature: header("x-debuginfod-imasignature").map(str::to_owned),
            body: Body::Http(Box::new(response)),
        }
    }

    pub(super) fn from_file(path: &Path) -> io::Result<Self> {
        let file = open_regular(path)?;
        let metadata = file.metadata()?;
        Ok(Self {
            length: Some(metadata.len()),
            modified: metadata.modified().ok(),
            is_html: false,
            signature: None,
            body: Body::File(file),
        })
    }

    /// The next decoded bytes, or `None` at the end.
    pub(super) async fn chunk(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        match &mut self.body {
            Body::Http(response) => match response.chunk().await {
                Ok(chunk) => Ok(chunk.map(Vec::from)),
                Err(error) => Err(Fault::interrupted(&error.without_url())),
            },
            Body::File(file) => {
                // Yielding lets the caller cancel a long copy.
                tokio::task::yield_now().await;
                let mut chunk = Vec::new();
                match file.take(FILE_CHUNK_BYTES).read_to_end(&mut chunk) {
                    Ok(length) => Ok((length > 0).then_some(chunk)),
                    Err(error) => Err(Fault::interrupted(&error)),
                }
            }
        }
    }
}
