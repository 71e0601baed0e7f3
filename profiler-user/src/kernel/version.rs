//! The version of the running kernel.

/// Returns the release, as `uname -r` prints it.
pub fn release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

/// Returns the major, minor and patch numbers. A missing number is 0.
pub fn version() -> [u32; 3] {
    let release = release();
    let parts = release.split(|character: char| !character.is_ascii_digit());
    let mut version = [0; 3];
    for (number, digits) in version.iter_mut().zip(parts) {
        *number = digits.parse().unwrap_or(0);
    }
    version
}
