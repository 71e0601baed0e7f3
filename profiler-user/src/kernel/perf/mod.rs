//! perf events, the rings they write to, and the records in those.

pub mod records;
mod ring;
mod stream;

pub(super) use ring::allocate_ring;
pub use ring::{Ring, drain_in_order};
pub use stream::{EventScope, Opened, Stream};

use crate::kernel::privileged::Request;
use perf_event_open_sys::{bindings as abi, ioctls};
use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    slice,
};

pub type Attributes = abi::perf_event_attr;

/// A disabled event whose records start, or end, with its id, thread and time.
pub fn attributes(kind: u32, config: u64) -> Attributes {
    let mut attributes = Attributes {
        type_: kind,
        config,
        ..Default::default()
    };
    attributes.sample_type = (abi::PERF_SAMPLE_IDENTIFIER
        | abi::PERF_SAMPLE_IP
        | abi::PERF_SAMPLE_TID
        | abi::PERF_SAMPLE_TIME)
        .into();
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

/// An event that counts nothing, and that any user may open on themselves.
pub fn dummy() -> Attributes {
    let mut attributes = attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attributes.set_exclude_kernel(1);
    attributes
}

pub(super) fn attributes_as_bytes(attributes: &Attributes) -> Vec<u8> {
    // SAFETY: the structure is all integers, with no padding between them.
    unsafe {
        slice::from_raw_parts(
            std::ptr::from_ref(attributes).cast::<u8>(),
            size_of::<Attributes>(),
        )
    }
    .to_vec()
}

pub(super) fn attributes_from_bytes(bytes: &[u8]) -> io::Result<Attributes> {
    let bytes: &[u8; size_of::<Attributes>()] = bytes.try_into().map_err(io::Error::other)?;
    // SAFETY: the size is the structure's, and any bytes are valid for its integers.
    Ok(unsafe { bytes.as_ptr().cast::<Attributes>().read_unaligned() })
}

pub struct PerfEvent(OwnedFd);

impl From<PerfEvent> for OwnedFd {
    fn from(event: PerfEvent) -> Self {
        event.0
    }
}

impl PerfEvent {
    /// `thread` is `None` for every thread, and 0 for this one.
    pub fn open(attributes: Attributes, thread: Option<u32>, cpu: Option<u32>) -> io::Result<Self> {
        let mut thread = thread;
        if thread == Some(0) {
            // A helper with only some capabilities may not be allowed to watch this process.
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

    /// Opens the first of `variants` that the kernel takes, or fails as the last does.
    pub fn open_best(
        variants: &[Attributes],
        thread: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<(Self, Attributes)> {
        let open = |&attributes: &Attributes| {
            Self::open(attributes, thread, cpu).map(|event| (event, attributes))
        };
        let (last, better) = variants.split_last().ok_or(io::ErrorKind::InvalidInput)?;
        better
            .iter()
            .map(open)
            .find(Result::is_ok)
            .unwrap_or_else(|| open(last))
    }

    /// With this process's own rights.
    pub(super) fn open_here(
        mut attributes: Attributes,
        thread: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<Self> {
        attributes.size = abi::PERF_ATTR_SIZE_VER7;
        let [thread, cpu] = [thread, cpu].map(|number| number.map_or(-1, |number| number as i32));
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are at least as large as they state.
        let fd = checked(unsafe {
            perf_event_open_sys::perf_event_open(&mut attributes, thread, cpu, -1, flags)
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
        // SAFETY: both take a plain number.
        checked(unsafe { ioctl(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn write_to(&self, ring: &Ring) -> io::Result<()> {
        // SAFETY: it takes a plain number.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_fd().as_raw_fd()) })
            .map(drop)
    }

    /// What this event's records, and those of the events inherited from it, are stamped with.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: it writes one u64.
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

pub struct Reading {
    /// In nanoseconds.
    pub enabled: u64,
    /// The part of that in which it had a counter.
    pub running: u64,
    /// Records that found the ring full.
    pub lost: u64,
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Every CPU that is online, whatever gaps their numbers have and whichever
/// of them lineheat itself may run on.
pub fn online_cpus() -> Vec<u32> {
    let listed = std::fs::read_to_string("/sys/devices/system/cpu/online")
        .ok()
        .and_then(|list| parse_cpus(&list));
    listed.unwrap_or_else(|| {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        (0..rustix::thread::CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .map(|cpu| cpu as u32)
            .collect()
    })
}

pub fn parse_cpus(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(u32::from));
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
