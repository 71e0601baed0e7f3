//! Choosing the unwind rule for an address of one module, from the best information that the module
//! has.

use super::{
    cfi::{Cfi, Covered},
    epilogue::FrameLayout,
    go::{GoCode, GoRule, Role},
    registers::{self, NATIVE},
    row::Row,
};
use crate::{
    code::{Instruction, Transfer},
    elf::{ElfAddr, ElfFile},
};
use object::{Architecture, Object, ObjectSymbol};
use std::{cell::OnceCell, ops::Range, sync::Arc};

/// The dynamic loader's entry code has no unwind table. Its calls lie within this distance of the
/// entry point.
const ENTRY_BYTES: u64 = 64;
/// musl starts a program or a thread in these functions, which have no unwind table and never
/// return.
const MUSL_ENTRIES: [&str; 3] = ["libc_start_main_stage2", "start", "start_c11"];

/// How to get from a frame at some address to its caller.
pub enum Rule {
    /// An unwind table covers the address, which is in the function that starts at `function`.
    Table { row: Row, function: u64 },
    /// The address is where a signal handler returns to.
    SignalFrame,
    /// The address is in a PLT stub, which does not touch the stack.
    Stub,
    /// No table covers the address, but the function's epilogue shows the layout of the frame.
    Epilogue(FrameLayout),
    /// Nothing is known about the frame, so only the frame pointer can be tried.
    Guess,
    /// The address is in a thread's entry function, which has no caller.
    Outermost,
    /// The address is where a context from `makecontext` returns to. Such a return address is the
    /// start of a function, and follows no call.
    Trampoline,
    /// The address is in Go code.
    Go(GoRule),
    /// The address is in Go code and follows no call, so it is no return address.
    NoReturnAddress,
}

/// The target of a call instruction.
pub enum Callee {
    /// The function at this address of the same module.
    At(u64),
    /// A function of another module. A program's calls through its PLT always lead to one.
    OtherModule,
    Unknown,
}

/// The unwind information of one module.
pub struct Tables {
    elf: Arc<ElfFile>,
    /// The ELF entry point, or 0.
    entry: u64,
    /// Whether the module is a dynamically linked program, and not a library.
    is_program: bool,
    eh_frame: Option<Cfi>,
    /// The `.debug_frame` of the module or of its debug file. It is read only once a lookup in
    /// `.eh_frame` has failed.
    debug_frame: OnceCell<Option<Cfi>>,
    go_code: Option<GoCode>,
    musl_entries: OnceCell<Vec<Range<u64>>>,
}

/// Returns the addresses of the functions in [`MUSL_ENTRIES`].
fn find_musl_entries(elf: &ElfFile) -> Vec<Range<u64>> {
    let Ok(object) = elf.object() else {
        return Vec::new();
    };
    object
        .symbols()
        .filter(|symbol| symbol.is_local())
        .filter(|symbol| symbol.name().is_ok_and(|name| MUSL_ENTRIES.contains(&name)))
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect()
}

impl Tables {
    pub fn of(elf: &Arc<ElfFile>) -> Self {
        // The C library has an interpreter too, but unlike a program it defines symbol versions.
        let is_program =
            elf.section(".interp").is_some() && elf.section(".gnu.version_d").is_none();
        Self {
            elf: Arc::clone(elf),
            entry: elf.object().map_or(0, |object| object.entry()),
            is_program,
            eh_frame: Cfi::of(elf, ".eh_frame"),
            debug_frame: OnceCell::new(),
            go_code: GoCode::of(elf),
            musl_entries: OnceCell::new(),
        }
    }

    /// Whether no process maps the module any more, so that these tables needlessly keep its file
    /// open.
    pub fn are_unused(&self) -> bool {
        self.elf.mapped().is_some_and(|file| file.is_unused())
    }

