//! Decoding aarch64 instructions.

use super::{Handling, Instruction, Listed, Transfer};
use crate::elf::ElfAddr;
use std::ops::Range;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

/// A class of instructions: the words that equal `value` in the bits of `mask`.
#[derive(Clone, Copy)]
struct Encoding {
    mask: u32,
    value: u32,
}

impl Encoding {
    const fn new(mask: u32, value: u32) -> Self {
        Self { mask, value }
    }

    fn matches(self, word: u32) -> bool {
        word & self.mask == self.value
    }
}

const B: Encoding = Encoding::new(0xfc00_0000, 0x1400_0000);
const BL: Encoding = Encoding::new(0xfc00_0000, 0x9400_0000);
const B_COND: Encoding = Encoding::new(0xff00_0010, 0x5400_0000);
const B_COND_OR_BC_COND: Encoding = Encoding::new(0xff00_0000, 0x5400_0000);
const CBZ_OR_CBNZ: Encoding = Encoding::new(0x7e00_0000, 0x3400_0000);
const TBZ_OR_TBNZ: Encoding = Encoding::new(0x7e00_0000, 0x3600_0000);
/// `br`, with or without pointer authentication.
const ANY_BR: Encoding = Encoding::new(0xfeff_0000, 0xd61f_0000);
/// `blr`, with or without pointer authentication.
const ANY_BLR: Encoding = Encoding::new(0xfeff_0000, 0xd63f_0000);
/// `ret`, with or without pointer authentication.
const ANY_RET: Encoding = Encoding::new(0xffff_0000, 0xd65f_0000);
/// `br`, `blr` and `ret` without pointer authentication.
const PLAIN_REGISTER_BRANCH: Encoding = Encoding::new(0xff9f_fc1f, 0xd61f_0000);
const SVC: Encoding = Encoding::new(0xffe0_001f, 0xd400_0001);
const BRK: Encoding = Encoding::new(0xffe0_001f, 0xd420_0000);
const UDF: Encoding = Encoding::new(0xffff_0000, 0);
const HINT: Encoding = Encoding::new(0xffff_f01f, 0xd503_201f);
const NOP: Encoding = Encoding::new(0xffff_ffff, 0xd503_201f);
const BTI: Encoding = Encoding::new(0xffff_ff3f, 0xd503_241f);
const BTI_C: Encoding = Encoding::new(0xffff_ffff, 0xd503_245f);
/// `orr` with the zero register, which is how a register is copied.
const MOV_REGISTER: Encoding = Encoding::new(0x7fe0_ffe0, 0x2a00_03e0);
const MOVZ: Encoding = Encoding::new(0x7f80_0000, 0x5280_0000);
const ADR_OR_ADRP: Encoding = Encoding::new(0x1f00_0000, 0x1000_0000);
const ADRP_X16: Encoding = Encoding::new(0x9f00_001f, 0x9000_0010);
const LDR_X17_FROM_X16: Encoding = Encoding::new(0xffc0_03ff, 0xf940_0211);
const EXCLUSIVE_LOAD_OR_STORE: Encoding = Encoding::new(0x3f80_0000, 0x0800_0000);
const LITERAL_LOAD: Encoding = Encoding::new(0x3b00_0000, 0x1800_0000);
const BRANCH_OR_SYSTEM: Encoding = Encoding::new(0x1c00_0000, 0x1400_0000);

/// The number of the stack pointer, which is also that of the zero register.
const SP: u32 = 31;

/// Extracts `width` bits of `word`, starting at bit `lowest`.
fn field(word: u32, lowest: u32, width: u32) -> u32 {
    (word >> lowest) & ((1 << width) - 1)
}

/// Reads the low `width` bits of `value` as a signed number.
fn sign_extend(value: u32, width: u32) -> i64 {
    let unused = u32::BITS - width;
    i64::from(((value << unused) as i32) >> unused)
}

