//! The text of the sources that a page holds.

use crate::render::listing::shown;
use indexmap::IndexSet;
use lineheat_model::profile::SourceFile;
use serde::Serialize;

pub const MAX_BYTES: usize = 48 << 20;

/// Each text is held once.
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
    /// The index of its text. `None` if it has none, or there is no room for it, so the costliest should come first.
    pub fn add(&mut self, file: &SourceFile) -> Option<usize> {
        file.text.as_ref()?;
        let text = Vec::from_iter(file.lines().into_iter().map(shown)).join("\n");
        self.texts.get_index_of(&text).or_else(|| {
            self.bytes = Some(self.bytes + text.len()).filter(|&bytes| bytes <= MAX_BYTES)?;
            Some(self.texts.insert_full(text).0)
        })
    }
}
