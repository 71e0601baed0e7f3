//! Sums the allocations of each site on each thread. One such pair is an *account*.
//!
//! The sums are flushed to the profile once for each step of its timeline.
//!
//! The peak is checked at every allocation, so none is missed, however brief. Copying every
//! account's live bytes at each new peak would be slow. So peaks are numbered, and an account saves
//! its live bytes only when it first changes after a peak. The peak is the first moment at which
//! the sum over all processes was highest.

use super::{ALLOCATED_BYTES, ALLOCATIONS, LEAKED_BYTES, MAPPED_BYTES, PEAK_BYTES, TEMPORARY};
use indexmap::IndexMap;
use lineheat_model::profile::{Builder, Count, FIRST_STEP, Key, Place};
use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AccountId(u32);

/// A thread of one address space.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HeapThread {
    pub heap: u32,
    pub tid: u32,
}

#[derive(Default)]
struct Account {
    /// The index of the account's thread in [`Accounts::latest`].
    thread: u32,
    /// Whether the account is listed in [`Accounts::changed`].
    is_changed: bool,
    /// The allocations since the last flush. `bytes` and `temporary` cover the same time.
    allocations: u64,
    bytes: u64,
    temporary: u64,
    /// The value of `live` at the last flush.
    flushed_live: u64,
    live: u64,
    /// The value of `live` at the peak numbered `peak`. At any later peak, `live` was as it is now.
    at_peak: u64,
    peak: u64,
    estimate: Option<Box<Estimate>>,
}

/// The sampling state of an account that has sampled blocks.
#[derive(Default)]
struct Estimate {
    /// The fraction of an allocation that rounding has left out so far.
    remainder: f64,
    allocations: SamplingError,
    bytes: SamplingError,
}

/// The sampling error of one estimated sum.
#[derive(Default)]
struct SamplingError {
    /// The variance of the whole sum so far.
    variance: f64,
    /// The part of the sum that has been flushed.
    flushed: u64,
}

impl SamplingError {
    /// Returns the share of the variance that belongs to `amount`. `pending` is the part of the sum
    /// that has yet to be flushed.
    fn variance_of(&self, amount: u64, pending: u64) -> f64 {
        self.variance * amount as f64 / self.flushed.saturating_add(pending).max(1) as f64
    }
}

impl Account {
    /// Returns the variance of an amount of one metric, which is 0 unless blocks were sampled.
    fn variance_of(&self, metric: usize, amount: u64) -> f64 {
        let Some(estimate) = &self.estimate else {
            return 0.0;
        };
        match metric {
            MAPPED_BYTES => 0.0,
            ALLOCATIONS | TEMPORARY => estimate.allocations.variance_of(amount, self.allocations),
            _ => estimate.bytes.variance_of(amount, self.bytes),
        }
    }

    fn mark_flushed(&mut self) {
        if let Some(estimate) = &mut self.estimate {
            estimate.allocations.flushed += self.allocations;
            estimate.bytes.flushed = estimate.bytes.flushed.saturating_add(self.bytes);
        }
        self.allocations = 0;
        self.bytes = 0;
        self.temporary = 0;
        self.flushed_live = self.live;
        self.is_changed = false;
    }
}

#[derive(Default)]
pub struct Accounts {
    /// The accounts, by site and by the index of the thread.
    accounts: IndexMap<(Key, u32), Account, FxBuildHasher>,
    /// The address of each thread's latest allocation. A block that is freed while it is the latest
    /// is temporary.
    latest: IndexMap<HeapThread, u64, FxBuildHasher>,
    /// The accounts that have changed since the last flush.
    changed: Vec<AccountId>,
    /// The bytes from `mmap` since the last flush.
    mapped: Vec<(AccountId, u64)>,
    /// The time of the first change since the last flush, in nanoseconds since the start.
    time: u64,
    /// The end of the current step, when the next flush is due.
    due: u64,
    /// The live bytes of all accounts.
    live: u64,
    highest: u64,
    /// The number of times that `highest` has risen.
    peaks: u64,
    peak_time: u64,
}

impl Accounts {
    /// Returns the account of a site on a thread, and creates it if it is new.
    pub fn open(&mut self, site: Option<Key>, thread: HeapThread) -> AccountId {
        let latest = self.latest.entry(thread);
        let thread = latest.index() as u32;
        latest.or_default();
        let entry = self
            .accounts
            .entry((site.unwrap_or(Key::of(Place::Unknown, None)), thread));
        let id = AccountId(entry.index() as u32);
        entry.or_insert_with(|| Account {
            thread,
            ..Account::default()
        });
        id
    }

    /// Notes that the thread has made an allocation that is not recorded, so its earlier block is
    /// no longer temporary.
    pub fn clear_latest(&mut self, thread: HeapThread) {
        if let Some(address) = self.latest.get_mut(&thread) {
            *address = 0;
        }
    }

