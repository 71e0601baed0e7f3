//! Exact control flow through one function.

use super::{LocationId, Profile, Table};
use serde::{Deserialize, Serialize};

/// A location stands for the line of its first frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub calls: u64,
    pub edges: Vec<Edge>,
    /// The longest single run of each location, in nanoseconds.
    pub longest: Vec<(LocationId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub from: LocationId,
    pub to: LocationId,
    pub count: u64,
}

impl Flow {
    /// Whether `profile` has every location named here.
    pub fn fits(&self, profile: &Profile) -> bool {
        let ends = self.edges.iter().flat_map(|edge| [edge.from, edge.to]);
        ends.chain(self.longest.iter().map(|&(location, _)| location)).all(|id| profile.locations.holds(id))
    }

    /// Adds another profile's flow. `locations` says what its ids are here.
    pub fn add(&mut self, other: &Self, locations: &Table<LocationId, LocationId>) {
        self.calls = self.calls.saturating_add(other.calls);
        self.edges.extend(other.edges.iter().map(|edge| Edge {
            from: locations[edge.from],
            to: locations[edge.to],
            ..*edge
        }));
        self.longest.extend(other.longest.iter().map(|&(location, time)| (locations[location], time)));
    }
}
