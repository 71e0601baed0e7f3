//! Functions: how a profile identifies them, how outputs name them, and how users pick them.

mod brief;
mod pattern;

pub use brief::{brief, plain_path};
pub use pattern::{Candidate, Fit, Pattern, names_function};

use super::Module;
use bstr::{BString, ByteSlice};

/// A function of the source code.
///
/// Two functions are the same if their names, linkage names, files and start lines all agree. Two
/// `static run()`s differ in their files, and C++ overloads differ in their linkage names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// The demangled name, without parameters.
    pub name: String,
    /// The mangled name of a C++ function. In other languages `name` says as much, and this is `None`.
    pub linkage_name: Option<String>,
    /// The normalized path of the file that declares the function, if the debuginfo gives it.
    pub file: Option<BString>,
    /// The line of the declaration, or 0 if it is not known.
    pub start_line: u32,
    /// The parameter list, such as `(int, char*) const`. It is filled in when a profile is read, and only if
    /// another function has the same name and other parameters.
    pub parameters: Option<String>,
}

impl Function {
    /// A function of which only the name is known.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// The full name, with the parameters of an overload.
    pub fn label(&self) -> String {
        self.name.clone() + self.parameters.as_deref().unwrap_or_default()
    }

    /// The [brief] name, with the parameters of an overload.
    pub fn brief_label(&self) -> String {
        let parameters = self.parameters.as_deref().unwrap_or_default();
        brief(&self.name) + &brief::brief_parameters(parameters)
    }

    /// Whether this is the timed function that [`Calls::function`] names. That text is the whole
    /// name, followed by `@FILE:LINE` if a namesake was timed too.
    ///
    /// [`Calls::function`]: super::flow::Calls::function
    pub fn is_timed_as(&self, text: &str) -> bool {
        match text.strip_prefix(&self.name) {
            Some("") => true,
            Some(rest) => rest.starts_with('@') && names_function(text, self),
            None => false,
        }
    }
}

/// Returns the name that a stripped function gets: its module's name and its start address.
pub fn stand_in(module: &Module, address: u64) -> String {
    format!("{}+{address:#x}", module.name())
}

/// Whether `name` was made by [`stand_in`] for a function of `module`.
pub fn is_stand_in(module: &Module, name: &str) -> bool {
    name.rsplit_once("+0x")
        .is_some_and(|(owner, _)| owner == module.name().to_str_lossy())
}
