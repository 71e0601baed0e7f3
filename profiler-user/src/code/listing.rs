//! Disassembly, for x86 and aarch64.

use crate::elf::{ElfAddr, ElfFile};
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use object::Architecture;
use std::ops::Range;
use yaxpeax_arch::{Decoder as _, U8Reader};

pub struct Instruction {
    pub addresses: Range<u64>,
    pub text: String,
    /// Where a direct call or jump leads.
    pub target: Option<ElfAddr>,
}

impl ElfFile {
    /// The instructions that start in `addresses`, the first at its start.
    pub fn instructions(&self, addresses: Range<u64>) -> Vec<Instruction> {
        let bytes = self.bytes_at(ElfAddr(addresses.start)).unwrap_or_default();
        match self.architecture {
            Architecture::X86_64 => x86(64, bytes, addresses),
            Architecture::I386 => x86(32, bytes, addresses),
            Architecture::Aarch64 => aarch64(bytes, addresses),
            _ => Vec::new(),
        }
    }
}

/// In AT&T syntax, as perf and objdump show it.
fn x86(bits: u32, bytes: &[u8], addresses: Range<u64>) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_first_operand_char_index(7);
    let decoded = Decoder::with_ip(bits, bytes, addresses.start, DecoderOptions::NONE).into_iter();
    let describe = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let target = Some(instruction.near_branch_target()).filter(|&target| target != 0).map(ElfAddr);
        Instruction { addresses: instruction.ip()..instruction.next_ip(), text, target }
    };
    decoded.take_while(|instruction| addresses.contains(&instruction.ip())).map(describe).collect()
}

fn aarch64(bytes: &[u8], addresses: Range<u64>) -> Vec<Instruction> {
    use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};
    let describe = |(word, address): (&[u8], u64)| {
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(word)).ok();
        let target = decoded.iter().flat_map(|decoded| decoded.operands).find_map(|operand| match operand {
            Operand::PCOffset(distance) => address.checked_add_signed(distance).map(ElfAddr),
            _ => None,
        });
        let text = decoded.map_or("(unknown)".to_owned(), |decoded| decoded.to_string());
        Instruction { addresses: address..address.saturating_add(4), text, target }
    };
    bytes.chunks_exact(4).zip(addresses.step_by(4)).map(describe).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_architectures_are_read_with_their_branch_targets() {
        let x86 = super::x86(64, &[0x48, 0xff, 0xc8, 0x75, 0xfb, 0xc3], 0x100..0x105);
        let arm = super::aarch64(&[0x00, 0x04, 0x00, 0xf1, 0xe1, 0xff, 0xff, 0x54], 0x100..0x108);
        for (code, first) in [(x86, "dec    %rax"), (arm, "subs x0, x0, #0x1")] {
            assert_eq!((code.len(), &*code[0].text, code[1].target), (2, first, Some(crate::elf::ElfAddr(0x100))));
        }
    }
}
