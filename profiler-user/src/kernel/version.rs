//! Which Linux this is.

/// As `uname -r` prints it.
pub fn release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

/// The major, minor and patch numbers.
pub fn version() -> [u32; 3] {
    let release = release();
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    [(); 3].map(|()| {
        numbers
            .next()
            .and_then(|number| number.parse().ok())
            .unwrap_or(0)
    })
}
