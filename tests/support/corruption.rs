//! Repeatable randomness for the tests that damage files.

/// Returns how many damaged copies to try: `LINEHEAT_TEST_CORRUPTIONS` if it is set, and `default` otherwise.
pub fn corruption_rounds(default: usize) -> usize {
    match std::env::var("LINEHEAT_TEST_CORRUPTIONS") {
        Ok(rounds) => rounds.parse().unwrap(),
        Err(_) => default,
    }
}

/// A linear congruential generator with a fixed seed.
pub struct Random {
    state: u64,
}

impl Random {
    pub fn new() -> Self {
        Self { state: 7 }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % limit
    }

    /// Returns a byte that is most often an extreme value, since extremes break parsers.
    pub fn hostile_byte(&mut self) -> u8 {
        let arbitrary = self.below(256) as u8;
        [0, 0xff, 0x80, arbitrary][self.below(4)]
    }
}
