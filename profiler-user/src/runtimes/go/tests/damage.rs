//! Checks that damaged files and senseless memory cause no panic.

use super::{Build, Program, Toolchain, processes::Target};
use crate::{
    elf::{ElfAddr, ElfFile, go::GoTable},
    runtimes::{Image, Inspection, Memory, Recognition, go::recognise},
};
use lineheat_model::event::TaskWait;
use proptest::{
    prelude::*,
    test_runner::{Config, TestRunner},
};
use std::{cell::Cell, ops::Range, sync::Arc};

/// The parts of a program that are read, besides its code.
const SECTIONS: [&str; 6] = [
    ".gopclntab",
    ".data.rel.ro.gopclntab",
    ".data.rel.ro",
    ".go.module",
    ".noptrdata",
    ".rela",
];

/// Returns words that are likely to overflow a sum, or to be valid counts and offsets.
fn hostile_word() -> impl Strategy<Value = u64> {
    prop_oneof![
        0..4096u64,
        u64::MAX - 4096..=u64::MAX,
        any::<u32>().prop_map(u64::from),
        any::<u64>()
    ]
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        ..crate::seeded()
    })
}

fn offsets_of_sections(elf: &ElfFile) -> Vec<Range<usize>> {
    let offsets = |name: &&str| {
        let addresses = &elf.section(name)?.addresses;
        let start = elf.segments.offset_of(ElfAddr(addresses.start))?.0 as usize;
        Some(start..start + (addresses.end - addresses.start) as usize)
    };
    SECTIONS.iter().filter_map(offsets).collect()
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn a_damaged_file_causes_no_panic() {
    for toolchain in Toolchain::both() {
        let program = toolchain.build(Build::STRIPPED_PIE);
        let sections = offsets_of_sections(&program.elf);
        let understood = Cell::new(0);
        // Either one word near the start of a section is overwritten, or words all over it.
        let stride = prop_oneof![Just(usize::MAX), 16..4096usize];
        let damage = (0..sections.len(), 0..80usize, stride, hostile_word());
        let outcome = runner(100).run(&damage, |(section, first, stride, word)| {
            let mut bytes = program.elf.bytes().to_vec();
            let (words, _) = bytes[sections[section].clone()].as_chunks_mut();
            for place in words.iter_mut().skip(first).step_by(stride) {
                *place = word.to_le_bytes();
            }
            understood.set(understood.get() + u32::from(read_everything(bytes)));
            Ok(())
        });
        outcome.unwrap();
        assert!((1..100).contains(&understood.get()), "{understood:?}");
    }
}

/// Returns whether the runtime was understood.
fn read_everything(bytes: Vec<u8>) -> bool {
    let elf = Arc::new(ElfFile::from_bytes(bytes).unwrap());
    let text = elf.section(".text").unwrap().addresses.clone();
    let addresses: Vec<_> = text.step_by(997).map(ElfAddr).collect();
    if let Some(table) = GoTable::of(&elf) {
        for &address in &addresses {
            if let Some(function) = table.function_at(address) {
                function.frame_size_at(address);
                assert!(!function.frames_at(address).is_empty());
            }
        }
    }
    let Recognition::Understood(runtime) = recognise(&elf) else {
        return false;
    };
    for &address in &addresses {
        runtime.entry_name(address);
        runtime.role_of(&[address]);
    }
    true
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn a_runtime_that_is_not_understood_has_a_cause_and_a_remedy() {
    for toolchain in Toolchain::both() {
        let program = toolchain.build(Build::STRIPPED);
        for (name, cause) in [
            ("trackingSeq", "no field g.trackingSeq"),
            ("runtime.park_m\0", "no runtime.park_m that calls"),
            ("runtime.allgadd\0", "no function runtime.allgadd"),
            ("*runtime.g", "no description of the type"),
        ] {
            let Recognition::NotUnderstood(text) = recognise(&without_name(&program, name)) else {
                panic!("{name} is not missed");
            };
            assert!(
                text.contains(cause) && text.contains("build it with"),
                "{text}"
            );
        }
    }
}

fn without_name(program: &Program, name: &str) -> Arc<ElfFile> {
    let mut bytes = program.elf.bytes().to_vec();
    for start in memchr::memmem::find_iter(program.elf.bytes(), name) {
        bytes[start + name.len() - 2] = b'?';
    }
    Arc::new(ElfFile::from_bytes(bytes).unwrap())
}

/// The memory of a process, in which every few words that are read are replaced.
struct Garbled<'a> {
    real: &'a dyn Memory,
    period: usize,
    word: u64,
    words_read: Cell<usize>,
}

impl Memory for Garbled<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.real.read(address, buffer)?;
        for place in buffer.as_chunks_mut().0 {
            self.words_read.set(self.words_read.get() + 1);
            if self.words_read.get().is_multiple_of(self.period) {
                *place = self.word.to_le_bytes();
            }
        }
        Some(())
    }
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn senseless_memory_causes_no_panic() {
    for toolchain in Toolchain::both() {
        let program = toolchain.build(Build::STRIPPED);
        let target = Target::start(&program, "wait", "");
        target.waiting("main.repeater", TaskWait::Channel);
        let sleeper = target.waiting("main.sleeper", TaskWait::Sleep).task.handle;
        let real = target.image();
        let unreadable = Cell::new(0);
        let outcome = runner(200).run(&(1..100usize, hostile_word()), |(period, word)| {
            let memory = Garbled {
                real: real.memory,
                period,
                word,
                words_read: Cell::new(0),
            };
            let image = Image {
                memory: &memory,
                ..real
            };
            target.runtime.list_tasks(&image, &[]);
            for _ in 0..period {
                if let Inspection::Unreadable = target.runtime.inspect(&image, &sleeper) {
                    unreadable.set(unreadable.get() + 1);
                }
            }
            Ok(())
        });
        outcome.unwrap();
        assert!(unreadable.get() > 0);
    }
}
