//! A BPF map whose keys and values are the records shared with the programs.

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

const LOOKUP: u32 = 1;
const UPDATE: u32 = 2;
const DELETE: u32 = 3;
const LOOKUP_BATCH: u32 = 24;
const DELETE_BATCH: u32 = 27;
const ANY: u64 = 0;
const EXISTING: u64 = 2;
const BATCH: usize = 4096;

/// Never a per-CPU map, so the kernel reads and writes exactly one `K` or `V` an entry.
pub struct Map<K, V> {
    fd: OwnedFd,
    entry: PhantomData<(K, V)>,
}

#[repr(C)]
struct Element {
    map: u64,
    key: u64,
    value: u64,
    flags: u64,
}

#[repr(C)]
struct Batch {
    from: u64,
    next: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: i32,
}

impl<K, V> Map<K, V> {
    pub(super) fn of(map: BorrowedFd) -> Result<Self> {
        let info = MapData::from_fd(map.try_clone_to_owned()?)?.info()?;
        ensure!(
            matches!(
                info.map_type()?,
                MapType::Hash | MapType::Array | MapType::PerfEventArray
            ),
            "it is of another kind"
        );
        let sizes = (info.key_size() as usize, info.value_size() as usize);
        ensure!(
            sizes == (size_of::<K>(), size_of::<V>()),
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
        Ok(was_found(unsafe { bpf(LOOKUP, &mut element) })?.then_some(value))
    }

    /// Returns whether the key was there.
    pub fn remove(&self, key: &K) -> io::Result<bool> {
        // SAFETY: the kernel reads one key, whose size `of` checked.
        was_found(unsafe { bpf(DELETE, &mut self.element(key, 0, 0)) })
    }

    /// Fails if a key is not there.
    pub fn remove_all(&self, keys: &[K]) -> io::Result<()> {
        let (keys, count, map) = (keys.as_ptr() as u64, keys.len() as u32, self.fd.as_raw_fd());
        // SAFETY: the kernel reads `count` keys, whose size `of` checked.
        unsafe {
            bpf(
                DELETE_BATCH,
                &mut Batch {
                    from: 0,
                    next: 0,
                    keys,
                    values: 0,
                    count,
                    map,
                },
            )
        }
        .map(drop)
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

    /// Visits every entry, thousands to a system call.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V)) -> io::Result<()> {
        let mut keys = vec![K::new_zeroed(); BATCH];
        let mut values = vec![V::new_zeroed(); BATCH];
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
            batch.count = BATCH as u32;
            // SAFETY: both buffers hold `count` entries that any bytes are valid for, and a
            // position in a hash map or an array takes four bytes.
            let is_last = !was_found(unsafe { bpf(LOOKUP_BATCH, &mut batch) })?;
            keys.iter()
                .zip(&values)
                .take(batch.count as usize)
                .for_each(|(key, value)| visit(key, value));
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
    /// The kernel writes one number for each CPU that the machine could have, and leaves the rest at zero.
    by_cpu: Vec<u64>,
}

impl PerCpuCounter {
    /// The largest `CONFIG_NR_CPUS`. The count in `/sys` cannot size a buffer, since a container can show a lower one.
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
        // SAFETY: an array's key is four bytes, and the buffer has room for the value of every possible CPU.
        unsafe { bpf(LOOKUP, &mut element) }?;
        Ok(self.by_cpu.iter().sum())
    }
}

fn was_found(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|_| true),
    }
}