pub fn decode(word: u32, address: u64) -> Instruction {
    let destination = field(word, 0, 5);
    let base = field(word, 5, 5);
    Instruction {
        addresses: address..address.saturating_add(4),
        transfer: transfer(word, address),
        handling: handling(word),
        // This errs towards true: any use of register 31 as a destination or a base counts.
        moves_stack: destination == SP || base == SP,
        // The next four fields are not decoded, so they have their most cautious values.
        stack_change: None,
        pops_frame_pointer: false,
        stores: true,
        overwrites_argument: [true; 3],
        is_system_call: SVC.matches(word),
        is_move: MOV_REGISTER.matches(word) || MOVZ.matches(word),
        is_dead_end: false,
        is_filler: NOP.matches(word),
        is_landing_mark: BTI.matches(word),
        reference: None,
    }
}

fn transfer(word: u32, address: u64) -> Transfer {
    // A branch holds its distance as a signed number of instructions.
    let target = |lowest, width| {
        let distance = sign_extend(field(word, lowest, width), width);
        address.wrapping_add_signed(distance * 4)
    };
    if B.matches(word) {
        Transfer::Jump(target(0, 26))
    } else if BL.matches(word) {
        Transfer::Call(Some(target(0, 26)))
    } else if B_COND_OR_BC_COND.matches(word) || CBZ_OR_CBNZ.matches(word) {
        Transfer::Branch(target(5, 19))
    } else if TBZ_OR_TBNZ.matches(word) {
        Transfer::Branch(target(5, 14))
    } else if ANY_BR.matches(word) {
        Transfer::Indirect
    } else if ANY_BLR.matches(word) || SVC.matches(word) {
        Transfer::Call(None)
    } else if ANY_RET.matches(word) {
        Transfer::Return
    } else if BRK.matches(word) || UDF.matches(word) {
        Transfer::Trap
    } else {
        Transfer::Next
    }
}

/// Tells how the kernel runs the instruction under a uprobe.
fn handling(word: u32) -> Handling {
    const EMULATED: [Encoding; 7] = [
        B,
        BL,
        B_COND,
        CBZ_OR_CBNZ,
        TBZ_OR_TBNZ,
        PLAIN_REGISTER_BRANCH,
        ADR_OR_ADRP,
    ];
    const UNSAFE: [Encoding; 4] = [EXCLUSIVE_LOAD_OR_STORE, LITERAL_LOAD, BRANCH_OR_SYSTEM, UDF];
    let is_any = |encodings: &[Encoding]| encodings.iter().any(|class| class.matches(word));
    if is_any(&EMULATED) {
        Handling::Emulated
    } else if is_any(&UNSAFE) && !is_steppable_hint(word) {
        Handling::Unsafe
    } else {
        Handling::Stepped
    }
}

/// Of the hints, the kernel steps only `nop` (0), `xpaclri` (7), those that sign a pointer (8, 10
/// and 24 to 27), and `bti` (32 to 38).
fn is_steppable_hint(word: u32) -> bool {
    let number = field(word, 5, 7);
    HINT.matches(word) && matches!(number, 0 | 7 | 8 | 10 | 24..=27 | 32 | 34 | 36 | 38)
}

/// Returns the address of the GOT slot that the PLT stub around `address` jumps through. `word_at`
/// reads the code.
///
/// A stub starts with `adrp x16, PAGE` and `ldr x17, [x16, OFFSET]`, perhaps after a `bti c`.
pub fn slot_of_stub(address: u64, word_at: impl Fn(u64) -> Option<u32>) -> Option<u64> {
    const MAX_STUB_INSTRUCTIONS: u64 = 6;
    const PAGE_BYTES: u64 = 0x1000;
    let search_start = if BTI_C.matches(word_at(address)?) {
        address.checked_add(4)?
    } else {
        address
    };
    let adrp_address = (0..MAX_STUB_INSTRUCTIONS)
        .filter_map(|back| search_start.checked_sub(4 * back))
        .find(|&at| word_at(at).is_some_and(|word| ADRP_X16.matches(word)))?;
    let adrp = word_at(adrp_address)?;
    let ldr = word_at(adrp_address.checked_add(4)?)?;
    if !LDR_X17_FROM_X16.matches(ldr) {
        return None;
    }
    // `adrp` splits its distance in pages into 19 high bits and 2 low bits.
    let pages = sign_extend((field(adrp, 5, 19) << 2) | field(adrp, 29, 2), 21);
    let offset = i64::from(field(ldr, 10, 12)) * 8;
    let own_page = adrp_address & !(PAGE_BYTES - 1);
    Some(own_page.wrapping_add_signed(pages * PAGE_BYTES as i64 + offset))
}