    fn architecture(&self) -> &'static registers::Architecture {
        registers::Architecture::of(self.elf.architecture).unwrap_or(NATIVE)
    }

    /// Returns the rule for a frame that is executing the instruction at `address`, and that goes
    /// on at `resumes_at`. The two differ if the frame is in a call.
    pub fn rule_at(
        &self,
        address: u64,
        resumes_at: u64,
        debug_file: impl Fn() -> Option<Arc<ElfFile>>,
    ) -> Rule {
        // Once the file has been rewritten, only the copy of `.eh_frame` can be trusted.
        if self.elf.was_rewritten() {
            return table_rule(self.in_eh_frame(address)).unwrap_or(Rule::Guess);
        }
        if self.is_sigreturn(resumes_at) {
            return Rule::SignalFrame;
        }
        if let Some(rule) = self.go_rule(address, resumes_at) {
            return rule;
        }
        let look_up = |address| {
            self.in_eh_frame(address)
                .or_else(|| self.in_debug_frame(address, &debug_file))
        };
        let returns_without_call = address != resumes_at && self.call_before(resumes_at).is_none();
        if returns_without_call
            && look_up(resumes_at).is_some_and(|found| found.function.start == resumes_at)
        {
            return Rule::Trampoline;
        }
        table_rule(look_up(address)).unwrap_or_else(|| self.rule_without_table(address, resumes_at))
    }

    fn rule_without_table(&self, address: u64, resumes_at: u64) -> Rule {
        if self.elf.is_plt(ElfAddr(address)) {
            return Rule::Stub;
        }
        if self.is_thread_entry(address) {
            return Rule::Outermost;
        }
        if self.elf.architecture == Architecture::X86_64
            && let Some(layout) = FrameLayout::find(resumes_at, |at| self.instruction_at(at))
        {
            return Rule::Epilogue(layout);
        }
        Rule::Guess
    }

    fn in_eh_frame(&self, address: u64) -> Option<Covered> {
        self.eh_frame.as_ref()?.at(address)
    }

    fn in_debug_frame(
        &self,
        address: u64,
        debug_file: impl Fn() -> Option<Arc<ElfFile>>,
    ) -> Option<Covered> {
        let table = self.debug_frame.get_or_init(|| {
            Cfi::of(&self.elf, ".debug_frame").or_else(|| Cfi::of(&*debug_file()?, ".debug_frame"))
        });
        table.as_ref()?.at(address)
    }

    fn instruction_at(&self, address: u64) -> Option<Instruction> {
        self.elf.instructions_from(address).next()
    }

    fn is_sigreturn(&self, address: u64) -> bool {
        let code = self.elf.bytes_at(ElfAddr(address)).unwrap_or_default();
        code.starts_with(self.architecture().sigreturn)
    }

    fn go_rule(&self, address: u64, resumes_at: u64) -> Option<Rule> {
        let rule = self.go_code.as_ref()?.rule_at(address)?;
        // A goroutine starts with a return address in `goexit`, which made no call.
        let must_follow_call = address != resumes_at && rule.role != Role::Entry;
        Some(if rule.role == Role::SignalReturn {
            Rule::SignalFrame
        } else if must_follow_call && self.call_before(resumes_at).is_none() {
            Rule::NoReturnAddress
        } else {
            Rule::Go(rule)
        })
    }

    fn is_thread_entry(&self, address: u64) -> bool {
        let is_at_entry_point = self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_BYTES;
        let musl_entries = || {
            self.musl_entries
                .get_or_init(|| find_musl_entries(&self.elf))
        };
        is_at_entry_point || musl_entries().iter().any(|entry| entry.contains(&address))
    }

    /// Returns the target of the call instruction that ends at `address`, or `None` if there is no
    /// such call.
    pub fn call_before(&self, address: u64) -> Option<Callee> {
        /// x86 code cannot be decoded backwards, so each length of a call is tried, the most common
        /// first.
        const X86_CALL_LENGTHS: &[u64] = &[5, 2, 3, 6, 7, 4];
        const AARCH64_CALL_LENGTHS: &[u64] = &[4];
        if self.elf.was_rewritten() {
            return None;
        }
        let is_x86 = self.architecture().pushes_return_address;
        let lengths = if is_x86 {
            X86_CALL_LENGTHS
        } else {
            AARCH64_CALL_LENGTHS
        };
        for &length in lengths {
            if let Some(start) = address.checked_sub(length)
                && let Some(instruction) = self.instruction_at(start)
                && let Transfer::Call(target) = instruction.transfer
                && instruction.addresses.end == address
            {
                return Some(self.callee(target));
            }
        }
        None
    }

    /// Classifies the `target` of a call, which is `None` for an indirect call.
    fn callee(&self, target: Option<u64>) -> Callee {
        match target {
            Some(target) if !self.elf.is_plt(ElfAddr(target)) => Callee::At(target),
            Some(_) if self.is_program => Callee::OtherModule,
            // A library may call its own functions through its PLT.
            _ => Callee::Unknown,
        }
    }

    /// Whether the function at `start` may end in a tail call. This is assumed if the function's
    /// extent is unknown.
    pub fn may_tail_call(&self, start: u64) -> bool {
        let Some(Covered { function, .. }) = self.in_eh_frame(start) else {
            return true;
        };
        let may_leave = |transfer: Transfer| match transfer.target() {
            Some(target) => !function.contains(&target),
            None => transfer == Transfer::Indirect,
        };
        self.elf
            .instructions_from(start)
            .take_while(|instruction| instruction.addresses.start < function.end)
            .any(|instruction| may_leave(instruction.transfer))
    }
}

/// Returns `None` if no entry was found, or the entry is damaged.
fn table_rule(found: Option<Covered>) -> Option<Rule> {
    let Covered { function, row } = found?;
    Some(Rule::Table {
        row: row?,
        function: function.start,
    })
}
