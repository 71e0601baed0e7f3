//! The machine that perf ran on: what the file says about it, where its binaries are now, and the
//! names of its kernel's functions.

use super::file::feature;
use crate::{
    elf::{ElfFile, Member, RuntimeAddr},
    files,
    kernel::{self, perf::records::Fields, symbols::KernelSymbols},
    locate::perf_cache_path,
    process::{Code, CodeId, Host, MappingRecord, Task, live},
    recording::Binary,
    sources::import::Source,
    stacks::Recorder,
    unwind::Architecture,
};
use bstr::{BString, ByteSlice};
use lineheat_model::profile::{LocationId, Module, Names, Profile};
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell,
    fs,
    ops::Range,
    rc::Rc,
    sync::Arc,
    thread::{self, JoinHandle},
};

/// perf's name for the kernel's own code.
const KERNEL: &str = "[kernel.kallsyms]";
/// `PERF_RECORD_MISC_BUILD_ID_SIZE`: the record gives the length of its build-id.
const HAS_LENGTH: u16 = 1 << 15;
const BUILD_ID_BYTES: usize = 20;

/// The facts in a file's features.
#[derive(Default)]
pub struct Machine {
    /// The build-id of each binary, by path.
    pub build_ids: FxHashMap<BString, Vec<u8>>,
    /// The kernel's release, as `uname -r` prints it.
    release: Option<String>,
    /// The architecture, as `uname -m` prints it.
    pub kind: Option<String>,
    /// perf's command line.
    pub command: Option<String>,
}

/// Reads one of perf's strings: a 32-bit length, and that many bytes of text that is padded with
/// NULs.
pub fn string(fields: &mut Fields) -> Option<String> {
    let length = fields.u32()?;
    let padded = Fields(fields.bytes(length as usize)?);
    Some(padded.text().to_str_lossy().into_owned())
}

/// Reads perf's arguments. The path of perf itself is replaced with `perf`.
fn command_line(mut fields: Fields) -> String {
    let _count = fields.u32();
    let _program = string(&mut fields);
    let mut words = vec!["perf".to_owned()];
    while let Some(word) = string(&mut fields) {
        words.push(word);
    }
    shell_words::join(words)
}

impl Machine {
    pub fn add_feature(&mut self, feature: u64, mut fields: Fields) {
        match feature {
            feature::BUILD_IDS => while self.add_build_id(&mut fields).is_some() {},
            feature::RELEASE => self.release = string(&mut fields),
            feature::ARCHITECTURE => self.kind = string(&mut fields),
            feature::COMMAND_LINE => self.command = Some(command_line(fields)),
            _ => {}
        }
    }

    /// Reads one build-id record, including its header, from `fields`. Returns `None` if the record
    /// is malformed or there is none.
    pub fn add_build_id(&mut self, fields: &mut Fields) -> Option<()> {
        const HEADER_BYTES: usize = 8;
        let _kind = fields.u32()?;
        let misc = fields.u16()?;
        let size = usize::from(fields.u16()?);
        let mut body = Fields(fields.bytes(size.checked_sub(HEADER_BYTES)?)?);
        let _pid = body.u32()?;
        let padded_id = body.bytes(BUILD_ID_BYTES)?;
        let length_and_padding = body.bytes(4)?;
        let length = if misc & HAS_LENGTH != 0 {
            length_and_padding[0].into()
        } else {
            BUILD_ID_BYTES
        };
        let build_id = padded_id.get(..length)?;
        self.build_ids.insert(body.text().into(), build_id.to_vec());
        Some(())
    }

    /// Returns `None` for an architecture that lineheat cannot unwind. A file that names none is
    /// taken to be from a machine like this one.
    pub fn architecture(&self) -> Option<&'static Architecture> {
        match self.kind.as_deref().unwrap_or(std::env::consts::ARCH) {
            "x86_64" => Architecture::of(object::Architecture::X86_64),
            "aarch64" | "arm64" => Architecture::of(object::Architecture::Aarch64),
            _ => None,
        }
    }

    /// Whether the machine seems to have run the same kernel as this one runs now.
    pub fn has_this_kernel(&self) -> bool {
        match self.build_ids.get(KERNEL.as_bytes()) {
            Some(id) => fs::read("/sys/kernel/notes").is_ok_and(|notes| notes.contains_str(id)),
            None => self.release == Some(kernel::release()),
        }
    }
}

/// Finds the binaries of the recorded machine on this one.
pub struct RecordedBinaries {
    pub source: Source,
    /// Whether a missing binary is fetched from debuginfod at once, because unwinding needs it.
    pub asks_servers: bool,
    pub has_this_kernel: bool,
    /// A warning for each binary that may not be the one that ran. It is shown only if the binary
    /// has samples.
    pub warnings: Rc<RefCell<FxHashMap<CodeId, String>>>,
}

impl RecordedBinaries {
    fn find_by_build_id(&self, code: &Code) -> Option<Arc<ElfFile>> {
        let (module, _) = code.describe();
        // A name such as `[vdso]` is no file that a server could have.
        let asks_servers = self.asks_servers && code.path.starts_with(b"/");
        self.source
            .finder
            .executable(&module, &Binary::default(), asks_servers)
    }

    fn find_by_path(&self, code: &Code) -> Option<Arc<ElfFile>> {
        let lookup = self.source.look_up_path(&code.path);
        let elf = lookup.elf();
        let is_same_inode =
            !self.source.finder.has_sysroot() && elf.as_ref().is_some_and(|elf| code.is_file(elf));
        if !is_same_inode && let Some(warning) = lookup.warning(&code.path) {
            self.warnings.borrow_mut().insert(code.id, warning);
        }
        elf
    }
}

