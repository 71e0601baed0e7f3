//! The names of the kernel's functions, and of its system calls.

use super::privileged::Request;
use bstr::ByteSlice;
use std::{
    fs::File,
    io::{BufRead, BufReader},
};

#[derive(Default)]
pub struct KernelSymbols {
    /// In order of address, each with where its name starts.
    starts: Vec<(u64, u32)>,
    /// Each ends with a newline.
    names: Vec<u8>,
}

impl KernelSymbols {
    /// It is empty where the rights do not allow the addresses to be seen.
    pub fn read() -> Self {
        Request::OpenKernelSymbols
            .open(&[])
            .map(|file| Self::parse(file.into()))
            .unwrap_or_default()
    }

    /// Of a file in the form of `/proc/kallsyms`.
    pub fn parse(file: File) -> Self {
        let mut symbols = Self::default();
        for line in BufReader::with_capacity(1 << 16, file)
            .split(b'\n')
            .map_while(Result::ok)
        {
            let mut fields = line.fields_with(|c| c.is_ascii_whitespace());
            let address = fields
                .next()
                .and_then(|digits| u64::from_str_radix(digits.to_str().ok()?, 16).ok());
            if let (Some(address @ 1..), Some(b"t" | b"T" | b"w" | b"W"), Some(name)) =
                (address, fields.next(), fields.next())
                && !name.starts_with(b"__pfx_")
            {
                symbols.starts.push((address, symbols.names.len() as u32));
                symbols.names.extend([name, b"\n"].concat());
            }
        }
        symbols.starts.sort_unstable();
        symbols
    }

    fn entry(&self, address: u64) -> Option<(u64, u32)> {
        self.starts[..self.starts.partition_point(|&(start, _)| start <= address)]
            .last()
            .copied()
    }

    /// The start of the function that holds the address.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        self.entry(address).map(|(start, _)| start)
    }

    pub fn address_of(&self, name: &[u8]) -> Option<u64> {
        let is_named = |at: u32| {
            self.names[at as usize..]
                .strip_prefix(name)
                .is_some_and(|rest| rest.starts_with(b"\n"))
        };
        self.starts
            .iter()
            .find(|&&(_, at)| is_named(at))
            .map(|&(address, _)| address)
    }

    pub fn at(&self, address: u64) -> Option<&str> {
        self.names[self.entry(address)?.1 as usize..]
            .split_str("\n")
            .next()?
            .to_str()
            .ok()
    }
}

pub fn system_call(number: u32) -> String {
    syscalls::Sysno::new(number as usize).map_or_else(
        || format!("system call {number}"),
        |call| call.name().to_owned(),
    )
}
