//! What each site has allocated on each thread. It is entered in the profile one step of time after another.

use super::{ALLOCATED_BYTES, ALLOCATIONS, LEAKED_BYTES, MAPPED_BYTES, PEAK_BYTES, TEMPORARY};
use indexmap::IndexMap;
use lineheat_model::profile::{Builder, Count, FIRST_STEP, Key, Place};
use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AccountId(u32);

/// A heap, and a thread's id in it.
type Thread = (u32, u32);

#[derive(Default)]
struct Account {
    /// The index of its thread.
    thread: u32,
    is_changed: bool,
    /// What has yet to be entered.
    allocations: u64,
    bytes: u64,
    temporary: u64,
    entered_live: u64,
    live: u64,
    /// `live` as it was at the peak numbered `peak`. At any later one, it was as it is now.
    at_peak: u64,
    peak: u64,
    estimate: Option<Box<Estimate>>,
}

/// For an account with blocks that stand for others.
#[derive(Default)]
struct Estimate {
    /// The part of an allocation that rounding has left out.
    remainder: f64,
    /// Of the allocations and of their bytes: the variance so far, and the amount that has been entered.
    variances: [f64; 2],
    entered: [u64; 2],
}

#[derive(Default)]
pub struct Accounts {
    /// By site and thread.
    accounts: IndexMap<(Key, u32), Account, FxBuildHasher>,
    /// The address of each thread's latest allocation.
    latest: IndexMap<Thread, u64, FxBuildHasher>,
    changed: Vec<AccountId>,
    mapped: Vec<(AccountId, u64)>,
    /// In nanoseconds since the start: when the step began in which they changed, and when it ends.
    time: u64,
    due: u64,
    live: u64,
    highest: u64,
    /// How often `highest` has risen, and when it last did.
    peaks: u64,
    peak_time: u64,
}

impl Accounts {
    pub fn open(&mut self, site: Option<Key>, thread: Thread) -> AccountId {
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

    pub fn clear_latest(&mut self, thread: Thread) {
        self.latest
            .get_mut(&thread)
            .into_iter()
            .for_each(|address| *address = 0);
    }

    /// How many blocks one stands for, if it is picked one time in `odds`.
    pub fn estimate(&mut self, id: AccountId, odds: f64, size: u64) -> u64 {
        let estimate = self.accounts[id.0 as usize]
            .estimate
            .get_or_insert_default();
        estimate.variances[0] += odds * (odds - 1.0);
        estimate.variances[1] += odds * (odds - 1.0) * (size as f64).powi(2);
        let count = odds + estimate.remainder;
        estimate.remainder = count.fract();
        count as u64
    }

    /// Notes the account's part in the latest peak first, so that a peak itself costs nothing.
    #[inline]
    fn about_to_change(&mut self, id: AccountId) -> (&mut Account, &mut u64) {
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

    /// Returns the bytes that are live in all.
    #[inline]
    pub fn grow(&mut self, id: AccountId, address: u64, count: u64, bytes: u64) -> u64 {
        let (account, latest) = self.about_to_change(id);
        account.allocations = account.allocations + count;
        account.bytes = account.bytes.saturating_add(bytes);
        account.live = account.live.saturating_add(bytes);
        *latest = address;
        self.live = self.live.saturating_add(bytes);
        if self.live > self.highest {
            self.highest = self.live;
            self.peaks = self.peaks + 1;
            self.peak_time = self.time;
        }
        self.live
    }

    #[inline]
    pub fn shrink(&mut self, id: AccountId, address: u64, count: u64, bytes: u64) -> u64 {
        let (account, latest) = self.about_to_change(id);
        account.temporary += if *latest == address { count } else { 0 };
        account.live = account.live.saturating_sub(bytes);
        self.live = self.live.saturating_sub(bytes);
        self.live
    }

    pub fn abandon(&mut self, id: AccountId, bytes: u64) {
        self.shrink(id, 0, 0, bytes);
    }

    pub fn map(&mut self, id: AccountId, bytes: u64) {
        match self.mapped.last_mut() {
            Some((last, sum)) if *last == id => *sum = sum.saturating_add(bytes),
            _ => self.mapped.push((id, bytes)),
        }
    }

    /// `step` is when the bytes were allocated.
    pub fn leak(&mut self, id: AccountId, step: u32, bytes: u64, builder: &mut Builder) {
        self.enter(
            id,
            LEAKED_BYTES,
            bytes,
            u64::from(step) * FIRST_STEP,
            builder,
        );
    }

    #[inline]
    pub fn advance(&mut self, time: u64, builder: &mut Builder) {
        if time >= self.due {
            self.enter_changes(builder);
            // Without a timeline, only the list of mappings has to be kept short.
            let step = builder
                .run()
                .timeline
                .as_ref()
                .map_or(100 * FIRST_STEP, |timeline| timeline.step);
            (self.time, self.due) = (time, time - time % step + step);
        }
    }

    #[inline(never)]
    fn enter_changes(&mut self, builder: &mut Builder) {
        for id in std::mem::take(&mut self.changed) {
            let account = &self.accounts[id.0 as usize];
            let amounts = [
                (ALLOCATIONS, account.allocations),
                (ALLOCATED_BYTES, account.bytes),
                (TEMPORARY, account.temporary),
            ];
            amounts
                .into_iter()
                .for_each(|(metric, amount)| self.enter(id, metric, amount, self.time, builder));
            let (&(key, _), account) = self
                .accounts
                .get_index_mut(id.0 as usize)
                .expect("ids are indices");
            builder.add_live(
                key,
                self.time,
                account.live.wrapping_sub(account.entered_live) as i64,
            );
            account.estimate.iter_mut().for_each(|estimate| {
                estimate.entered = [
                    estimate.entered[0] + account.allocations,
                    estimate.entered[1].saturating_add(account.bytes),
                ];
            });
            account.allocations = 0;
            account.bytes = 0;
            account.temporary = 0;
            account.entered_live = account.live;
            account.is_changed = false;
        }
        for (id, bytes) in std::mem::take(&mut self.mapped) {
            self.enter(id, MAPPED_BYTES, bytes, self.time, builder);
        }
    }

    fn enter(&self, id: AccountId, metric: usize, amount: u64, time: u64, builder: &mut Builder) {
        let (&(key, _), account) = self
            .accounts
            .get_index(id.0 as usize)
            .expect("ids are indices");
        // A part of the allocations, or of their bytes, has its share of their variance.
        let (which, pending) = if matches!(metric, ALLOCATIONS | TEMPORARY) {
            (0, account.allocations)
        } else {
            (1, account.bytes)
        };
        let variance = account
            .estimate
            .as_ref()
            .filter(|_| metric != MAPPED_BYTES)
            .map_or(0.0, |estimate| {
                estimate.variances[which] * amount as f64
                    / estimate.entered[which].saturating_add(pending).max(1) as f64
            });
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

    pub fn close(mut self, builder: &mut Builder) {
        self.enter_changes(builder);
        for (index, account) in (0..).zip(self.accounts.values()) {
            let at_peak = if account.peak == self.peaks {
                account.at_peak
            } else {
                account.live
            };
            self.enter(
                AccountId(index),
                PEAK_BYTES,
                at_peak,
                self.peak_time,
                builder,
            );
        }
    }
}
