//! The machine that perf ran on, as far as its file tells and its files can be found.

use super::file::feature;
use crate::{
    elf::{Member, RuntimeAddr},
    files,
    kernel::{self, perf::records::Fields, symbols::KernelSymbols},
    locate::kept_by_perf,
    process::{Code, CodeId, Host, MappingRecord, Task, live},
    recording::Binary,
    sources::import::{Source, Unidentified},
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

const KERNEL: &str = "[kernel.kallsyms]";
/// In a build-id's record, says that its length is given.
const HAS_LENGTH: u16 = 1 << 15;
const BUILD_ID_BYTES: usize = 20;

#[derive(Default)]
pub struct Machine {
    pub build_ids: FxHashMap<BString, Vec<u8>>,
    release: Option<String>,
    /// As `uname -m` gives it.
    pub kind: Option<String>,
    pub command: Option<String>,
}

/// It has its length in front.
pub fn string(fields: &mut Fields) -> Option<String> {
    let length = fields.u32()?;
    Some(
        Fields(fields.bytes(length as usize)?)
            .text()
            .to_str_lossy()
            .into_owned(),
    )
}

impl Machine {
    pub fn add_feature(&mut self, feature: u64, mut fields: Fields) {
        match feature {
            feature::BUILD_IDS => while self.add_build_id(&mut fields).is_some() {},
            feature::RELEASE => self.release = string(&mut fields),
            feature::ARCHITECTURE => self.kind = string(&mut fields),
            feature::COMMAND_LINE => {
                let words = fields
                    .u32()
                    .into_iter()
                    .flat_map(|_| Vec::from_iter(std::iter::from_fn(|| string(&mut fields))));
                self.command = Some(shell_words::join(
                    ["perf".to_owned()].into_iter().chain(words.skip(1)),
                ));
            }
            _ => {}
        }
    }

    /// `fields` start with a whole record.
    pub fn add_build_id(&mut self, fields: &mut Fields) -> Option<()> {
        let _ = fields.u32()?;
        let sizes = fields.u32()?;
        let mut body = Fields(fields.bytes(((sizes >> 16) as usize).checked_sub(8)?)?);
        let id = body.u32().and(body.bytes(BUILD_ID_BYTES + 4))?;
        let length = if sizes as u16 & HAS_LENGTH != 0 {
            id[BUILD_ID_BYTES].into()
        } else {
            BUILD_ID_BYTES
        };
        self.build_ids
            .insert(body.text().into(), id.get(..length)?.to_vec());
        Some(())
    }

    /// `None` for one whose stacks cannot be unwound.
    pub fn architecture(&self) -> Option<&'static Architecture> {
        Architecture::of(
            match self.kind.as_deref().unwrap_or(std::env::consts::ARCH) {
                "x86_64" => object::Architecture::X86_64,
                "aarch64" | "arm64" => object::Architecture::Aarch64,
                _ => object::Architecture::Unknown,
            },
        )
    }

    /// Whether it may have run the kernel that runs here.
    pub fn has_this_kernel(&self) -> bool {
        match self.build_ids.get(KERNEL.as_bytes()) {
            Some(id) => fs::read("/sys/kernel/notes").is_ok_and(|notes| notes.contains_str(id)),
            None => self.release == Some(kernel::release()),
        }
    }
}

/// Its binaries.
pub struct Files {
    pub source: Source,
    /// Whether code is needed at once, to unwind with.
    pub asks_servers: bool,
    pub has_this_kernel: bool,
    /// What to say of a binary, should it be hit.
    pub doubts: Rc<RefCell<FxHashMap<CodeId, String>>>,
}

