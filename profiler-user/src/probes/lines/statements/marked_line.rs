//! A line that has marks, with the counts that its marks and its instructions give.

use std::collections::BTreeMap;

/// The fewest and the most times that something can have run.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    pub min: u64,
    pub max: u64,
}

impl Bounds {
    /// Returns the number within the bounds that is nearest to `runs`.
    pub fn clamp(self, runs: u64) -> u64 {
        runs.clamp(self.min, self.max)
    }
}

/// One statement of the source. It has several marks if the optimiser duplicated its code.
#[derive(Default)]
pub struct Statement {
    /// Indices into the body's marks.
    pub marks: Vec<usize>,
    pub runs: Bounds,
}

pub struct MarkedLine {
    pub number: u32,
    /// The line's statements by their column.
    pub statements: BTreeMap<u64, Statement>,
    /// How often the line's instructions ran, or `None` if it has no instructions.
    pub runs_by_code: Option<u64>,
    /// Whether all the line's marks are in blocks whose visits were counted.
    pub is_observed: bool,
    /// Whether an inlined copy without any instructions has this line too.
    pub has_codeless_copy: bool,
}

impl MarkedLine {
    /// Returns the column of the first statement, which tells how deeply the line is nested.
    pub fn indentation(&self) -> u64 {
        self.statements.keys().next().copied().unwrap_or(0)
    }

    pub fn marks(&self) -> impl Iterator<Item = usize> {
        self.statements
            .values()
            .flat_map(|statement| &statement.marks)
            .copied()
    }

    pub fn has_run(&self) -> bool {
        self.runs_by_marks().max != 0 || self.runs() != 0
    }

    /// A line runs as often as its busiest statement. So the head of a `for` loop runs once for each
    /// test, as in gcov.
    pub fn runs_by_marks(&self) -> Bounds {
        let mut bounds = Bounds::default();
        for statement in self.statements.values() {
            bounds.min = bounds.min.max(statement.runs.min);
            bounds.max = bounds.max.max(statement.runs.max);
        }
        bounds
    }

    /// Returns the best estimate of the line's count: its instructions' count, moved into the bounds
    /// that its marks give.
    pub fn runs(&self) -> u64 {
        let by_code = self.runs_by_code.unwrap_or(0);
        // If the first statement confirms the instructions' count, the later ones are ignored. Their
        // marks may be in a tail that other lines share.
        let first = self.statements.values().next();
        let first_agrees = by_code != 0 && first.is_some_and(|first| first.runs.max == by_code);
        if self.is_observed && !first_agrees {
            self.runs_by_marks().clamp(by_code)
        } else {
            by_code
        }
    }

    /// Whether the line has just one mark, and that mark and the line's instructions give the same count.
    pub fn is_consistent(&self) -> bool {
        let Bounds { min, max } = self.runs_by_marks();
        self.is_observed
            && self.marks().count() == 1
            && self
                .runs_by_code
                .is_some_and(|runs| runs == min || runs == max)
    }
}
