//! The text of the sources that a page holds.

use crate::render::listing::shown;
use indexmap::IndexSet;
use lineheat_model::profile::SourceFile;
use serde::Serialize;

/// A page holds at most this much source text.
pub const MAX_BYTES: usize = 48 << 20;

/// The distinct texts of a page's source files.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Sources {
    #[serde(serialize_with = "as_list")]
    texts: IndexSet<String>,
    #[serde(skip)]
    bytes: usize,
}

fn as_list<S: serde::Serializer>(
    texts: &IndexSet<String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(texts)
}

impl Sources {
    /// Returns the index of the file's text, or `None` if the file has no text or the page has no room for it. So the
    /// costliest files should be added first.
    pub fn add(&mut self, file: &SourceFile) -> Option<usize> {
        file.text.as_ref()?;
        let lines: Vec<String> = file.lines().into_iter().map(shown).collect();
        let text = lines.join("\n");
        if let Some(index) = self.texts.get_index_of(&text) {
            return Some(index);
        }
        if self.bytes + text.len() > MAX_BYTES {
            return None;
        }
        self.bytes += text.len();
        let (index, _) = self.texts.insert_full(text);
        Some(index)
    }
}