    /// Returns the whole number of blocks that a sampled block stands for, when one in `weight`
    /// blocks of its size is sampled.
    pub fn estimate(&mut self, id: AccountId, weight: f64, size: u64) -> u64 {
        let estimate = self.accounts[id.0 as usize]
            .estimate
            .get_or_insert_default();
        estimate.allocations.variance += weight * (weight - 1.0);
        estimate.bytes.variance += weight * (weight - 1.0) * (size as f64).powi(2);
        let count = weight + estimate.remainder;
        estimate.remainder = count.fract();
        count as u64
    }

    /// Saves the account's share of the latest peak, and marks the account as changed. Returns the
    /// account, and the address of its thread's latest allocation.
    #[inline]
    fn prepare_change(&mut self, id: AccountId) -> (&mut Account, &mut u64) {
        let account = &mut self.accounts[id.0 as usize];
        if account.peak != self.peaks {
            account.peak = self.peaks;
            account.at_peak = account.live;
        }
        if !std::mem::replace(&mut account.is_changed, true) {
            self.changed.push(id);
        }
        let latest = &mut self.latest[account.thread as usize];
        (account, latest)
    }

    /// Adds a block, and returns the live bytes of all accounts.
    #[inline]
    pub fn grow(&mut self, id: AccountId, address: u64, count: u64, bytes: u64) -> u64 {
        let (account, latest) = self.prepare_change(id);
        account.allocations += count;
        account.bytes = account.bytes.saturating_add(bytes);
        account.live = account.live.saturating_add(bytes);
        *latest = address;
        self.live = self.live.saturating_add(bytes);
        if self.live > self.highest {
            self.highest = self.live;
            self.peaks += 1;
            self.peak_time = self.time;
        }
        self.live
    }

    /// Removes a block, and returns the live bytes of all accounts.
    #[inline]
    pub fn shrink(&mut self, id: AccountId, address: u64, count: u64, bytes: u64) -> u64 {
        let (account, latest) = self.prepare_change(id);
        account.temporary += if *latest == address { count } else { 0 };
        account.live = account.live.saturating_sub(bytes);
        self.live = self.live.saturating_sub(bytes);
        self.live
    }

    /// Removes the live bytes of an address space that has ended, without counting a free.
    pub fn abandon(&mut self, id: AccountId, bytes: u64) {
        self.shrink(id, 0, 0, bytes);
    }

    pub fn map(&mut self, id: AccountId, bytes: u64) {
        match self.mapped.last_mut() {
            Some((last, sum)) if *last == id => *sum = sum.saturating_add(bytes),
            _ => self.mapped.push((id, bytes)),
        }
    }

    /// Adds leaked bytes to the profile, at the `step` in which they were allocated.
    pub fn leak(&mut self, id: AccountId, step: u32, bytes: u64, builder: &mut Builder) {
        self.add_to_profile(
            id,
            LEAKED_BYTES,
            bytes,
            u64::from(step) * FIRST_STEP,
            builder,
        );
    }

    /// Flushes the changes if `time` lies beyond the current step.
    #[inline]
    pub fn advance(&mut self, time: u64, builder: &mut Builder) {
        if time >= self.due {
            self.flush(builder);
            // Without a timeline, flushing only keeps the list `mapped` short, so it can be rare.
            let step = builder
                .run()
                .timeline
                .as_ref()
                .map_or(100 * FIRST_STEP, |timeline| timeline.step);
            self.time = time;
            self.due = time - time % step + step;
        }
    }

    #[inline(never)]
    fn flush(&mut self, builder: &mut Builder) {
        for id in std::mem::take(&mut self.changed) {
            let account = &self.accounts[id.0 as usize];
            let amounts = [
                (ALLOCATIONS, account.allocations),
                (ALLOCATED_BYTES, account.bytes),
                (TEMPORARY, account.temporary),
            ];
            for (metric, amount) in amounts {
                self.add_to_profile(id, metric, amount, self.time, builder);
            }
            let (&(key, _), account) = self
                .accounts
                .get_index_mut(id.0 as usize)
                .expect("ids are indices");
            builder.add_live(
                key,
                self.time,
                account.live.wrapping_sub(account.flushed_live) as i64,
            );
            account.mark_flushed();
        }
        for (id, bytes) in std::mem::take(&mut self.mapped) {
            self.add_to_profile(id, MAPPED_BYTES, bytes, self.time, builder);
        }
    }

    fn add_to_profile(
        &self,
        id: AccountId,
        metric: usize,
        amount: u64,
        time: u64,
        builder: &mut Builder,
    ) {
        let (&(key, _), account) = self
            .accounts
            .get_index(id.0 as usize)
            .expect("ids are indices");
        let variance = account.variance_of(metric, amount);
        builder.add(
            key,
            metric,
            Count {
                amount,
                variance,
                time: Some(time),
            },
        );
    }

    /// Flushes the last changes, and adds each account's share of the peak to the profile.
    pub fn close(mut self, builder: &mut Builder) {
        self.flush(builder);
        for (index, account) in (0..).zip(self.accounts.values()) {
            let at_peak = if account.peak == self.peaks {
                account.at_peak
            } else {
                account.live
            };
            self.add_to_profile(
                AccountId(index),
                PEAK_BYTES,
                at_peak,
                self.peak_time,
                builder,
            );
        }
    }
}
