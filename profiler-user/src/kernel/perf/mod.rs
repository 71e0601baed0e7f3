//! Opening perf events, and reading the records that they write to their ring buffers.

mod fields;
pub mod records;
mod ring;
mod sample;
mod stream;

pub use fields::words;
pub(super) use ring::allocate_ring;
pub use ring::{Ring, drain_in_order};
pub use sample::{SampleLayout, UserStack};
pub use stream::{EventScope, OpenEvent, Stream};

use crate::kernel::privileged::Request;
use perf_event_open_sys::{bindings as abi, ioctls};
use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    slice,
};

pub type Attributes = abi::perf_event_attr;

/// Returns the attributes of a disabled event, whose records all carry the event's id, the thread
/// and the time.
pub fn attributes(kind: u32, config: u64) -> Attributes {
    let mut attributes = Attributes {
        type_: kind,
        config,
        ..Default::default()
    };
    attributes.sample_type = SampleLayout::COMMON.sample_type;
    attributes.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED
        | abi::PERF_FORMAT_TOTAL_TIME_RUNNING
        | abi::PERF_FORMAT_LOST)
        .into();
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_disabled(1);
    attributes.set_exclude_hv(1);
    attributes
}

/// Returns the attributes of an event that counts nothing. Any user may open it on their own
/// threads.
pub fn dummy() -> Attributes {
    let mut attributes = attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attributes.set_exclude_kernel(1);
    attributes
}

/// Serialises attributes for a request to the privileged helper.
pub(super) fn attributes_as_bytes(attributes: &Attributes) -> Vec<u8> {
    let start = std::ptr::from_ref(attributes).cast::<u8>();
    // SAFETY: the structure is all integers with no padding, so each of its bytes is initialised.
    let bytes = unsafe { slice::from_raw_parts(start, size_of::<Attributes>()) };
    bytes.to_vec()
}

pub(super) fn attributes_from_bytes(bytes: &[u8]) -> io::Result<Attributes> {
    let bytes: &[u8; size_of::<Attributes>()] = bytes.try_into().map_err(io::Error::other)?;
    // SAFETY: the size is the structure's, and any bytes are valid for its integers.
    Ok(unsafe { bytes.as_ptr().cast::<Attributes>().read_unaligned() })
}

/// An open perf event.
pub struct PerfEvent(OwnedFd);

impl From<PerfEvent> for OwnedFd {
    fn from(event: PerfEvent) -> Self {
        event.0
    }
}

impl PerfEvent {
    /// Opens an event, through the privileged helper if there is one. `thread` is `None` for every
    /// thread, and 0 for the calling thread.
    pub fn open(
        attributes: Attributes,
        mut thread: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<Self> {
        if thread == Some(0) {
            // The user's own rights are tried first, because a helper with only some capabilities
            // may not be allowed to watch this process.
            match Self::open_here(attributes, thread, cpu) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                opened => return opened,
            }
            thread = Some(rustix::thread::gettid().as_raw_pid() as u32);
        }
        Request::OpenEvent {
            attributes: attributes_as_bytes(&attributes),
            thread,
            cpu,
        }
        .open(&[])
        .map(Self)
    }

    /// Opens the first of `variants` that the kernel accepts, and returns the variant too. If the
    /// kernel accepts none, the error is that of the last variant.
    pub fn open_best(
        variants: &[Attributes],
        thread: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<(Self, Attributes)> {
        let mut last_error = io::ErrorKind::InvalidInput.into();
        for &attributes in variants {
            match Self::open(attributes, thread, cpu) {
                Ok(event) => return Ok((event, attributes)),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// Opens an event with the rights of the calling process.
    pub(super) fn open_here(
        mut attributes: Attributes,
        thread: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<Self> {
        const ANY: i32 = -1;
        const NO_GROUP: i32 = -1;
        attributes.size = abi::PERF_ATTR_SIZE_VER7;
        let thread = thread.map_or(ANY, |tid| tid as i32);
        let cpu = cpu.map_or(ANY, |cpu| cpu as i32);
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the kernel reads `attributes.size` bytes, and the structure is at least that
        // large.
        let fd = checked(unsafe {
            perf_event_open_sys::perf_event_open(&mut attributes, thread, cpu, NO_GROUP, flags)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let ioctl = if enabled {
            ioctls::ENABLE
        } else {
            ioctls::DISABLE
        };
        // SAFETY: both ioctls take an integer, and touch no memory of this process.
        checked(unsafe { ioctl(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends this event's records to `ring`, which must be on the same CPU.
    pub fn write_to(&self, ring: &Ring) -> io::Result<()> {
        // SAFETY: the ioctl takes a descriptor, and touches no memory of this process.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_fd().as_raw_fd()) })
            .map(drop)
    }

    /// Returns the id in the records of this event, and of the events that inherit from it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the ioctl writes one u64, for which `id` has room.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    pub fn read(&self) -> io::Result<Reading> {
        let mut words = [0u64; 4];
        rustix::io::read(&self.0, zerocopy::IntoBytes::as_mut_bytes(&mut words))?;
        let [_count, enabled, running, lost] = words;
        Ok(Reading {
            enabled,
            running,
            lost,
        })
    }
}

/// The statistics that the kernel keeps for an event.
pub struct Reading {
    /// How long the event has been enabled, in nanoseconds.
    pub enabled: u64,
    /// How long the event has had a hardware counter, in nanoseconds. Multiplexing makes this
    /// shorter than `enabled`.
    pub running: u64,
    /// The number of records that were dropped because the ring was full.
    pub lost: u64,
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Turns the negative result of a system call into the error in `errno`.
fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Lists the CPUs that are online, including any that lineheat itself may not run on. The numbers
/// may have gaps.
pub fn online_cpus() -> Vec<u32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    parse_cpus(&list).unwrap_or_else(cpus_in_affinity_mask)
}

fn cpus_in_affinity_mask() -> Vec<u32> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    (0..rustix::thread::CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .map(|cpu| cpu as u32)
        .collect()
}

/// Parses a CPU list in the kernel's format, such as `0,2-4`.
pub fn parse_cpus(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u16 = first.parse().ok()?;
        let last: u16 = last.parse().ok()?;
        cpus.extend((first..=last).map(u32::from));
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_numbers_may_have_gaps() {
        assert_eq!(super::parse_cpus("0,2-4,9\n"), Some(vec![0, 2, 3, 4, 9]));
        assert_eq!(super::parse_cpus(""), None);
    }
}
