//! Syntax colour, in the terminal's own palette so that it suits any theme.

use crate::render::paint;
use anstyle::{AnsiColor, Style};
use lineheat_model::profile::path;
use std::sync::LazyLock;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

/// The patterns take time that grows faster than a line's length.
const LONGEST_LINE: usize = 500;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);

static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    let styles = [
        ("comment", paint::DIM),
        ("string", paint::GREEN),
        ("constant", paint::CYAN),
        ("keyword.operator", paint::PLAIN),
        ("keyword", AnsiColor::Magenta.on_default()),
        ("storage", AnsiColor::Blue.on_default()),
        ("support.type", AnsiColor::Blue.on_default()),
        ("entity.name", paint::BOLD),
    ];
    styles
        .into_iter()
        .filter_map(|(name, style)| Some((Scope::new(name).ok()?, style)))
        .collect()
});

pub struct Highlighter {
    syntax: &'static SyntaxReference,
    state: ParseState,
    scopes: ScopeStack,
}

impl Highlighter {
    pub fn for_file(file: &[u8]) -> Option<Self> {
        // C++'s own headers have no extension.
        let extension = path::as_path(file)
            .extension()
            .map_or(Some("cpp"), |extension| extension.to_str())?;
        let syntax = SYNTAXES.find_syntax_by_extension(if matches!(extension, "h" | "tcc") {
            "cpp"
        } else {
            extension
        })?;
        Some(Self {
            syntax,
            state: ParseState::new(syntax),
            scopes: ScopeStack::new(),
        })
    }

    /// Forgets the lines so far, before a jump ahead.
    pub fn restart(&mut self) {
        self.state = ParseState::new(self.syntax);
        self.scopes = ScopeStack::new();
    }

    /// The next line, which has no ending, with colour.
    pub fn paint(&mut self, line: &str) -> String {
        let parse = || self.state.parse_line(&format!("{line}\n"), &SYNTAXES).ok();
        let changes = (line.len() <= LONGEST_LINE)
            .then(parse)
            .flatten()
            .unwrap_or_default();
        let mut painted = String::new();
        let mut done = 0;
        for (at, change) in changes
            .iter()
            .map(|(at, change)| (*at, Some(change)))
            .chain([(line.len(), None)])
        {
            if let Some(text) = line
                .get(done..at.min(line.len()))
                .filter(|text| !text.is_empty())
            {
                let style = self.style();
                painted += &format!("{style}{text}{style:#}");
                done += text.len();
            }
            let _ = change.map(|change| self.scopes.apply(change));
        }
        painted
    }

    fn style(&self) -> Style {
        let style_of = |scope: &Scope| {
            STYLES
                .iter()
                .find(|(prefix, _)| prefix.is_prefix_of(*scope))
                .map(|(_, style)| *style)
        };
        self.scopes
            .as_slice()
            .iter()
            .rev()
            .find_map(style_of)
            .unwrap_or(paint::PLAIN)
    }
}
