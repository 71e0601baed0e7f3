//! Unwind rules for Go code, from the table of frame sizes that even a stripped program has.

use crate::{
    code::Transfer,
    elf::{
        ElfAddr, ElfFile,
        go::{GoFunction, GoTable, TablePlace},
    },
};
use object::{Object, ObjectSymbol};
use std::{ops::Range, sync::Arc};

/// How to get from a frame of a Go function to its caller.
#[derive(Clone, Copy)]
pub struct GoRule {
    /// How far the stack pointer is below its value at the function's entry.
    pub frame_size: u64,
    pub role: Role,
}

/// What a function does to the stack that its frame size does not tell.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ordinary,
    /// The function starts a goroutine or a thread, and has no caller.
    Entry,
    /// `clone` returns in the parent, and is the entry of the child.
    Clone,
    /// The function lets go of the thread's goroutine, or takes the next one. So its time is the
    /// scheduler's, whichever goroutine the thread has.
    Scheduler,
    /// `gogo` abandons the system stack for a goroutine's.
    Resume,
    /// `mcall` and `morestack` move to the system stack, and never return.
    Leave,
    /// `systemstack` makes a call on the system stack.
    OnSystemStack,
    /// The part of `asmcgocall` that moves to the system stack to call C.
    CallC,
    /// The part of `asmcgocall` that calls C when the thread is off its goroutine already.
    CallCInPlace,
    /// `systemstack_switch` never runs. On the goroutine stack, it stands for the function that left.
    Placeholder,
    /// `cgocallback` moves from the system stack to a goroutine's, for a call from C.
    Callback,
    /// `crosscall2` is what C calls. It keeps its return address where a C function would.
    CalledFromC,
    /// The function calls the vDSO, on the system stack.
    CallVdso,
    /// The function moves the stack pointer for a call to C, and keeps the frame pointer.
    Realign,
    /// A signal handler made the thread call this function, from any instruction.
    Injected,
    /// A signal handler returns to this function.
    SignalReturn,
    /// The function moves to a stack that is not copied.
    UnknownSwitch,
}

impl Role {
    fn of_function(name: &[u8]) -> Self {
        match name.strip_prefix(b"runtime.").unwrap_or(name) {
            b"goexit" | b"mstart" | b"rt0_go" => Self::Entry,
            b"_rt0_amd64" | b"_rt0_amd64_linux" | b"_rt0_arm64_linux" => Self::Entry,
            b"clone" => Self::Clone,
            b"schedule" | b"execute" | b"coroswitch_m" => Self::Scheduler,
            b"gogo" => Self::Resume,
            b"mcall" | b"morestack" => Self::Leave,
            b"systemstack" => Self::OnSystemStack,
            b"asmcgocall" => Self::CallC,
            b"systemstack_switch" => Self::Placeholder,
            b"cgocallback" => Self::Callback,
            b"crosscall2" => Self::CalledFromC,
            b"nanotime1" | b"walltime" | b"vgetrandom1" | b"time.now" => Self::CallVdso,
            b"callCgoMmap" | b"callCgoMunmap" | b"callCgoSigaction" | b"sigfwd" => Self::Realign,
            b"asyncPreempt" | b"sigpanic" => Self::Injected,
            b"sigreturn" | b"sigreturn__sigaction" => Self::SignalReturn,
            b"racecall" | b"switchToCrashStack0" => Self::UnknownSwitch,
            _ => Self::Ordinary,
        }
    }
}

/// The Go functions of one module.
pub struct GoCode {
    functions: Functions,
    elf: Arc<ElfFile>,
}

enum Functions {
    Table(TablePlace),
    /// The table's format is unknown, so `.debug_frame` has to give the rules. It does not say that the
    /// functions at these addresses switch stacks.
    Switches(Vec<Range<u64>>),
}

impl GoCode {
    /// Returns `None` if the module has no Go code.
    pub fn of(elf: &Arc<ElfFile>) -> Option<Self> {
        if !elf.is_go() {
            return None;
        }
        let functions = match GoTable::of(elf) {
            Some(table) => Functions::Table(table.place),
            None => Functions::Switches(find_switches(elf)),
        };
        Some(Self {
            functions,
            elf: Arc::clone(elf),
        })
    }

    /// Returns `None` if `address` is not in Go code, or its rule is not known.
    pub fn rule_at(&self, address: u64) -> Option<GoRule> {
        match &self.functions {
            Functions::Table(place) => {
                let table = GoTable::at(&self.elf, *place)?;
                let function = table.function_at(ElfAddr(address))?;
                Some(GoRule {
                    frame_size: function.frame_size_at(ElfAddr(address))?.into(),
                    role: self.role_at(&function, address),
                })
            }
            Functions::Switches(switches) => {
                let is_switch = switches.iter().any(|switch| switch.contains(&address));
                is_switch.then_some(GoRule {
                    frame_size: 0,
                    role: Role::UnknownSwitch,
                })
            }
        }
    }

    fn role_at(&self, function: &GoFunction, address: u64) -> Role {
        let role = Role::of_function(function.name);
        // The roles belong to assembly. A function in Go can have the same name, such as the wrapper
        // that adapts the calling convention, or `time.now` on aarch64.
        let is_assembly = function
            .path_at(ElfAddr(function.addresses.start))
            .is_some_and(|path| path.ends_with(b".s"));
        match role {
            Role::Scheduler | Role::Injected => role,
            _ if !is_assembly => Role::Ordinary,
            Role::CallC if self.is_after_a_return(function, address) => Role::CallCInPlace,
            _ => role,
        }
    }

    fn is_after_a_return(&self, function: &GoFunction, address: u64) -> bool {
        self.elf
            .instructions_from(function.addresses.start)
            .take_while(|instruction| instruction.addresses.end <= address)
            .any(|instruction| instruction.transfer == Transfer::Return)
    }
}

/// Returns the addresses of the functions that switch stacks, from the symbol table.
fn find_switches(elf: &ElfFile) -> Vec<Range<u64>> {
    let Ok(object) = elf.object() else {
        return Vec::new();
    };
    let is_switch = |name: &str| {
        matches!(
            Role::of_function(name.trim_end_matches(".abi0").as_bytes()),
            Role::Leave | Role::OnSystemStack | Role::CallC | Role::Callback | Role::CallVdso
        )
    };
    object
        .symbols()
        .filter(|symbol| symbol.name().is_ok_and(is_switch))
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect()
}
