//! Dividing a whole number in proportion to weights, so that the parts add up to it.

/// Hands out the parts one by one. It rounds the running sum and not each part, so the sum of any
/// consecutive parts is off by less than one.
pub struct Shares {
    all_weights: u128,
    whole: u128,
    weights_so_far: u128,
}

impl Shares {
    /// Prepares to divide `whole` among weights that add up to `all_weights`.
    pub fn new(all_weights: u64, whole: u64) -> Self {
        Self {
            all_weights: all_weights.max(1).into(),
            whole: whole.into(),
            weights_so_far: 0,
        }
    }

    /// Returns the part for the next weight.
    pub fn next(&mut self, weight: u64) -> u64 {
        let scaled =
            |weights: u128| (weights * self.whole + self.all_weights / 2) / self.all_weights;
        let before = scaled(self.weights_so_far);
        self.weights_so_far += u128::from(weight);
        (scaled(self.weights_so_far) - before) as u64
    }
}
