//! Divides a section's tasks into those for tuning and those held out, and chooses among them.

use anyhow::{Result, ensure};
use serde::Deserialize;

/// Whether a task may be looked at while lineheat is being changed.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Tuning,
    HeldOut,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::Tuning, Self::HeldOut];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tuning => "tuning",
            Self::HeldOut => "held-out",
        }
    }
}

/// A task that can be chosen by its name or by its group's.
pub trait Member {
    /// The environment variable that holds the choice.
    const VARIABLE: &str;

    fn name(&self) -> &str;
    fn group(&self) -> Group;

    fn is_chosen_by(&self, word: &str) -> bool {
        word == self.name() || word == self.group().name()
    }
}

/// Keeps the groups and tasks that `choice` lists with commas, or all tasks if it lists none.
pub fn choose<T: Member>(mut tasks: Vec<T>, choice: &str) -> Result<Vec<T>> {
    let words: Vec<&str> = choice.split_terminator(',').map(str::trim).collect();
    let names: Vec<&str> = tasks.iter().map(T::name).collect();
    for word in &words {
        ensure!(
            tasks.iter().any(|task| task.is_chosen_by(word)),
            "{} has {word:?}, but it takes tuning, held-out or any of: {}",
            T::VARIABLE,
            names.join(", ")
        );
    }
    if !words.is_empty() {
        tasks.retain(|task| words.iter().any(|word| task.is_chosen_by(word)));
    }
    Ok(tasks)
}
