//! Reads ELF files: their identity, layout, sections and symbols.

mod compression;
pub mod go;
mod links;
mod mapped;
mod member;
mod segments;
mod symbols;
mod truncation;

pub use lineheat_model::profile::{ElfAddr, FileOffset, RuntimeAddr};
pub use links::SupplementLink;
pub use mapped::MappedFile;
pub use member::{Member, member_at};
pub use segments::Segments;
pub use symbols::{Symbol, Symbols};

use crate::files;
use anyhow::{Context, Result, bail};
use bstr::BString;
use object::{
    Architecture, CompressedFileRange, CompressionFormat, Object, ObjectSection, SectionFlags, elf,
};
use segments::Segment;
use std::{fs::File, ops::Range, path::Path, sync::OnceLock, time::SystemTime};

/// An executable, shared library or debug file, with its headers parsed.
pub struct ElfFile {
    bytes: Bytes,
    pub architecture: Architecture,
    pub build_id: Option<Vec<u8>>,
    pub segments: Segments,
    sections: Vec<Section>,
}

enum Bytes {
    Mapped(Box<MappedFile>),
    Owned(Vec<u8>),
    /// The contents were dropped to save memory. Only the file's modification time remains.
    Released(Option<SystemTime>),
}

pub struct Section {
    pub name: BString,
    pub addresses: Range<u64>,
    is_code: bool,
    /// The place of the contents in the file, and their compression.
    stored: Result<CompressedFileRange, object::Error>,
    /// The contents or the error message, once a compressed section has been read.
    decompressed: OnceLock<Result<Vec<u8>, String>>,
}

impl Section {
    fn new(section: &object::Section) -> Self {
        let is_code = matches!(
            section.flags(),
            SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_EXECINSTR) != 0
        );
        Self {
            name: section.name_bytes().unwrap_or_default().into(),
            addresses: section.address()..section.address().saturating_add(section.size()),
            is_code,
            stored: section.compressed_file_range(),
            decompressed: OnceLock::new(),
        }
    }

    fn is_empty(&self) -> bool {
        self.stored
            .is_ok_and(|stored| stored.uncompressed_size == 0)
    }

    fn is_compressed(&self) -> bool {
        self.stored
            .is_ok_and(|stored| stored.format != CompressionFormat::None)
    }

    /// Whether the section has this name, or GNU's name for its compressed form.
    fn is_named(&self, name: &str) -> bool {
        self.name == name
            || name
                .strip_prefix(".debug")
                .is_some_and(|suffix| self.name.strip_prefix(b".zdebug") == Some(suffix.as_bytes()))
    }
}

impl Bytes {
    fn as_slice(&self) -> &[u8] {
        match self {
            Self::Mapped(mapped) => mapped.bytes(),
            Self::Owned(bytes) => bytes,
            Self::Released(_) => &[],
        }
    }

