//! ELF files: their identity, layout, sections and symbols.

mod compression;
mod links;
mod mapped;
mod member;
mod segments;
mod symbols;
mod truncation;

pub use lineheat_model::profile::{ElfAddr, FileOffset, RuntimeAddr};
pub use mapped::Mapped;
pub use member::{Member, member_at};
pub use segments::Segments;
pub use symbols::{Symbol, Symbols};

use crate::files;
use anyhow::{Context, Result, bail};
use bstr::BString;
use object::{
    Architecture, CompressedFileRange, CompressionFormat, Object, ObjectSection, ObjectSegment, elf,
};
use segments::Segment;
use std::{fs::File, ops::Range, path::Path, sync::OnceLock, time::SystemTime};

pub struct ElfFile {
    bytes: Bytes,
    pub architecture: Architecture,
    pub build_id: Option<Vec<u8>>,
    pub segments: Segments,
    sections: Vec<Section>,
}

enum Bytes {
    Mapped(Box<Mapped>),
    Owned(Vec<u8>),
    /// The contents were given up to save memory. The file was last written at this time.
    Released(Option<SystemTime>),
}

pub struct Section {
    pub name: BString,
    pub addresses: Range<u64>,
    is_code: bool,
    stored: Result<CompressedFileRange, object::Error>,
    decompressed: OnceLock<Result<Vec<u8>, String>>,
}

impl ElfFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_file(files::open_regular(path)?)
    }

    pub fn from_file(file: File) -> Result<Self> {
        Self::parse(Bytes::Mapped(Box::new(Mapped::new(file)?)))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::parse(Bytes::Owned(bytes))
    }

    fn parse(bytes: Bytes) -> Result<Self> {
        let mut elf = Self {
            bytes,
            architecture: Architecture::Unknown,
            build_id: None,
            segments: Segments::default(),
            sections: Vec::new(),
        };
        let object = elf.object()?;
        let segments = object.segments().map(|segment| Segment {
            offset: FileOffset(segment.file_range().0),
            address: ElfAddr(segment.address()),
            size: segment.file_range().1,
            executable: matches!(segment.flags(), object::SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0),
        });
        let sections = object.sections().map(|section| Section {
            name: section.name_bytes().unwrap_or_default().into(),
            addresses: section.address()..section.address().saturating_add(section.size()),
            is_code: matches!(
                section.flags(),
                object::SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_EXECINSTR) != 0
            ),
            stored: section.compressed_file_range(),
            decompressed: OnceLock::new(),
        });
        let architecture = object.architecture();
        let build_id = object
            .build_id()
            .ok()
            .flatten()
            .filter(|id| !id.is_empty())
            .map(<[u8]>::to_vec);
        let segments = Segments::new(segments.collect());
        elf.sections = sections.collect();
        elf.segments = segments;
        elf.architecture = architecture;
        elf.build_id = build_id;
        Ok(elf)
    }

    pub fn object(&self) -> Result<object::File<'_>> {
        if !self.bytes().starts_with(&elf::ELFMAG) {
            bail!("not an ELF file");
        }
        object::File::parse(self.bytes()).context("damaged ELF file")
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Mapped(mapped) => mapped.bytes(),
            Bytes::Owned(bytes) => bytes,
            Bytes::Released(_) => &[],
        }
    }

    /// `None` if it never came from a file.
    pub fn mapped(&self) -> Option<&Mapped> {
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

    /// A stand-in that keeps the file's identity and layout, and none of its bytes. It counts as rewritten.
    pub fn without_contents(&self) -> Self {
        Self {
            bytes: Bytes::Released(self.modified()),
            architecture: self.architecture,
            build_id: self.build_id.clone(),
            segments: self.segments.clone(),
            sections: Vec::new(),
        }
    }

    /// Whether the file was written to since it was opened, as `cp` does. Its bytes then belong to another program.
    pub fn was_rewritten(&self) -> bool {
        matches!(self.bytes, Bytes::Released(_)) || self.mapped().is_some_and(Mapped::was_rewritten)
    }

    /// Takes pages that were read out of this process's resident memory.
    pub fn release_pages(&self) {
        self.mapped().inspect(|mapped| mapped.release_pages());
    }

    /// The bytes that are loaded at `address`, and those after them in the file.
    pub fn bytes_at(&self, address: ElfAddr) -> Option<&[u8]> {
        self.bytes()
            .get(usize::try_from(self.segments.offset_of(address)?.0).ok()?..)
    }

    /// Finds a section that has contents. `.debug_x` also finds `.zdebug_x`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections_named(name).next()
    }

    fn sections_named(&self, name: &str) -> impl Iterator<Item = &Section> {
        let suffix = name.strip_prefix(".debug").map(str::as_bytes);
        self.sections.iter().filter(move |section| {
            (section.name == name
                || (suffix.is_some() && section.name.strip_prefix(b".zdebug") == suffix))
                && !section
                    .stored
                    .is_ok_and(|stored| stored.uncompressed_size == 0)
        })
    }

    /// A section's contents, decompressed; empty if there is no such section.
    pub fn section_data(&self, name: &str) -> Result<&[u8]> {
        self.section_data_paced(name, &|| {})
    }

    /// The same, with a call to `pause` before each millisecond or so of work.
    pub fn section_data_paced(&self, name: &str, pause: &dyn Fn()) -> Result<&[u8]> {
        // gcc gives each type unit of a .dwo file a section, ahead of the compilation unit's.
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

    /// The memory that its decompressed sections take.
    pub fn unpacked_bytes(&self) -> usize {
        self.sections
            .iter()
            .filter_map(|section| section.decompressed.get()?.as_ref().ok())
            .map(Vec::len)
            .sum()
    }

    pub fn is_compressed(&self) -> bool {
        self.sections.iter().any(|section| {
            section
                .stored
                .is_ok_and(|stored| stored.format != CompressionFormat::None)
        })
    }

    pub fn has_line_table(&self) -> bool {
        self.section(".debug_line").is_some() && self.section(".debug_info").is_some()
    }

    /// The addresses of the sections that hold code. Debug files keep these.
    pub fn code_ranges(&self) -> Vec<Range<u64>> {
        self.sections
            .iter()
            .filter(|section| section.is_code)
            .map(|section| section.addresses.clone())
            .collect()
    }
}

/// Stands in for a build-id where there is none.
pub fn content_hash(bytes: &[u8]) -> String {
    format!("{:032x}", twox_hash::XxHash3_128::oneshot(bytes))
}
