//! Typed access to BPF maps, whose keys and values are records that lineheat shares with its
//! programs.

use super::syscall::bpf;
use anyhow::{Result, ensure};
use aya::maps::{MapData, MapType};
use std::{
    io,
    marker::PhantomData,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    ptr,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

// These are commands of `bpf(2)`.
const LOOKUP: u32 = 1;
const UPDATE: u32 = 2;
const DELETE: u32 = 3;
const LOOKUP_BATCH: u32 = 24;
const DELETE_BATCH: u32 = 27;

/// `BPF_ANY`: an update creates the entry if there is none.
const ANY: u64 = 0;
/// `BPF_EXIST`: an update fails if there is no entry.
const EXISTING: u64 = 2;

/// The number of entries that one system call reads.
const BATCH_ENTRIES: usize = 4096;

/// A hash map or an array. Per-CPU maps are refused, so the kernel reads and writes exactly one `K`
/// and one `V` for each entry.
pub struct Map<K, V> {
    fd: OwnedFd,
    entry: PhantomData<(K, V)>,
}

/// The part of `union bpf_attr` for the commands on one entry. `key` and `value` are addresses.
#[repr(C)]
struct Element {
    map: u64,
    key: u64,
    value: u64,
    flags: u64,
}

/// The part of `union bpf_attr` for the commands on many entries.
#[repr(C)]
struct Batch {
    /// The address of the position to start at, or 0 for the start of the map.
    from: u64,
    /// The address at which the kernel writes the position that it reached.
    next: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: i32,
}

impl<K, V> Map<K, V> {
    /// Fails unless the map has a supported kind and the sizes of `K` and `V`. The system calls
    /// below rely on this check.
    pub(super) fn of(map: BorrowedFd) -> Result<Self> {
        let info = MapData::from_fd(map.try_clone_to_owned()?)?.info()?;
        ensure!(
            matches!(
                info.map_type()?,
                MapType::Hash | MapType::Array | MapType::PerfEventArray
            ),
            "it is of another kind"
        );
        ensure!(
            info.key_size() as usize == size_of::<K>()
                && info.value_size() as usize == size_of::<V>(),
            "its entries have another size"
        );
        Ok(Self {
            fd: map.try_clone_to_owned()?,
            entry: PhantomData,
        })
    }
}

impl<K: IntoBytes + FromBytes + Immutable + Copy, V: IntoBytes + FromBytes + Immutable + Copy>
    Map<K, V>
{
    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::new_zeroed();
        let mut element = self.element(key, (&raw mut value) as u64, 0);
        // SAFETY: the kernel reads one key and writes one value, whose sizes `of` checked.
        let result = unsafe { bpf(LOOKUP, &mut element) };
        Ok(was_found(result)?.then_some(value))
    }

    /// Returns whether the key was there.
    pub fn remove(&self, key: &K) -> io::Result<bool> {
        // SAFETY: the kernel reads one key, whose size `of` checked.
        was_found(unsafe { bpf(DELETE, &mut self.element(key, 0, 0)) })
    }

    /// Removes the keys with one system call. Fails if a key is not in the map.
    pub fn remove_all(&self, keys: &[K]) -> io::Result<()> {
        let mut batch = Batch {
            from: 0,
            next: 0,
            keys: keys.as_ptr() as u64,
            values: 0,
            count: keys.len() as u32,
            map: self.fd.as_raw_fd(),
        };
        // SAFETY: the kernel reads `count` keys, whose size `of` checked.
        unsafe { bpf(DELETE_BATCH, &mut batch) }?;
        Ok(())
    }

    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        self.update(key, value, ANY)
    }

    /// Fails if the key is not there.
    pub fn replace(&self, key: &K, value: &V) -> io::Result<()> {
        self.update(key, value, EXISTING)
    }

    fn update(&self, key: &K, value: &V, flags: u64) -> io::Result<()> {
        let mut element = self.element(key, ptr::from_ref(value) as u64, flags);
        // SAFETY: the kernel reads one key and one value, whose sizes `of` checked.
        unsafe { bpf(UPDATE, &mut element) }.map(drop)
    }

    fn element(&self, key: &K, value: u64, flags: u64) -> Element {
        Element {
            map: self.fd.as_raw_fd() as u64,
            key: ptr::from_ref(key) as u64,
            value,
            flags,
        }
    }

    /// Calls `visit` with every entry. The entries are read in batches, to save system calls.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V)) -> io::Result<()> {
        let mut keys = vec![K::new_zeroed(); BATCH_ENTRIES];
        let mut values = vec![V::new_zeroed(); BATCH_ENTRIES];
        let mut position = 0u64;
        let mut batch = Batch {
            from: 0,
            next: (&raw mut position) as u64,
            keys: keys.as_mut_ptr() as u64,
            values: values.as_mut_ptr() as u64,
            count: 0,
            map: self.fd.as_raw_fd(),
        };
        loop {
            batch.count = BATCH_ENTRIES as u32;
            // SAFETY: both buffers have room for `count` entries, and any bytes are a valid `K` or
            // `V`. The position in a hash map or an array takes four bytes, which fit `position`.
            let is_last = !was_found(unsafe { bpf(LOOKUP_BATCH, &mut batch) })?;
            for (key, value) in keys.iter().zip(&values).take(batch.count as usize) {
                visit(key, value);
            }
            if is_last {
                return Ok(());
            }
            batch.from = batch.next;
        }
    }
}

/// A per-CPU array of one number, which the programs add to.
pub struct PerCpuCounter {
    fd: OwnedFd,
    /// The kernel writes one number for each CPU that the machine could have, and leaves the rest
    /// at zero.
    by_cpu: Vec<u64>,
}

impl PerCpuCounter {
    /// The largest `CONFIG_NR_CPUS`. The count in `/sys` cannot size a buffer, since a container
    /// can show a lower one.
    const MAX_CPUS: usize = 8192;

    pub(super) fn of(map: BorrowedFd) -> Result<Self> {
        let info = MapData::from_fd(map.try_clone_to_owned()?)?.info()?;
        ensure!(
            info.map_type()? == MapType::PerCpuArray,
            "it is of another kind"
        );
        ensure!(
            info.value_size() as usize == size_of::<u64>(),
            "its entries have another size"
        );
        Ok(Self {
            fd: map.try_clone_to_owned()?,
            by_cpu: vec![0; Self::MAX_CPUS],
        })
    }

    pub fn sum(&mut self) -> io::Result<u64> {
        let key = 0u32;
        let mut element = Element {
            map: self.fd.as_raw_fd() as u64,
            key: (&raw const key) as u64,
            value: self.by_cpu.as_mut_ptr() as u64,
            flags: 0,
        };
        // SAFETY: an array's key is four bytes, and the buffer has room for the value of every
        // possible CPU.
        unsafe { bpf(LOOKUP, &mut element) }?;
        Ok(self.by_cpu.iter().sum())
    }
}

/// Turns `ENOENT` into false. A batch lookup gives that error when it reaches the end of the map.
fn was_found(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|_| true),
    }
}
