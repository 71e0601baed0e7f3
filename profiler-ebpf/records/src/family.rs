//! The record by which the programs tell the target's tasks from others.

record! {
    /// The namespace in which the target's ids are given, and whether all its tasks are known.
    Family, 24 {
        /// The device number of lineheat's PID namespace.
        namespace_device: u64,
        /// The inode of lineheat's PID namespace, or 0 for the initial namespace.
        namespace_inode: u64,
        /// Not 0 if some of the target's tasks cannot be known in the kernel.
        is_incomplete: u64,
    }
}
