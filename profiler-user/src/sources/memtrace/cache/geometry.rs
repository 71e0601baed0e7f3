//! The sizes of the caches: as asked for, or as this CPU has them.

use anyhow::{Result, ensure};
use std::{fmt, fs, str::FromStr};

/// The names of the levels. Every array of levels is in this order.
pub const LEVEL_NAMES: [&str; 4] = ["L1I", "L1D", "L2", "LL"];

const MAX_BYTES: u64 = 4 << 30;
const UNITS: [(char, u64); 3] = [('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];
/// The shapes that are used for levels which the kernel does not describe.
const TYPICAL: [CacheShape; 4] = [
    CacheShape {
        bytes: 32 << 10,
        ways: 8,
    },
    CacheShape {
        bytes: 32 << 10,
        ways: 8,
    },
    CacheShape {
        bytes: 1 << 20,
        ways: 16,
    },
    CacheShape {
        bytes: 32 << 20,
        ways: 16,
    },
];

/// The size and the associativity of one level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheShape {
    pub bytes: u64,
    pub ways: u64,
}

impl FromStr for CacheShape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_possible = |shape: &Self| {
            (1..=MAX_BYTES).contains(&shape.bytes) && (1..=shape.bytes).contains(&shape.ways)
        };
        parse_shape(text)
            .filter(is_possible)
            .ok_or("give SIZE,WAYS with a size up to 4G, such as 64K,8")
    }
}

/// Reads `SIZE,WAYS`. The size may end in a unit such as `K`, `kb` or `KiB`.
fn parse_shape(text: &str) -> Option<CacheShape> {
    let (size, ways) = text.split_once(',')?;
    let size = size.trim().to_ascii_uppercase();
    let size = size
        .strip_suffix("IB")
        .or(size.strip_suffix('B'))
        .unwrap_or(&size);
    let with_unit = UNITS
        .into_iter()
        .find_map(|(letter, unit)| Some((size.strip_suffix(letter)?, unit)));
    let (number, unit) = with_unit.unwrap_or((size, 1));
    Some(CacheShape {
        bytes: number.parse::<u64>().ok()?.checked_mul(unit)?,
        ways: ways.trim().parse().ok()?,
    })
}

impl fmt::Display for CacheShape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match UNITS
            .into_iter()
            .find(|&(_, unit)| self.bytes.is_multiple_of(unit))
        {
            Some((letter, unit)) => {
                write!(formatter, "{}{letter},{}", self.bytes / unit, self.ways)
            }
            None => write!(formatter, "{},{}", self.bytes, self.ways),
        }
    }
}

/// The shapes of all levels. Each level has a whole number of sets.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub levels: [CacheShape; 4],
    /// The size of a line in bytes. It is a power of two, and no larger than a page.
    pub line_size: u64,
}

impl Geometry {
    /// Takes each level that is not given from this machine, rounded down to a whole number of
    /// sets. A given level that would need rounding is an error.
    pub fn new(given: [Option<CacheShape>; 4], line_size: u64) -> Result<Self> {
        let mut levels = of_this_cpu();
        for ((level, given), name) in levels.iter_mut().zip(given).zip(LEVEL_NAMES) {
            let shape = given.unwrap_or(*level);
            let set_bytes = shape.ways * line_size;
            *level = CacheShape {
                bytes: (shape.bytes / set_bytes).max(1) * set_bytes,
                ..shape
            };
            ensure!(
                given.is_none() || shape == *level,
                "--{} {shape} is no whole number of sets of {line_size}-byte lines; try {level}",
                name.to_lowercase()
            );
        }
        Ok(Self { levels, line_size })
    }
}

/// Reads the caches of the first CPU from sysfs.
fn of_this_cpu() -> [CacheShape; 4] {
    let describe = |index: usize| {
        let read = |name| {
            fs::read_to_string(format!(
                "/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"
            ))
            .ok()
        };
        let level = match (read("level")?.trim(), read("type")?.trim()) {
            ("1", "Instruction") => 0,
            ("1", _) => 1,
            ("2", _) => 2,
            _ => 3,
        };
        let text = format!("{},{}", read("size")?, read("ways_of_associativity")?);
        Some((level, text.parse::<CacheShape>().ok()?))
    };
    let mut levels = TYPICAL;
    for (level, shape) in (0..8).filter_map(describe) {
        levels[level] = shape;
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::CacheShape;

    #[test]
    fn shapes_are_read_with_any_unit_and_written_with_the_largest() {
        for (text, written) in [
            ("64K,8", "64K,8"),
            ("2048kb, 16", "2M,16"),
            ("1GiB,1", "1G,1"),
            ("192,3", "192,3"),
        ] {
            assert_eq!(text.parse::<CacheShape>().unwrap().to_string(), written);
        }
        for text in [
            "64K",
            "0,1",
            "64K,0",
            "5G,8",
            "K,8",
            "64K,8,64",
            "99999999999999999G,1",
            "64,65",
        ] {
            assert!(text.parse::<CacheShape>().is_err(), "{text}");
        }
    }
}
