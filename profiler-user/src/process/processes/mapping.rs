//! Enters a new executable mapping in its process.

use super::{LiveProcess, Processes};
use crate::{
    elf::FileOffset,
    process::{Code, Mapping, MappingRecord, Task, code::CodeCache},
};
use std::rc::Rc;

impl Processes {
    pub(super) fn map(&mut self, task: Task, record: MappingRecord) {
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return;
        };
        if record.addresses.is_empty() {
            return;
        }
        // A process that is not followed yet will be if this is one of the files that `-d` selects.
        let selection = self.selection.as_ref();
        let selection = selection.filter(|selection| selection.may_name(&record));
        let file = self.code_cache.code_of(&record);
        if let Some(code) = &file
            && (process.followed || selection.is_some())
        {
            self.code_cache.open(code, task, &record.addresses);
        }
        let file = file.filter(|code| !is_jit_backing_file(code));
        let is_selected = selection
            .zip(file.as_ref())
            .is_some_and(|(selection, code)| selection.names(code));

        let has_replaced_code = process.insert_mapping(file, task, &record, &mut self.code_cache);
        let becomes_followed = is_selected && !process.followed;
        if becomes_followed || (has_replaced_code && !process.remapped) {
            self.changed.extend(&process.threads);
        }
        process.remapped |= has_replaced_code;
        if becomes_followed {
            process.followed = true;
            for mapping in process.mappings.iter() {
                self.code_cache
                    .open(&mapping.code, task, &mapping.addresses);
            }
        }
        if let Some(selection) = self.selection.as_mut().filter(|_| process.followed) {
            selection.extend(process.mappings.iter().map(|mapping| &*mapping.code));
        }
    }
}

/// Some JIT compilers map their code twice, through a shared-memory file that is no ELF file. Such a
/// mapping is treated as anonymous memory.
fn is_jit_backing_file(code: &Code) -> bool {
    let is_shared_memory = code.path.starts_with(b"/memfd:") || code.path.starts_with(b"/dev/shm/");
    is_shared_memory && !is_binary(code)
}

fn is_binary(code: &Code) -> bool {
    code.elf().is_some() || code.build_id().is_some()
}

impl LiveProcess {
    /// Maps `file`, or generated code if there is none. Returns whether the kernel's counts by
    /// build-id can no longer tell which code is at an address of this process.
    fn insert_mapping(
        &mut self,
        file: Option<Rc<Code>>,
        task: Task,
        record: &MappingRecord,
        code_cache: &mut CodeCache,
    ) -> bool {
        let is_first_mapping = self.mappings.iter().next().is_none();
        if is_first_mapping {
            self.program = file.clone();
        }
        // A program is never unloaded. So anonymous memory over its text is a copy of that text on
        // huge pages, and the program's own mapping stays.
        let protected = self.program.as_deref().filter(|_| file.is_none());
        let pieces = self.mappings.outside(record.addresses.clone(), protected);
        let (code, first_offset) = match file {
            // The file may be an archive with a binary inside it.
            Some(code) if self.followed && !is_binary(&code) => {
                let member = code_cache.member_of(&code, task, record);
                member.unwrap_or((code, record.offset))
            }
            Some(code) => (code, record.offset),
            None => {
                let jit = self.jit.get_or_insert_with(|| code_cache.jit_of(task));
                (Rc::clone(jit), FileOffset(record.addresses.start.0))
            }
        };
        // Two different files with one build-id would be counted as one.
        let mut is_ambiguous = code.has_ambiguous_build_id.get();
        for addresses in pieces {
            let offset = addresses
                .start
                .offset_in(record.addresses.start, first_offset);
            is_ambiguous |= Rc::make_mut(&mut self.mappings).insert(Mapping {
                addresses,
                offset,
                code: Rc::clone(&code),
            });
        }
        is_ambiguous
    }
}
