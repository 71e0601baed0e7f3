//! The names of the kernel's functions, and of its system calls.

use super::privileged::Request;
use bstr::ByteSlice;
use std::{
    fs::File,
    io::{BufRead, BufReader},
};

/// The kernel's functions. Their names share one buffer, because there are over 100,000.
#[derive(Default)]
pub struct KernelSymbols {
    /// The symbols in order of address.
    symbols: Vec<KernelSymbol>,
    /// The names, each ended by a newline.
    names: Vec<u8>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KernelSymbol {
    address: u64,
    /// The offset of the name in [`KernelSymbols::names`].
    name_offset: u32,
}

impl KernelSymbols {
    /// Reads the running kernel's symbols. The result is empty if lineheat has no right to see
    /// their addresses.
    pub fn read() -> Self {
        Self::read_paced(&|| {})
    }

    /// Like [`read`](Self::read), but calls `pause` after about each millisecond of work.
    pub fn read_paced(pause: &dyn Fn()) -> Self {
        match Request::OpenKernelSymbols.open(&[]) {
            Ok(file) => Self::parse_paced(file.into(), pause),
            Err(_) => Self::default(),
        }
    }

    /// Parses a file in the format of `/proc/kallsyms`.
    pub fn parse(file: File) -> Self {
        Self::parse_paced(file, &|| {})
    }

    fn parse_paced(file: File, pause: &dyn Fn()) -> Self {
        const LINES_BETWEEN_PAUSES: usize = 1024;
        let mut symbols = Vec::new();
        let mut names = Vec::new();
        let lines = BufReader::with_capacity(1 << 16, file).split(b'\n');
        for (index, line) in lines.map_while(Result::ok).enumerate() {
            if index % LINES_BETWEEN_PAUSES == 0 {
                pause();
            }
            if let Some((address, name)) = parse_function(&line) {
                symbols.push(KernelSymbol {
                    address,
                    name_offset: names.len() as u32,
                });
                names.extend_from_slice(name);
                names.push(b'\n');
            }
        }
        symbols.sort_unstable();
        Self { symbols, names }
    }

    /// Returns the last symbol at or before `address`, since kallsyms gives no sizes.
    fn containing(&self, address: u64) -> Option<&KernelSymbol> {
        let end = self
            .symbols
            .partition_point(|symbol| symbol.address <= address);
        self.symbols[..end].last()
    }

    /// Returns the start of the function that holds `address`.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.containing(address)?.address)
    }

    pub fn address_of(&self, name: &[u8]) -> Option<u64> {
        let terminated = [name, b"\n"].concat();
        let symbol = self
            .symbols
            .iter()
            .find(|symbol| self.names[symbol.name_offset as usize..].starts_with(&terminated))?;
        Some(symbol.address)
    }

    /// Returns the name of the function that holds `address`.
    pub fn at(&self, address: u64) -> Option<&str> {
        let start = self.containing(address)?.name_offset as usize;
        let (name, _) = self.names[start..].split_once_str("\n")?;
        name.to_str().ok()
    }
}

/// Returns the address and the name on a line of kallsyms, if the line describes a function.
fn parse_function(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut fields = line.fields_with(|character| character.is_ascii_whitespace());
    let address = u64::from_str_radix(fields.next()?.to_str().ok()?, 16).ok()?;
    let is_code = matches!(fields.next()?, b"t" | b"T" | b"w" | b"W");
    let name = fields.next()?;
    // The kernel shows every address as 0 to a reader without the right to see it.
    let is_hidden = address == 0;
    let is_padding = name.starts_with(b"__pfx_");
    (is_code && !is_hidden && !is_padding).then_some((address, name))
}

/// Returns the name of a system call on this architecture.
pub fn system_call(number: u32) -> String {
    match syscalls::Sysno::new(number as usize) {
        Some(call) => call.name().to_owned(),
        None => format!("system call {number}"),
    }
}