    fn parse(&self) -> Result<object::File<'_>> {
        if !self.as_slice().starts_with(&elf::ELFMAG) {
            bail!("not an ELF file");
        }
        object::File::parse(self.as_slice()).context("damaged ELF file")
    }
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_file(files::open_regular(path)?)
    }

    pub fn from_file(file: File) -> Result<Self> {
        Self::parse(Bytes::Mapped(Box::new(MappedFile::new(file)?)))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::parse(Bytes::Owned(bytes))
    }

    fn parse(bytes: Bytes) -> Result<Self> {
        let object = bytes.parse()?;
        let architecture = object.architecture();
        let build_id = match object.build_id() {
            Ok(Some(id)) if !id.is_empty() => Some(id.to_vec()),
            _ => None,
        };
        let segments = object
            .segments()
            .map(|segment| Segment::new(&segment))
            .collect();
        let sections = object
            .sections()
            .map(|section| Section::new(&section))
            .collect();
        Ok(Self {
            bytes,
            architecture,
            build_id,
            segments: Segments::new(segments),
            sections,
        })
    }

    /// Parses the file again, for access to all that the `object` crate can read.
    pub fn object(&self) -> Result<object::File<'_>> {
        self.bytes.parse()
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_slice()
    }

    /// Returns `None` if the contents came from memory, or have been dropped.
    pub fn mapped(&self) -> Option<&MappedFile> {
        match &self.bytes {
            Bytes::Mapped(mapped) => Some(mapped),
            Bytes::Owned(_) | Bytes::Released(_) => None,
        }
    }

    pub fn modified(&self) -> Option<SystemTime> {
        match self.bytes {
            Bytes::Released(modified) => modified,
            _ => self.mapped()?.metadata.modified().ok(),
        }
    }

    /// Returns a placeholder with the file's identity and layout, but none of its bytes.
    /// The placeholder counts as rewritten, so that nobody relies on its contents.
    pub fn without_contents(&self) -> Self {
        Self {
            bytes: Bytes::Released(self.modified()),
            architecture: self.architecture,
            build_id: self.build_id.clone(),
            segments: self.segments.clone(),
            sections: Vec::new(),
        }
    }

    /// Whether the file was overwritten in place since it was opened, for example by `cp`.
    /// Its bytes then belong to another program.
    pub fn was_rewritten(&self) -> bool {
        matches!(self.bytes, Bytes::Released(_))
            || self.mapped().is_some_and(MappedFile::was_rewritten)
    }

    /// Drops the file's pages from this process's resident set.
    pub fn release_pages(&self) {
        if let Some(mapped) = self.mapped() {
            mapped.release_pages();
        }
    }

    /// Returns the file's contents from the byte that is loaded at `address` onwards.
    pub fn bytes_at(&self, address: ElfAddr) -> Option<&[u8]> {
        let offset = self.segments.offset_of(address)?;
        self.bytes().get(usize::try_from(offset.0).ok()?..)
    }

    /// Finds a section that has contents. `.debug_x` also finds `.zdebug_x`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections_named(name).next()
    }

    fn sections_named(&self, name: &str) -> impl Iterator<Item = &Section> {
        self.sections
            .iter()
            .filter(move |section| section.is_named(name) && !section.is_empty())
    }

    /// Returns a section's decompressed contents, which are empty if there is no such section.
    pub fn section_data(&self, name: &str) -> Result<&[u8]> {
        self.section_data_paced(name, &|| {})
    }

    /// Like [`Self::section_data`], but calls `pause` before each millisecond or so of work.
    pub fn section_data_paced(&self, name: &str, pause: &dyn Fn()) -> Result<&[u8]> {
        // In a .dwo file, gcc gives each type unit a section of the same name. The compilation
        // unit is in the last one.
        let Some(section) = self.sections_named(name).last() else {
            return Ok(&[]);
        };
        let (stored, bytes) = self
            .stored(section)
            .with_context(|| format!("section {name} is damaged"))?;
        if stored.format == CompressionFormat::None {
            return Ok(bytes);
        }
        let decompress =
            || compression::decompress(stored, bytes, pause).map_err(|error| error.to_string());
        match section.decompressed.get_or_init(decompress) {
            Ok(bytes) => Ok(bytes),
            Err(reason) => bail!("section {name} {reason}"),
        }
    }

    fn stored(&self, section: &Section) -> Result<(CompressedFileRange, &[u8])> {
        let stored = section.stored?;
        Ok((stored, stored.data(self.bytes())?.data))
    }

    /// Returns the memory that the sections decompressed so far take.
    pub fn decompressed_bytes(&self) -> usize {
        self.sections
            .iter()
            .filter_map(|section| section.decompressed.get()?.as_ref().ok())
            .map(Vec::len)
            .sum()
    }

    pub fn is_compressed(&self) -> bool {
        self.sections.iter().any(Section::is_compressed)
    }

    pub fn has_line_table(&self) -> bool {
        self.section(".debug_line").is_some() && self.section(".debug_info").is_some()
    }

    /// Returns the addresses of the executable sections. A separate debug file has them too.
    pub fn code_ranges(&self) -> Vec<Range<u64>> {
        self.sections
            .iter()
            .filter(|section| section.is_code)
            .map(|section| section.addresses.clone())
            .collect()
    }
}

/// Returns a hash that identifies contents which have no build-id.
pub fn content_hash(bytes: &[u8]) -> String {
    format!("{:032x}", twox_hash::XxHash3_128::oneshot(bytes))
}
