//! The record by which programs tell the target's tasks from others.

record! {
    Family, 24 {
        /// Of lineheat's PID namespace. The inode is 0 for the initial one.
        namespace_device: u64,
        namespace_inode: u64,
        /// Not 0 if some of the target's tasks cannot be known in the kernel.
        is_incomplete: u64,
    }
}
