//! Compares the preloaded library's CFI reader with gimli, on every row of the unwind tables of
//! every file that this process has loaded: the test binary, the C library, the loader and so on.
//!
//! For each row, the library must give gimli's rule, unless the row shows one of the reasons in
//! [`Declined`]. In that case it must give no rule.

use super::{
    cfi::{self, EhFrameHeader},
    rule::Rule,
};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, NativeEndian,
    Register, RegisterRule, UnwindContext, UnwindSection, UnwindTableRow, Vendor,
};
use std::{
    collections::BTreeMap,
    ffi::{CStr, c_int, c_void},
    slice,
};

const IS_X86_64: bool = cfg!(target_arch = "x86_64");
const SP: Register = if IS_X86_64 {
    gimli::X86_64::RSP
} else {
    gimli::AArch64::SP
};
const FP: Register = if IS_X86_64 {
    gimli::X86_64::RBP
} else {
    gimli::AArch64::X29
};
const RETURN_ADDRESS: Register = if IS_X86_64 {
    gimli::X86_64::RA
} else {
    gimli::AArch64::X30
};

type Fde<'a> = FrameDescriptionEntry<EndianSlice<'a, NativeEndian>>;

/// The reasons for which the library leaves a frame to lineheat's own unwinder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Declined {
    /// The return address is also the first byte of the next function, which may be a trampoline.
    ReturnsToNextFunction,
    SignalFrame,
    /// The FDE's addresses are not relative offsets of four bytes.
    UnusualEncoding,
    /// The return address is in another column of the table than the ABI's usual one.
    UnusualReturnColumn,
    CfaIsExpression,
    /// The CFA is based on neither the stack pointer nor the frame pointer.
    CfaFromOtherRegister,
    /// The caller's stack pointer is not the CFA, as in `longjmp`.
    StackPointerHasRule,
    ReturnAddressNotOnStack,
    FramePointerNotOnStack,
    /// An offset does not fit in a packed [`Rule`].
    OffsetOutOfRange,
}

/// A rule in a form that both readers can be brought to.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Outermost,
    /// The addresses that the rule gives for [`SAMPLE_SP`] and [`SAMPLE_FP`].
    Caller {
        cfa: usize,
        saved_fp: Option<usize>,
        saved_pc: usize,
    },
}

/// The register values to which rules are applied. They are too far apart for an offset to turn one
/// into the other.
const SAMPLE_SP: usize = 1 << 40;
const SAMPLE_FP: usize = 1 << 44;

fn library_step(rule: Rule) -> Step {
    if rule.is_outermost() {
        return Step::Outermost;
    }
    let cfa = rule
        .cfa(SAMPLE_SP, SAMPLE_FP)
        .expect("a known rule has a CFA");
    Step::Caller {
        cfa,
        saved_fp: rule.fp_at(cfa),
        saved_pc: rule.pc_at(cfa),
    }
}

/// Returns the step that gimli's row describes, or the reason why the library must decline it.
fn gimli_step(fde: &Fde, row: &UnwindTableRow<usize>) -> Result<Step, Declined> {
    let cie = fde.cie();
    if cie.is_signal_trampoline() {
        return Err(Declined::SignalFrame);
    }
    if cie.fde_address_encoding() != Some(gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4) {
        return Err(Declined::UnusualEncoding);
    }
    if cie.return_address_register() != RETURN_ADDRESS {
        return Err(Declined::UnusualReturnColumn);
    }
    if row.register(SP).is_some() {
        return Err(Declined::StackPointerHasRule);
    }
    let pc_offset = match row.register(RETURN_ADDRESS) {
        Some(RegisterRule::Undefined) => return Ok(Step::Outermost),
        Some(RegisterRule::Offset(offset)) => offset,
        _ => return Err(Declined::ReturnAddressNotOnStack),
    };
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
        return Err(Declined::CfaIsExpression);
    };
    let base = match register {
        SP => SAMPLE_SP,
        FP => SAMPLE_FP,
        _ => return Err(Declined::CfaFromOtherRegister),
    };
    let fp_offset = match row.register(FP) {
        None | Some(RegisterRule::SameValue) => None,
        Some(RegisterRule::Offset(offset)) => Some(offset),
        _ => return Err(Declined::FramePointerNotOnStack),
    };
    let is_short = |offset: i64| i16::try_from(offset).is_ok();
    if !(0..1 << 28).contains(&offset) || !is_short(pc_offset) || !fp_offset.is_none_or(is_short) {
        return Err(Declined::OffsetOutOfRange);
    }
    let cfa = base + offset as usize;
    let from_cfa = |offset: i64| cfa.wrapping_add_signed(offset as isize);
    Ok(Step::Caller {
        cfa,
        saved_fp: fp_offset.map(from_cfa),
        saved_pc: from_cfa(pc_offset),
    })
}