/// Disassembles the instructions in `addresses`, whose code `bytes` start with.
pub fn list(bytes: &[u8], addresses: Range<u64>) -> Vec<Listed> {
    bytes
        .chunks_exact(4)
        .zip(addresses.step_by(4))
        .map(|(word, address)| disassemble(word, address))
        .collect()
}

fn disassemble(word: &[u8], address: u64) -> Listed {
    let addresses = address..address.saturating_add(4);
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        return Listed {
            addresses,
            text: "(unknown)".to_owned(),
            target: None,
            data: None,
        };
    };
    let target = decoded.operands.iter().find_map(|operand| match *operand {
        Operand::PCOffset(distance) => address.checked_add_signed(distance).map(ElfAddr),
        _ => None,
    });
    // `adrp` gives only a page, which does not identify any data.
    let data = if decoded.opcode == Opcode::ADRP {
        None
    } else {
        target
    };
    Listed {
        addresses,
        text: decoded.to_string(),
        target,
        data,
    }
}

#[cfg(test)]
mod tests {
    use super::{ElfAddr, Handling::*, Transfer::*, decode, handling, list};

    #[test]
    fn instructions_that_take_a_probe_are_told_apart() {
        let ret = 0xd65f_03c0;
        let branch = 0x54ff_ffe1;
        let subs = 0xf100_0400;
        let ldaxr = 0x885f_fc01;
        let svc = 0xd400_0001;
        assert_eq!(
            [ret, branch, subs, ldaxr, svc].map(handling),
            [Emulated, Emulated, Stepped, Unsafe, Unsafe]
        );
        let paciasp = 0xd503_233f;
        let bti = 0xd503_245f;
        let autiasp = 0xd503_23bf;
        let pause = 0xd503_203f;
        assert_eq!(
            [paciasp, bti, autiasp, pause].map(handling),
            [Stepped, Stepped, Unsafe, Unsafe]
        );
    }

    #[test]
    fn an_address_is_of_data_and_a_page_is_not() {
        let adr = 0x1000_0080u32;
        let adrp = 0xb000_0000u32;
        let data = [adr, adrp].map(|word| list(&word.to_le_bytes(), 0x104..0x108)[0].data);
        assert_eq!(data, [Some(ElfAddr(0x114)), None]);
    }

    #[test]
    fn every_instruction_of_a_stub_leads_to_its_slot() {
        // bti c; adrp x16, -0x1000; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        let stub = [
            0xd503_245f,
            0xf0ff_fff0,
            0xf940_0e11,
            0x9100_6210,
            0xd61f_0220,
        ];
        let start = 0x5040;
        let word_at = |at: u64| stub.get(at.checked_sub(start)? as usize / 4).copied();
        for index in 0..stub.len() as u64 {
            assert_eq!(
                super::slot_of_stub(start + 4 * index, word_at),
                Some(0x4018)
            );
        }
    }

    #[test]
    fn branches_lead_both_ways() {
        let words = [
            0x54ff_ffe1,
            0x9400_0004,
            0x17ff_fffe,
            0x3600_0040,
            0xd61f_0000,
            0xd65f_03c0,
        ];
        let expected = [
            Branch(0xfc),
            Call(Some(0x110)),
            Jump(0xf8),
            Branch(0x108),
            Indirect,
            Return,
        ];
        assert_eq!(words.map(|word| decode(word, 0x100).transfer), expected);
    }

    #[test]
    fn a_listing_has_branch_targets() {
        let code = list(
            &[0x00, 0x04, 0x00, 0xf1, 0xe1, 0xff, 0xff, 0x54],
            0x100..0x108,
        );
        assert_eq!(
            (code.len(), &*code[0].text, code[1].target),
            (2, "subs x0, x0, #0x1", Some(ElfAddr(0x100)))
        );
    }
}
