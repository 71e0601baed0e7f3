//! Decoding aarch64 instructions.

use super::{Handling, Instruction, Listed, Transfer};
use crate::elf::ElfAddr;
use std::ops::Range;
use yaxpeax_arch::{Decoder as _, U8Reader};

pub fn decode(word: u32, address: u64) -> Instruction {
    const NOP: u32 = 0xd503_201f;
    let is = |mask: u32, value: u32| word & mask == value;
    let target = |lowest_bit: u32, bits: u32| {
        let words = ((word << (32 - lowest_bit - bits)) as i32) >> (32 - bits);
        address.wrapping_add_signed(i64::from(words) * 4)
    };
    let is_system_call = is(0xffe0_001f, 0xd400_0001);
    let transfer = match word {
        _ if is(0xfc00_0000, 0x1400_0000) => Transfer::Jump(target(0, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) => Transfer::Call(Some(target(0, 26))),
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Transfer::Branch(target(5, 19))
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Transfer::Branch(target(5, 14)),
        _ if is(0xfeff_0000, 0xd61f_0000) => Transfer::Indirect,
        _ if is(0xfeff_0000, 0xd63f_0000) || is_system_call => Transfer::Call(None),
        _ if is(0xffff_0000, 0xd65f_0000) => Transfer::Return,
        _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Transfer::Trap,
        _ => Transfer::Next,
    };
    Instruction {
        addresses: address..address.saturating_add(4),
        transfer,
        handling: handling(word),
        // Any use of register 31 as a destination or a base is taken for one.
        moves_stack: is(0x1f, 0x1f) || is(0x3e0, 0x3e0),
        // These four are not decoded, so the worst is assumed.
        stack_change: None,
        pops_frame_pointer: false,
        stores: true,
        overwrites_argument: [true; 3],
        is_system_call,
        // The two forms of `mov`: `orr` with the zero register, and `movz`.
        is_move: is(0x7fe0_ffe0, 0x2a00_03e0) || is(0x7f80_0000, 0x5280_0000),
        is_dead_end: false,
        is_filler: word == NOP,
        is_landing_mark: is(0xffff_ff3f, 0xd503_241f),
        reference: None,
    }
}

fn handling(word: u32) -> Handling {
    let is = |mask: u32, value: u32| word & mask == value;
    let is_branch = is(0x7c00_0000, 0x1400_0000)
        || is(0x7c00_0000, 0x3400_0000)
        || is(0xff00_0010, 0x5400_0000)
        || is(0xff9f_fc1f, 0xd61f_0000);
    let is_address = is(0x1f00_0000, 0x1000_0000);
    // Of the hints, the kernel steps only `nop`, `bti`, `xpaclri` and those that sign a pointer.
    let is_hint = is(0xffff_f01f, 0xd503_201f)
        && matches!(
            word >> 5 & 0x7f,
            0 | 7 | 8 | 10 | 24..=27 | 32 | 34 | 36 | 38
        );
    let is_exclusive = is(0x3f80_0000, 0x0800_0000);
    let is_system = is(0x1c00_0000, 0x1400_0000);
    let is_literal_load = is(0x3b00_0000, 0x1800_0000);
    if is_branch || is_address {
        Handling::Emulated
    } else if is_exclusive || is_literal_load || (is_system && !is_hint) || word >> 16 == 0 {
        Handling::Unsafe
    } else {
        Handling::Stepped
    }
}

/// The slot that the stub around `address` jumps through. `word_at` reads the code.
pub fn slot_of_stub(address: u64, word_at: impl Fn(u64) -> Option<u32>) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    const LONGEST_STUB: u64 = 6;
    // A stub has `adrp x16` and `ldr x17, [x16]`, perhaps after a landing mark.
    let last = if word_at(address)? == BTI_C {
        address.checked_add(4)?
    } else {
        address
    };
    let mut earlier = (0..LONGEST_STUB).filter_map(|back| last.checked_sub(4 * back));
    let start =
        earlier.find(|&at| word_at(at).is_some_and(|word| word & 0x9f00_001f == 0x9000_0010))?;
    let page = word_at(start)?;
    let load = word_at(start.checked_add(4)?)?;
    let pages = (((page >> 5 & 0x7_ffff) << 2 | page >> 29 & 3) << 11) as i32 >> 11;
    let offset =
        (load & 0xffc0_03ff == 0xf940_0211).then_some(i64::from(load >> 10 & 0xfff) * 8)?;
    Some((start & !0xfff).wrapping_add_signed(i64::from(pages) * 0x1000 + offset))
}

pub fn list(bytes: &[u8], addresses: Range<u64>) -> Vec<Listed> {
    use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};
    let describe = |(word, address): (&[u8], u64)| {
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(word)).ok();
        let target = decoded
            .iter()
            .flat_map(|decoded| decoded.operands)
            .find_map(|operand| match operand {
                Operand::PCOffset(distance) => address.checked_add_signed(distance).map(ElfAddr),
                _ => None,
            });
        // `adrp` gives only a page, which tells nothing of the data in it.
        let data = target.filter(|_| {
            decoded
                .as_ref()
                .is_some_and(|decoded| decoded.opcode != Opcode::ADRP)
        });
        let text = decoded.map_or("(unknown)".to_owned(), |decoded| decoded.to_string());
        Listed {
            addresses: address..address.saturating_add(4),
            text,
            target,
            data,
        }
    };
    bytes
        .chunks_exact(4)
        .zip(addresses.step_by(4))
        .map(describe)
        .collect()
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