struct LoadedFile {
    /// The path, which is empty for the test binary.
    name: String,
    load_bias: usize,
    header: EhFrameHeader,
}

impl LoadedFile {
    /// Returns `None` for a file that has no `.eh_frame_hdr`.
    fn of(info: &libc::dl_phdr_info) -> Option<Self> {
        // SAFETY: the loader gives the address and the number of the file's program headers.
        let segments = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        // SAFETY: the loader gives the name as a C string.
        let name = unsafe { CStr::from_ptr(info.dlpi_name) };
        let addresses = |segment: &libc::Elf64_Phdr| {
            let start = info.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
            start..start + segment.p_filesz as usize
        };
        let of_type = |kind| {
            segments
                .iter()
                .filter(move |segment| segment.p_type == kind)
                .map(addresses)
        };
        let address = of_type(libc::PT_GNU_EH_FRAME).next()?.start;
        let segment = of_type(libc::PT_LOAD).find(|segment| segment.contains(&address))?;
        Some(Self {
            name: name.to_string_lossy().into_owned(),
            load_bias: info.dlpi_addr as usize,
            header: EhFrameHeader { address, segment },
        })
    }

    /// Returns the bytes from `address` to the end of the segment that holds the unwind tables.
    fn bytes_from(&self, address: usize) -> &[u8] {
        let segment = &self.header.segment;
        assert!(
            segment.contains(&address),
            "{}: the tables are in two segments",
            self.name
        );
        // SAFETY: the range lies in a read-only segment of a file that is never unloaded.
        unsafe { slice::from_raw_parts(address as *const u8, segment.end - address) }
    }
}

fn loaded_files() -> Vec<LoadedFile> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and the pointer to `files` from below.
        unsafe { (*files.cast::<Vec<LoadedFile>>()).extend(LoadedFile::of(&*info)) };
        0
    }
    let mut files: Vec<LoadedFile> = Vec::new();
    // SAFETY: `add` has the callback's type, and `files` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    files
}

/// The outcome of comparing one file, in numbers of addresses.
#[derive(Default)]
struct Tally {
    agreed: usize,
    declined: BTreeMap<Declined, usize>,
}

/// Compares both ends of every row, and panics at the first difference.
fn compare(file: &LoadedFile) -> gimli::Result<Tally> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(file.header.address as u64);
    let header =
        EhFrameHdr::new(file.bytes_from(file.header.address), NativeEndian).parse(&bases, 8)?;
    let eh_frame_address = header.eh_frame_ptr().direct()?;
    let bases = bases.set_eh_frame(eh_frame_address);
    let mut eh_frame = EhFrame::new(file.bytes_from(eh_frame_address as usize), NativeEndian);
    if !IS_X86_64 {
        eh_frame.set_vendor(Vendor::AArch64);
    }
    let mut tally = Tally::default();
    let Some(table) = header.table() else {
        return Ok(tally);
    };
    let entries: Vec<_> = table.iter(&bases).collect::<gimli::Result<_>>()?;
    let mut context = UnwindContext::new();
    for (index, &(_, fde_pointer)) in entries.iter().enumerate() {
        let next_function = entries.get(index + 1).map(|(start, _)| start.pointer());
        let fde_offset = table.pointer_to_offset(fde_pointer)?;
        let fde = eh_frame.fde_from_offset(&bases, fde_offset, EhFrame::cie_from_offset)?;
        let mut rows = fde.rows(&eh_frame, &bases, &mut context)?;
        while let Some(row) = rows.next_row()? {
            if row.start_address() >= row.end_address() {
                continue;
            }
            let step = gimli_step(&fde, row);
            // A return address belongs to the row of the byte before it.
            for pc in [row.start_address() + 1, row.end_address()] {
                let expected = if next_function == Some(pc) {
                    Err(Declined::ReturnsToNextFunction)
                } else {
                    step
                };
                let actual = cfi::rule(&file.header, pc as usize).map(library_step);
                assert!(
                    actual == expected.ok(),
                    "{} at {:#x}: the library gives {actual:x?}, and gimli {expected:x?} from {row:?}",
                    file.name,
                    pc as usize - file.load_bias,
                );
                match expected {
                    Ok(_) => tally.agreed += 1,
                    Err(reason) => *tally.declined.entry(reason).or_default() += 1,
                }
            }
        }
        let past_end = fde.end_address() + 1;
        if next_function.is_none_or(|start| past_end < start) {
            let rule = cfi::rule(&file.header, past_end as usize);
            assert!(
                rule.is_none(),
                "{}: {past_end:#x} is in no function, but has a rule",
                file.name
            );
        }
    }
    Ok(tally)
}

