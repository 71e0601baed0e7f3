//! Sums up how far the predictions are from the real gains.

use super::prediction::Prediction;

/// A real gain is itself uncertain by about this many points.
const TIMING_NOISE: f64 = 1.0;

/// Sums over a set of cases, in points of elapsed time.
#[derive(Default)]
pub struct Score {
    cases: u32,
    error: f64,
    critical_path_error: f64,
    width: f64,
    inside: u32,
    nearly_inside: u32,
}

impl Score {
    pub fn add(&mut self, real: f64, prediction: &Prediction, cut: u8) {
        let distance_from_range = f64::max(prediction.low - real, real - prediction.high);
        self.cases += 1;
        self.error += (prediction.gain - real).abs();
        self.critical_path_error += (prediction.critical * f64::from(cut) / 100.0 - real).abs();
        self.width += prediction.high - prediction.low;
        self.inside += u32::from(distance_from_range <= 0.0);
        self.nearly_inside += u32::from(distance_from_range <= TIMING_NOISE);
    }

    /// Describes the score, unless it has no cases.
    pub fn summary(&self) -> Option<String> {
        let percent_inside = (100 * self.inside).checked_div(self.cases)?;
        let mean = |sum: f64| sum / f64::from(self.cases);
        Some(format!(
            "mean absolute error {:.1} points ({:.1} by the critical path); inside the range for \
             {} of {} ({percent_inside}%), within a point of it for {}; mean width {:.1} points",
            mean(self.error),
            mean(self.critical_path_error),
            self.inside,
            self.cases,
            self.nearly_inside,
            mean(self.width),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_of_both_signs_add_up() {
        let prediction = Prediction {
            gain: 20.0,
            low: 10.0,
            high: 25.0,
            critical: 80.0,
        };
        let mut score = Score::default();
        assert_eq!(score.summary(), None);
        for real in [10.0, 26.0, 40.0] {
            score.add(real, &prediction, 50);
        }
        assert_eq!(
            score.summary().unwrap(),
            "mean absolute error 12.0 points (14.7 by the critical path); inside the range for \
             1 of 3 (33%), within a point of it for 2; mean width 15.0 points"
        );
    }
}
