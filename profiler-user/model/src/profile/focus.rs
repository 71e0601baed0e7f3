//! The rules by which a profile's costs were attributed when it was saved. Readers use the same rules by default.

use bstr::BString;

/// The values of `--own`, `--focus` and `--skip`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FocusRules {
    /// Whether the user's own files are in focus.
    pub own: bool,
    /// The normalized paths of the directories whose files are in focus.
    pub directories: Vec<BString>,
    /// Patterns for the functions whose cost goes to their callers.
    pub skip: Vec<String>,
}

impl FocusRules {
    /// Whether the rules ask for any file to be in focus.
    pub fn has_files(&self) -> bool {
        self.own || !self.directories.is_empty()
    }

    /// Applies these rules on top of `earlier` ones. A choice of files replaces the earlier choice, and skipped
    /// functions add up.
    pub fn over(&self, earlier: &Self) -> Self {
        let mut rules = if self.has_files() {
            self.clone()
        } else {
            earlier.clone()
        };
        add_missing(&mut rules.skip, &earlier.skip);
        add_missing(&mut rules.skip, &self.skip);
        rules
    }

    /// Adds all that `other` puts in focus or skips.
    pub fn add(&mut self, other: &Self) {
        self.own |= other.own;
        add_missing(&mut self.directories, &other.directories);
        add_missing(&mut self.skip, &other.skip);
    }
}

fn add_missing<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