impl Host for Files {
    fn open(&mut self, code: &Code, _: Task, addresses: &Range<RuntimeAddr>) -> Option<Binary> {
        let own_vdso = || {
            (self.has_this_kernel && addresses.start.0 > u32::MAX.into())
                .then(live::own_vdso)?
                .map(Arc::new)
        };
        let elf = match code.build_id() {
            Some(_) => self.source.finder.executable(
                &code.describe().0,
                &Binary::default(),
                self.asks_servers && code.path.starts_with(b"/"),
            ),
            None => {
                let found = self.source.by_path(&code.path);
                let elf = if let Unidentified::Found(elf) = &found {
                    Some(Arc::clone(elf))
                } else {
                    None
                };
                let is_same_inode = !self.source.finder.has_sysroot()
                    && elf.as_ref().is_some_and(|elf| code.is_file(elf));
                self.doubts.borrow_mut().extend(
                    found
                        .warning(&code.path)
                        .filter(|_| !is_same_inode)
                        .map(|doubt| (code.id, doubt)),
                );
                elf
            }
        };
        Some(Binary {
            elf: elf.or_else(|| (code.path == "[vdso]").then(own_vdso)?),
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

    fn thread_name(&self, tid: u32) -> String {
        if tid == 0 {
            "swapper".to_owned()
        } else {
            format!(":{tid}")
        }
    }
}

/// Names its kernel's addresses.
#[derive(Default)]
pub struct Kernel {
    /// Where its own code lay.
    text: Range<u64>,
    /// Reading them takes a tenth of a second. With them comes what to add to an address of the recording.
    symbols: Option<JoinHandle<Option<(KernelSymbols, u64)>>>,
    /// By address. They are named at the end.
    locations: FxHashMap<u64, LocationId>,
}

impl Kernel {
    /// The kernel moves at each boot, so its record gives the address of one symbol.
    pub fn map(&mut self, record: &MappingRecord, machine: &Machine) {
        let Some(anchor) = record
            .path
            .strip_prefix(KERNEL.as_bytes())
            .filter(|_| self.symbols.is_none())
        else {
            return;
        };
        let anchor = anchor.to_vec();
        let address = record.offset.0;
        let is_here = machine.has_this_kernel();
        let id = machine.build_ids.get(KERNEL.as_bytes()).cloned();
        let read = move || {
            let live = std::iter::once_with(|| is_here.then(KernelSymbols::read));
            let kept = std::iter::once_with(|| {
                Some(KernelSymbols::parse(
                    files::open_regular(&kept_by_perf(id.as_ref()?, "kallsyms")?).ok()?,
                ))
            });
            let mut shifted = live.chain(kept).flatten().filter_map(|symbols| {
                Some((symbols.address_of(&anchor)?.wrapping_sub(address), symbols))
            });
            // Without a build-id, only the same place shows that it is the same kernel.
            shifted
                .find(|&(shift, _)| address != 0 && (shift == 0 || id.is_some()))
                .map(|(shift, symbols)| (symbols, shift))
        };
        self.text = record.addresses.start.0..record.addresses.end.0;
        self.symbols = thread::Builder::new()
            .name("kallsyms".to_owned())
            .spawn(read)
            .ok();
    }

    pub fn location(&mut self, address: u64, recorder: &mut Recorder) -> LocationId {
        *self.locations.entry(address).or_insert_with(|| {
            let unnamed = recorder.placeholder_location(Module::KERNEL);
            let locations = &mut recorder.builder.profile.locations;
            locations.push(locations[unnamed].clone())
        })
    }

    pub fn name_locations(self, profile: &mut Profile) {
        let Some((symbols, shift)) = self
            .symbols
            .filter(|_| !self.locations.is_empty())
            .and_then(|thread| thread.join().ok()?)
        else {
            return;
        };
        let mut names = Names::of(profile);
        // Its modules do not move with it.
        for (address, location) in self
            .locations
            .into_iter()
            .filter(|(address, _)| shift == 0 || self.text.contains(address))
        {
            let function = symbols
                .at(address.wrapping_add(shift))
                .map(|name| names.function_named(profile, name));
            profile.locations[location].frames[0].function = function;
        }
    }
}
