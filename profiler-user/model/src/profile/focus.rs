//! How a profile's costs were charged when it was saved. Its readers charge them alike, unless they are told otherwise.

use bstr::BString;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FocusRules {
    /// Whether the user's own files are in focus.
    pub own: bool,
    /// Normalized. The files under them are in focus.
    pub directories: Vec<BString>,
    /// Patterns for the functions whose cost goes to their callers.
    pub skip: Vec<String>,
}

impl FocusRules {
    pub fn has_files(&self) -> bool {
        self.own || !self.directories.is_empty()
    }

    /// These rules on top of `earlier` ones. A choice of files replaces the earlier, and skipped functions add up.
    pub fn over(&self, earlier: &Self) -> Self {
        let mut rules = if self.has_files() { self } else { earlier }.clone();
        [earlier, self]
            .into_iter()
            .for_each(|either| extend(&mut rules.skip, &either.skip));
        rules
    }

    pub fn add(&mut self, other: &Self) {
        self.own |= other.own;
        extend(&mut self.directories, &other.directories);
        extend(&mut self.skip, &other.skip);
    }
}

fn extend<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