// This code never runs. It gives the test binary rows with the instructions and the reasons for
// declining that compilers rarely produce. Each `nop` ends a row.
std::arch::global_asm!(
    ".pushsection .text.rare_cfi, \"ax\"",
    ".globl lineheat_rare_cfi; .hidden lineheat_rare_cfi; lineheat_rare_cfi:",
    ".cfi_startproc; .cfi_def_cfa {sp}, 32; .cfi_offset {ra}, -8; nop",
    // `advance_loc1`, `advance_loc2` and `advance_loc4`.
    ".skip 512; .cfi_def_cfa_offset 48; .skip 128; .cfi_def_cfa_offset 56",
    ".skip 1 << 19; .cfi_def_cfa_offset 64; nop",
    // `offset_extended`, `restore_extended` and `offset_extended_sf`.
    ".cfi_escape 0x05, {fp}, 2; nop; .cfi_escape 0x06, {fp}; nop",
    ".cfi_escape 0x11, {fp}, 0x7e; nop",
    // `def_cfa_sf`, `def_cfa_offset_sf` and `GNU_args_size`.
    ".cfi_escape 0x12, {fp}, 0x7c; nop; .cfi_escape 0x13, 0x78; nop; .cfi_escape 0x2e, 16; nop",
    ".cfi_remember_state; .cfi_same_value {fp}; nop",
    ".cfi_remember_state; .cfi_undefined {ra}; nop",
    ".cfi_restore_state; nop; .cfi_restore_state; nop",
    // `val_offset`, `val_offset_sf`, `expression` and `val_expression`.
    ".cfi_escape 0x14, {fp}, 1; nop; .cfi_escape 0x15, {fp}, 0x7f; nop",
    ".cfi_escape 0x10, {fp}, 1, 0x30; nop; .cfi_escape 0x16, {fp}, 1, 0x30; nop",
    ".cfi_undefined {fp}; nop; .cfi_restore {fp}; nop",
    ".cfi_register {ra}, 1; nop; .cfi_offset {ra}, -65536; nop; .cfi_offset {ra}, -8; nop",
    ".cfi_def_cfa {sp}, 1 << 28; nop; .cfi_def_cfa 1, 16; nop; .cfi_escape 0x0f, 1, 0x30; nop",
    ".cfi_def_cfa {sp}, 16; .cfi_offset {sp}, -16; nop",
    ".cfi_offset {ra}, -8; nop; .cfi_restore {sp}; nop; nop; .cfi_endproc",
    ".cfi_startproc; .cfi_signal_frame; nop; nop; .cfi_endproc",
    ".cfi_startproc; .cfi_return_column 1; nop; nop; .cfi_endproc",
    ".popsection",
    sp = const SP.0,
    fp = const FP.0,
    ra = const RETURN_ADDRESS.0,
);

unsafe extern "C" {
    fn lineheat_rare_cfi();
}

#[test]
fn the_library_gives_gimlis_rule_for_every_row_or_declines_for_a_known_reason() {
    // Without a reference, the linker would discard the code and its rows.
    std::hint::black_box(lineheat_rare_cfi as *const ());
    let files = loaded_files();
    let has_c_library = files.iter().any(|file| file.name.contains("/libc"));
    assert!(
        has_c_library || cfg!(target_env = "musl"),
        "the C library was not found"
    );

    let mut agreed = 0;
    let mut reasons = BTreeMap::new();
    for file in &files {
        let tally = compare(file).unwrap_or_else(|error| panic!("{}: {error}", file.name));
        println!(
            "{:?}: {} agreed, declined {:?}",
            file.name, tally.agreed, tally.declined
        );
        agreed += tally.agreed;
        reasons.extend(tally.declined);
    }
    assert!(agreed > 10_000, "only {agreed} addresses were compared");
    for reason in [
        Declined::ReturnsToNextFunction,
        Declined::SignalFrame,
        Declined::UnusualReturnColumn,
        Declined::CfaIsExpression,
        Declined::CfaFromOtherRegister,
        Declined::StackPointerHasRule,
        Declined::ReturnAddressNotOnStack,
        Declined::FramePointerNotOnStack,
        Declined::OffsetOutOfRange,
    ] {
        assert!(
            reasons.contains_key(&reason),
            "no row was declined for {reason:?}"
        );
    }
}
