//! Compares what is read from stripped programs with the symbols and DWARF of unstripped ones.

use super::{Build, Program, Toolchain};
use crate::{
    code::{Handling, Transfer},
    elf::{ElfAddr, ElfFile, Symbols, go::GoTable},
    locate::DebugFiles,
    runtimes::{
        Recognition, ThreadRole,
        go::{GoRuntime, recognise, types::RuntimeTypes},
    },
    symbolize::dwarf::{DebugInfo, DwarfFrame},
};
use object::{Object, ObjectSymbol};
use std::{collections::BTreeMap, path::Path, sync::Arc};

/// Calls `check` with an unstripped and a stripped build, for each toolchain and architecture.
fn for_each_pair(check: impl Fn(&Program, &Program)) {
    for toolchain in Toolchain::both() {
        for architecture in ["amd64", "arm64"] {
            let whole = toolchain.build(Build::PLAIN.for_architecture(architecture));
            let stripped = toolchain.build(Build::STRIPPED.for_architecture(architecture));
            check(&whole, &stripped);
        }
    }
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn a_stripped_program_tells_what_symbols_and_dwarf_do() {
    for_each_pair(|whole, stripped| {
        let runtime = GoRuntime::read(&stripped.elf).unwrap();
        // Go records the linker's flags in the program's data, so the variables of the two builds differ.
        let all_goroutines = GoRuntime::read(&whole.elf).unwrap().all_goroutines;
        assert_eq!(all_goroutines.0, symbol(whole, "runtime.allgs"));
        check_probes(whole, &runtime);
        check_offsets(whole, stripped);
        check_frames(whole, stripped);
    });
}

fn symbol(program: &Program, name: &str) -> u64 {
    let object = program.elf.object().unwrap();
    object.symbol_by_name(name).unwrap().address()
}

fn check_probes(whole: &Program, runtime: &GoRuntime) {
    let symbols = Symbols::of([whole.elf.as_ref()]);
    let call = Transfer::Call(Some(symbol(whole, "runtime.casgstatus")));
    let mut counts = BTreeMap::<&str, usize>::new();
    for probe in &runtime.probes {
        let instruction = whole.elf.instructions_from(probe.address.0).next().unwrap();
        assert_eq!(instruction.transfer, call);
        assert_eq!(probe.handling, Handling::Emulated);
        let caller = symbols.at(probe.address).unwrap().name;
        *counts.entry(str::from_utf8(caller).unwrap()).or_default() += 1;
    }
    assert_eq!(counts.len(), 11, "{counts:?}");
    assert_eq!(counts["runtime.execute"], 1);
    assert_eq!(counts["runtime.park_m"], 2);
    for (caller, &count) in &counts {
        let function = symbols.at(ElfAddr(symbol(whole, caller))).unwrap();
        let instructions = whole.elf.instructions_in(&function.addresses).unwrap();
        let calls = instructions
            .iter()
            .filter(|instruction| instruction.transfer == call);
        assert_eq!(count, calls.count(), "{caller}");
    }
    for frequent in [
        "runtime.reentersyscall",
        "runtime.exitsyscall",
        "runtime.newstack",
    ] {
        assert!(!counts.contains_key(frequent));
    }
}

fn check_offsets(whole: &Program, stripped: &Program) {
    let types = RuntimeTypes::of(&stripped.elf, &GoTable::of(&stripped.elf).unwrap()).unwrap();
    let members = members_in_dwarf(&whole.elf);
    for (member, &offset) in &members {
        if let Some(path) = member.strip_prefix("runtime.")
            && (path.starts_with("g.") || path.starts_with("m."))
            && !path.ends_with("._")
        {
            assert_eq!(types.offset(path), Some(offset), "{path}");
        }
    }
    let nested = members["runtime.g.sched"] + members["runtime.gobuf.pc"];
    assert_eq!(types.offset("g.sched.pc"), Some(nested));
    assert_eq!(types.offset("g.nothing"), None);
}

/// Returns the offsets of the members of all structs, by names such as `runtime.g.goid`.
fn members_in_dwarf(elf: &ElfFile) -> BTreeMap<String, u32> {
    let files = DebugFiles::default();
    let dwarf = DebugInfo::new(&files, elf).unwrap().dwarf;
    let mut members = BTreeMap::new();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().unwrap() {
        let unit = dwarf.unit(header).unwrap();
        let mut entries = unit.entries();
        let mut structure = String::new();
        while let Some(entry) = entries.next_dfs().unwrap() {
            let Some(name) = entry.attr_value(gimli::DW_AT_name) else {
                continue;
            };
            let name = dwarf.attr_string(&unit, name).unwrap().to_string_lossy();
            if entry.tag() == gimli::DW_TAG_structure_type {
                structure = name.into_owned();
            } else if let Some(location) = entry.attr_value(gimli::DW_AT_data_member_location) {
                let offset = location.udata_value().unwrap();
                members.insert(format!("{structure}.{name}"), offset as u32);
            }
        }
    }
    members
}

/// Compares the frames at each call, since callers are most of every stack.
fn check_frames(whole: &Program, stripped: &Program) {
    let table = GoTable::of(&stripped.elf).unwrap();
    let mut addresses = Vec::new();
    for function in table.functions() {
        let instructions = stripped.elf.instructions_from(function.addresses.start);
        let calls = instructions
            .take_while(|instruction| instruction.addresses.end <= function.addresses.end)
            .filter(|instruction| instruction.transfer.is_call());
        addresses.extend(calls.map(|call| call.addresses.start));
    }
    let files = DebugFiles::default();
    let expected = DebugInfo::new(&files, &whole.elf)
        .unwrap()
        .frames(&addresses);
    let found = crate::symbolize::go::frames(&table, &addresses);
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        let found = describe(found);
        // The DWARF of Go 1.19 leaves out the calls that are inlined into generated wrappers.
        if !found.last().unwrap().contains("<autogenerated>") {
            assert_eq!(found, describe(expected));
        }
    }
    let inlined = found.iter().filter(|frames| frames.len() > 2).count();
    assert!(inlined > 100, "{inlined}");
}

