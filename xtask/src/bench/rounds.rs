//! Repeats a measurement, and prints its figures as rows of a Markdown table.

use anyhow::Result;

/// The first two lines of the table.
pub const TABLE_HEADER: &str = "| Figure | lineheat | Beside | Ratio (range) |\n|---|---|---|---|";

/// The results of a repeated measurement, one for each round.
pub struct Rounds<T>(Vec<T>);

impl<T> Rounds<T> {
    /// Calls `measure_round` `count` times.
    pub fn measure(count: usize, mut measure_round: impl FnMut() -> Result<T>) -> Result<Self> {
        let mut results = Vec::new();
        for _ in 0..count {
            results.push(measure_round()?);
        }
        Ok(Self(results))
    }

    /// Returns the results in the order in which they were measured.
    pub fn results(&self) -> &[T] {
        &self.0
    }

    /// Selects one of lineheat's figures, by a function that reads it from a round's result.
    pub fn figure(&self, label: &str, unit: &'static str, of: impl Fn(&T) -> f64) -> Figure<'_, T> {
        Figure {
            rounds: self,
            label: label.to_owned(),
            unit,
            values: self.0.iter().map(of).collect(),
        }
    }
}

/// One of lineheat's figures, with its value in each round.
#[must_use = "a figure does nothing until it is printed"]
pub struct Figure<'a, T> {
    rounds: &'a Rounds<T>,
    label: String,
    unit: &'static str,
    values: Vec<f64>,
}

impl<T> Figure<'_, T> {
    /// Prints the median and the range of a figure that has nothing to be compared with.
    pub fn print(&self) {
        let spread = Spread::of(&self.values);
        println!(
            "| {} | {} {} ({}) | | |",
            self.label,
            three_digits(spread.median),
            self.unit,
            spread.range()
        );
    }

    /// Prints the figure beside a peer's. The ratio is taken within each round, so that drift
    /// between rounds cancels out.
    pub fn print_beside(&self, peer: &str, of_peer: impl Fn(&T) -> f64) {
        let peer_values: Vec<f64> = self.rounds.0.iter().map(of_peer).collect();
        let ratios: Vec<f64> = std::iter::zip(&self.values, &peer_values)
            .map(|(ours, theirs)| ours / theirs)
            .collect();
        let ratios = Spread::of(&ratios);
        println!(
            "| {label} | {ours} {unit} | {theirs} {unit}, {peer} | {ratio} ({range}) |",
            label = self.label,
            unit = self.unit,
            ours = three_digits(Spread::of(&self.values).median),
            theirs = three_digits(Spread::of(&peer_values).median),
            ratio = three_digits(ratios.median),
            range = ratios.range(),
        );
    }
}

pub struct Spread {
    pub minimum: f64,
    pub median: f64,
    pub maximum: f64,
}

impl Spread {
    /// `values` must not be empty.
    pub fn of(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        Self {
            minimum: sorted[0],
            median: sorted[sorted.len() / 2],
            maximum: sorted[sorted.len() - 1],
        }
    }

    fn range(&self) -> String {
        let minimum = three_digits(self.minimum);
        let maximum = three_digits(self.maximum);
        format!("{minimum} to {maximum}")
    }
}

/// Formats a value with three significant digits, but with no more than four decimals.
fn three_digits(value: f64) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    let exponent = value.log10().floor();
    let decimals = (2.0 - exponent).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}