impl Host for RecordedBinaries {
    fn open(&mut self, code: &Code, _: Task, addresses: &Range<RuntimeAddr>) -> Option<Binary> {
        let mut elf = match code.build_id() {
            Some(_) => self.find_by_build_id(code),
            None => self.find_by_path(code),
        };
        // On the same kernel, every 64-bit process has the same vDSO as lineheat.
        let is_64_bit = addresses.start.0 > u32::MAX.into();
        if elf.is_none() && code.path == "[vdso]" && self.has_this_kernel && is_64_bit {
            elf = live::own_vdso().map(Arc::new);
        }
        Some(Binary {
            elf,
            ..Binary::default()
        })
    }

    fn open_member(&mut self, _: &Code, _: Task, _: &MappingRecord) -> Option<(Member, Binary)> {
        None
    }

    fn generated_code(&mut self, task: Task) -> Binary {
        Binary {
            jit_pid: Some(task.pid),
            ..Binary::default()
        }
    }

    /// Names a thread as `perf report` does when no record has named it.
    fn thread_name(&self, tid: u32) -> String {
        if tid == 0 {
            "swapper".to_owned()
        } else {
            format!(":{tid}")
        }
    }
}

/// Gives names to the addresses in the recorded machine's kernel.
#[derive(Default)]
pub struct Kernel {
    /// The addresses of the kernel's own code, without its modules.
    text: Range<u64>,
    /// The thread that reads the symbols, which takes a tenth of a second.
    symbols: Option<JoinHandle<Option<RelocatedSymbols>>>,
    /// The location of each sampled address. The locations get their names at the end.
    locations: FxHashMap<u64, LocationId>,
}

/// The symbols of the recorded kernel, perhaps from another boot.
struct RelocatedSymbols {
    symbols: KernelSymbols,
    /// The amount to add to a recorded address to get its address in `symbols`.
    shift: u64,
}

/// The facts that are needed to find the recorded kernel's symbols.
struct SymbolSearch {
    /// The kernel moves at each boot, so perf records the address of one symbol. This is the
    /// symbol's name.
    anchor: Vec<u8>,
    anchor_address: u64,
    is_running_kernel: bool,
    build_id: Option<Vec<u8>>,
}

impl SymbolSearch {
    /// Tries the running kernel, and then the copy of kallsyms in perf's build-id cache.
    fn run(&self) -> Option<RelocatedSymbols> {
        // perf records an address of 0 if it had no right to see the real one.
        if self.anchor_address == 0 {
            return None;
        }
        if self.is_running_kernel
            && let Some(symbols) = self.relocate(KernelSymbols::read())
        {
            return Some(symbols);
        }
        let path = perf_cache_path(self.build_id.as_ref()?, "kallsyms")?;
        self.relocate(KernelSymbols::parse(files::open_regular(&path).ok()?))
    }

    fn relocate(&self, symbols: KernelSymbols) -> Option<RelocatedSymbols> {
        let shift = symbols
            .address_of(&self.anchor)?
            .wrapping_sub(self.anchor_address);
        // Without a build-id, only an unmoved anchor shows that the kernel is the same.
        let is_same_kernel = shift == 0 || self.build_id.is_some();
        is_same_kernel.then_some(RelocatedSymbols { symbols, shift })
    }
}

impl Kernel {
    /// Takes a mapping of kernel code. The first one of the kernel itself starts the search for
    /// symbols.
    pub fn map(&mut self, record: &MappingRecord, machine: &Machine) {
        // The path is like `[kernel.kallsyms]_text`, and the offset holds the address of that
        // symbol.
        let Some(anchor) = record.path.strip_prefix(KERNEL.as_bytes()) else {
            return;
        };
        if self.symbols.is_some() {
            return;
        }
        let search = SymbolSearch {
            anchor: anchor.to_vec(),
            anchor_address: record.offset.0,
            is_running_kernel: machine.has_this_kernel(),
            build_id: machine.build_ids.get(KERNEL.as_bytes()).cloned(),
        };
        self.text = record.addresses.start.0..record.addresses.end.0;
        self.symbols = thread::Builder::new()
            .name("kallsyms".to_owned())
            .spawn(move || search.run())
            .ok();
    }

    /// Returns the location of a kernel address, which has no name until [`Self::name_locations`].
    pub fn location(&mut self, address: u64, recorder: &mut Recorder) -> LocationId {
        *self.locations.entry(address).or_insert_with(|| {
            let unnamed = recorder.placeholder_location(Module::KERNEL);
            let locations = &mut recorder.builder.profile.locations;
            locations.push(locations[unnamed].clone())
        })
    }

    /// Waits for the symbols, and gives each kernel location its function.
    pub fn name_locations(self, profile: &mut Profile) {
        if self.locations.is_empty() {
            return;
        }
        let Some(Ok(Some(RelocatedSymbols { symbols, shift }))) =
            self.symbols.map(JoinHandle::join)
        else {
            return;
        };
        let mut names = Names::of(profile);
        for (address, location) in self.locations {
            // Kernel modules move independently of the kernel, so after a reboot their addresses
            // cannot be named.
            if shift != 0 && !self.text.contains(&address) {
                continue;
            }
            if let Some(name) = symbols.at(address.wrapping_add(shift)) {
                let function = names.function_named(profile, name);
                profile.locations[location].frames[0].function = Some(function);
            }
        }
    }
}
