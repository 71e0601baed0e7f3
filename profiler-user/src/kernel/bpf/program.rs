//! Loading one program of a BPF object. aya cannot do this for lineheat, because it can neither
//! bind a program to maps that exist already nor set its expected attach type.

use super::{ObjectName, syscall::create};
use aya_obj::{
    Function, ProgramSection,
    generated::{BPF_F_SLEEPABLE, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type},
};
use std::{
    ffi::CStr,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

const VERIFIER_LOG_BYTES: usize = 1 << 20;

/// Loads the named program of `object`, bound to `maps`. [`Program`] explains the two types.
pub fn load_program(
    object: ObjectName,
    name: &str,
    attach_type: u32,
    target_type: u32,
    maps: &[(&str, BorrowedFd)],
) -> io::Result<OwnedFd> {
    let mut parsed = aya_obj::Object::parse(object.bytes()).map_err(io::Error::other)?;
    let btf = load_object_btf(&mut parsed)?;
    relocate(&mut parsed, maps)?;

    let missing = || io::Error::other(format!("no BPF program is named {name}"));
    let program = parsed.programs.get(name).ok_or_else(missing)?;
    let function = parsed
        .functions
        .get(&program.function_key())
        .ok_or_else(missing)?;
    let kind = match program.section {
        ProgramSection::PerfEvent => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
        ProgramSection::RawTracePoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
        ProgramSection::BtfTracePoint => bpf_prog_type::BPF_PROG_TYPE_TRACING,
        ProgramSection::UProbe { .. } | ProgramSection::URetProbe { .. } => {
            bpf_prog_type::BPF_PROG_TYPE_KPROBE
        }
        _ => return Err(missing()),
    };
    let is_sleepable = matches!(
        program.section,
        ProgramSection::UProbe { sleepable: true } | ProgramSection::URetProbe { sleepable: true }
    );
    let program = Program {
        name,
        kind,
        instructions: &function.instructions,
        license: &program.license,
        attach_type,
        target_type,
        is_sleepable,
        btf: btf.as_ref().map(|descriptor| ProgramBtf {
            descriptor,
            function,
        }),
    };
    let loaded = program.load(&mut []);
    if loaded.is_err() {
        program.log_refusal();
    }
    loaded
}

/// Loads the object's own BTF. Returns `None` if the kernel refuses it. Only programs with
/// callbacks need BTF, and for them the verifier reports that it is missing.
fn load_object_btf(object: &mut aya_obj::Object) -> io::Result<Option<OwnedFd>> {
    let Some(features) = aya::features().btf() else {
        return Ok(None);
    };
    let btf = object
        .fixup_and_sanitize_btf(features)
        .map_err(io::Error::other)?;
    Ok(btf.and_then(|btf| load_btf(&btf.to_bytes()).ok()))
}

/// Points the object's instructions at `maps`, and links each program with the functions that it
/// calls.
fn relocate(object: &mut aya_obj::Object, maps: &[(&str, BorrowedFd)]) -> io::Result<()> {
    let definitions = mem::take(&mut object.maps);
    let created = maps
        .iter()
        .filter_map(|&(name, map)| Some((name, map.as_raw_fd(), definitions.get(name)?)));
    let text_sections = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    object
        .relocate_maps(created, &text_sections)
        .map_err(io::Error::other)?;
    object
        .relocate_calls(&text_sections)
        .map_err(io::Error::other)
}

fn blank_attributes() -> bpf_attr {
    // SAFETY: the union holds only integers, for which zeros are valid.
    unsafe { mem::zeroed() }
}

fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = blank_attributes();
    attributes.__bindgen_anon_7.btf = bytes.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = bytes.len() as u32;
    // SAFETY: the kernel reads only `bytes`, which outlive the call, and the command returns a
    // descriptor.
    unsafe { create(bpf_cmd::BPF_BTF_LOAD as u32, &mut attributes) }
}

/// The arguments of `BPF_PROG_LOAD`.
pub(super) struct Program<'a> {
    pub name: &'a str,
    pub kind: bpf_prog_type,
    pub instructions: &'a [bpf_insn],
    pub license: &'a CStr,
    /// The kernel's `expected_attach_type`.
    pub attach_type: u32,
    /// The id of a typed tracepoint in the kernel's BTF, or 0 for any other program.
    pub target_type: u32,
    pub is_sleepable: bool,
    pub btf: Option<ProgramBtf<'a>>,
}

/// An object's loaded BTF, and the program's function, which refers to types in that BTF.
#[derive(Clone, Copy)]
pub(super) struct ProgramBtf<'a> {
    descriptor: &'a OwnedFd,
    function: &'a Function,
}

impl Program<'_> {
    /// Loads the program. The verifier explains itself in `log`, unless `log` is empty.
    pub fn load(&self, log: &mut [u8]) -> io::Result<OwnedFd> {
        let mut attributes = blank_attributes();
        // SAFETY: every member of the union is valid as zeros.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        load.prog_type = self.kind as u32;
        load.expected_attach_type = self.attach_type;
        load.attach_btf_id = self.target_type;
        load.prog_flags = if self.is_sleepable {
            BPF_F_SLEEPABLE
        } else {
            0
        };
        load.insns = self.instructions.as_ptr() as u64;
        load.insn_cnt = self.instructions.len() as u32;
        load.license = self.license.as_ptr() as u64;
        let [name @ .., _terminator] = &mut load.prog_name;
        for (character, byte) in name.iter_mut().zip(self.name.bytes()) {
            *character = byte as _;
        }
        // The kernel reads this buffer during the call below, so it must outlive the `if`.
        let function_info;
        if let Some(ProgramBtf {
            descriptor,
            function,
        }) = self.btf
        {
            function_info = function.func_info.func_info_bytes();
            load.prog_btf_fd = descriptor.as_raw_fd() as u32;
            load.func_info = function_info.as_ptr() as u64;
            load.func_info_cnt = function.func_info.len() as u32;
            load.func_info_rec_size = function.func_info_rec_size as u32;
        }
        if !log.is_empty() {
            load.log_level = 1;
            load.log_buf = log.as_mut_ptr() as u64;
            load.log_size = log.len() as u32;
        }
        // SAFETY: each address is of a live buffer of the stated size, and the result is a
        // descriptor.
        unsafe { create(bpf_cmd::BPF_PROG_LOAD as u32, &mut attributes) }
    }

    /// Under `-vv`, loads the program again with a log, to show why the verifier refused it.
    fn log_refusal(&self) {
        if log::log_enabled!(log::Level::Debug) {
            let mut log = vec![0; VERIFIER_LOG_BYTES];
            let _ = self.load(&mut log);
            let text = CStr::from_bytes_until_nul(&log)
                .unwrap_or_default()
                .to_string_lossy();
            for line in text.lines() {
                log::debug!("verifier: {line}");
            }
        }
    }
}
