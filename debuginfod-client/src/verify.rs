//! Checks that a file is what was asked for, both after a download and on a cache hit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::read::{ReadCache, ReadRef};
use object::{Endianness, FileKind, elf};

use crate::Artifact;
use crate::query::Query;

/// Larger note and `.debug_sup` sections are not read into memory.
const MAX_IDENTITY_BYTES: u64 = 1 << 20;

/// What is wrong with a file.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Defect {
    #[error("a web page")]
    Html,
    #[error("something that is not an ELF file")]
    NotElf,
    #[error("a truncated or damaged file")]
    Damaged,
    #[error("a file without the requested build ID")]
    WrongBuildId,
}

impl From<object::Error> for Defect {
    fn from(_: object::Error) -> Self {
        Self::Damaged
    }
}

pub(crate) fn check(file: &File, query: &Query<'_>) -> Result<(), Defect> {
    let mut start = [0; 512];
    let length = file.read_at(&mut start, 0).map_err(|_| Defect::Damaged)?;
    if looks_like_html(&start[..length]) && !may_be_html(query.artifact) {
        return Err(Defect::Html);
    }
    if let Artifact::Source(_) = query.artifact {
        return Ok(());
    }
    let data = &ReadCache::new(file);
    match FileKind::parse(data) {
        Ok(FileKind::Elf32) => check_elf::<elf::FileHeader32<_>>(data, query.build_id),
        Ok(FileKind::Elf64) => check_elf::<elf::FileHeader64<_>>(data, query.build_id),
        _ => Err(Defect::NotElf),
    }
}

/// Whether the requested file may really be HTML. Generated code can carry the line numbers of an
/// HTML template.
pub(crate) fn may_be_html(artifact: Artifact<'_>) -> bool {
    let is_markup = |path: &Path| {
        let extension = path.extension().unwrap_or_default();
        ["html", "htm", "xhtml"]
            .iter()
            .any(|markup| extension.eq_ignore_ascii_case(markup))
    };
    matches!(artifact, Artifact::Source(path) if is_markup(path))
}

/// Recognises an error page or a login page that a server or a proxy sent with status 200.
fn looks_like_html(start: &[u8]) -> bool {
    const OPENINGS: [&str; 8] = [
        "<!doctype html",
        "<html",
        "<head",
        "<body",
        "<meta",
        "<title",
        "<script",
        "<h1",
    ];
    let text = String::from_utf8_lossy(start).to_ascii_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let has_preamble = text.starts_with("<!--") || text.starts_with("<?xml");
    OPENINGS.iter().any(|tag| text.starts_with(tag)) || (has_preamble && text.contains("<html"))
}

/// Checks that the file is complete, and that it has the build ID in a note or as the checksum of a
/// DWARF supplement.
fn check_elf<Elf: FileHeader<Endian = Endianness>>(
    data: &ReadCache<&File>,
    build_id: &[u8],
) -> Result<(), Defect> {
    let header = Elf::parse(data)?;
    let endian = header.endian()?;
    let length = data.len().map_err(|()| Defect::Damaged)?;
    let require_present = |offset: u64, size: u64| {
        let is_present = size == 0 || offset.checked_add(size).is_some_and(|end| end <= length);
        if is_present {
            Ok(())
        } else {
            Err(Defect::Damaged)
        }
    };

    let mut has_id = false;
    let sections = header.sections(endian, data)?;
    for section in sections.iter() {
        if section.sh_type(endian) == elf::SHT_NULL {
            continue;
        }
        let Some((offset, size)) = section.file_range(endian) else {
            continue;
        };
        require_present(offset, size)?;
        if !has_id && size <= MAX_IDENTITY_BYTES {
            has_id = has_build_id(section.notes(endian, data), endian, build_id)
                || (sections.section_name(endian, section) == Ok(b".debug_sup")
                    && supplement_checksum(section.data(endian, data)?) == Some(build_id));
        }
    }
    // A separate debug file keeps the segments of its executable but not their
    // contents, so segments count only where there are no sections.
    if sections.is_empty() {
        for segment in header.program_headers(endian, data)? {
            let (offset, size) = segment.file_range(endian);
            require_present(offset, size)?;
            if !has_id && size <= MAX_IDENTITY_BYTES {
                has_id = has_build_id(segment.notes(endian, data), endian, build_id);
            }
        }
    }
    if has_id {
        Ok(())
    } else {
        Err(Defect::WrongBuildId)
    }
}

fn has_build_id<Elf: FileHeader>(
    notes: object::Result<Option<NoteIterator<'_, Elf>>>,
    endian: Elf::Endian,
    build_id: &[u8],
) -> bool {
    let Ok(Some(notes)) = notes else { return false };
    notes.map_while(Result::ok).any(|note| {
        note.name() == elf::ELF_NOTE_GNU
            && note.n_type(endian) == elf::NT_GNU_BUILD_ID
            && note.desc() == build_id
    })
}

/// Reads `.debug_sup`: version, supplement flag, file name, checksum length, checksum.
///
/// The files that use a supplement hold the same checksum with the flag clear.
fn supplement_checksum(section: &[u8]) -> Option<&[u8]> {
    let [_, _, 1, rest @ ..] = section else {
        return None;
    };
    let name_end = rest.iter().position(|&byte| byte == 0)?;
    // The length is a ULEB128, which takes one byte for every valid build ID.
    let (&length, checksum) = rest.get(name_end + 1..)?.split_first()?;
    checksum.get(..usize::from(length))
}