fn describe(frames: &[DwarfFrame]) -> Vec<String> {
    let describe_one = |frame: &DwarfFrame| {
        // The table of Go 1.19 has only dots between a name's square brackets.
        let name = frame
            .function
            .as_ref()
            .unwrap()
            .text
            .split('[')
            .next()
            .unwrap();
        let path = frame.file.as_ref().map_or(&[][..], |file| &file.spelling);
        let path = String::from_utf8_lossy(path);
        format!("{name} {}:{}", path.trim_start_matches("./"), frame.line)
    };
    frames.iter().map(describe_one).collect()
}

#[test]
#[ignore = "needs Go; run `cargo xtask test`"]
fn a_stack_tells_what_its_thread_does() {
    for toolchain in Toolchain::both() {
        let program = toolchain.build(Build::STRIPPED);
        let runtime = program.runtime();
        let table = GoTable::of(&program.elf).unwrap();
        let start = |name: &str| ElfAddr(table.function_named(name).unwrap().addresses.start);
        let role = |names: &str| runtime.role_of(&Vec::from_iter(names.split(' ').map(start)));
        let spinner = ThreadRole::Task(start("main.spinner"));
        for (stack, expected) in [
            (
                "main.main runtime.main runtime.goexit",
                ThreadRole::MainTask,
            ),
            ("main.spin main.spinner runtime.goexit", spinner),
            (
                "runtime.newstack runtime.morestack main.spinner runtime.goexit",
                spinner,
            ),
            (
                "runtime.park_m runtime.mcall runtime.gopark main.spinner runtime.goexit",
                spinner,
            ),
            ("runtime.park_m runtime.mcall", ThreadRole::Idle),
            (
                "runtime.schedule runtime.park_m runtime.mcall main.spinner runtime.goexit",
                ThreadRole::Idle,
            ),
            ("runtime.usleep runtime.sysmon", ThreadRole::Idle),
            (
                "os/signal.signal_recv os/signal.loop runtime.goexit",
                ThreadRole::Idle,
            ),
            ("runtime.gcDrain runtime.systemstack", ThreadRole::Other),
            ("main.spin main.spinner", ThreadRole::Other),
        ] {
            assert_eq!(role(stack), expected, "{stack}");
        }
        assert_eq!(runtime.role_of(&[]), ThreadRole::Other);
    }
}

/// GNU ld for aarch64 stores wrong addresses in pointers that the dynamic loader will overwrite.
#[test]
#[ignore = "needs Go and gcc; run `cargo xtask test`"]
fn a_relocation_counts_for_more_than_the_stored_pointer() {
    for toolchain in Toolchain::both() {
        let program = toolchain.build(Build::STRIPPED_CGO_PIE);
        let table = GoTable::of(&program.elf).unwrap();
        let text_start = table.functions().next().unwrap().addresses.start;
        let mut bytes = program.elf.bytes().to_vec();
        let object = program.elf.object().unwrap();
        for (place, relocation) in object.dynamic_relocations().unwrap() {
            // The error is a pointer's distance from its symbol, and the start of the text has its own symbol.
            if relocation.addend() as u64 != text_start
                && let Some(offset) = program.elf.segments.offset_of(ElfAddr(place))
            {
                bytes[offset.0 as usize] ^= 0x48;
            }
        }
        let changed = GoRuntime::read(&Arc::new(ElfFile::from_bytes(bytes).unwrap())).unwrap();
        let original = GoRuntime::read(&program.elf).unwrap();
        assert_eq!(changed.all_goroutines, original.all_goroutines);
        assert_eq!(
            changed.layout.probe_action(),
            original.layout.probe_action()
        );
    }
}

#[test]
fn a_program_in_another_language_has_no_goroutines() {
    let program = Arc::new(ElfFile::open(Path::new("/proc/self/exe")).unwrap());
    assert!(matches!(recognise(&program), Recognition::Absent));
}
