//! Loading a program against maps that exist already, and with an expected attach type. aya does neither.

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

pub fn load_program(
    object: ObjectName,
    name: &str,
    (attach_type, target_type): (u32, u32),
    maps: &[(&str, BorrowedFd)],
) -> io::Result<OwnedFd> {
    let mut parsed = aya_obj::Object::parse(object.bytes()).map_err(io::Error::other)?;
    // Only programs with callbacks need BTF, and for those the verifier says that it is missing.
    let btf = match aya::features().btf() {
        Some(features) => parsed
            .fixup_and_sanitize_btf(features)
            .map_err(io::Error::other)?
            .and_then(|btf| load_btf(&btf.to_bytes()).ok()),
        None => None,
    };
    let definitions = mem::take(&mut parsed.maps);
    let created = maps
        .iter()
        .filter_map(|&(name, map)| Some((name, map.as_raw_fd(), definitions.get(name)?)));
    let text_sections = parsed
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    parsed
        .relocate_maps(created, &text_sections)
        .map_err(io::Error::other)?;
    parsed
        .relocate_calls(&text_sections)
        .map_err(io::Error::other)?;

    let missing = || io::Error::other(format!("no BPF program is named {name}"));
    let program = parsed.programs.get(name).ok_or_else(missing)?;
    let function = parsed
        .functions
        .get(&program.function_key())
        .ok_or_else(missing)?;
    let (kind, is_sleepable) = match program.section {
        ProgramSection::PerfEvent => (bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT, false),
        ProgramSection::RawTracePoint => (bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, false),
        ProgramSection::BtfTracePoint => (bpf_prog_type::BPF_PROG_TYPE_TRACING, false),
        ProgramSection::UProbe { sleepable } | ProgramSection::URetProbe { sleepable } => {
            (bpf_prog_type::BPF_PROG_TYPE_KPROBE, sleepable)
        }
        _ => return Err(missing()),
    };
    let program = Program {
        name,
        kind,
        instructions: &function.instructions,
        license: &program.license,
        attach_type,
        target_type,
        is_sleepable,
        btf: btf.as_ref().map(|btf| (btf, function)),
    };
    program.load(&mut []).inspect_err(|_| program.log_refusal())
}

fn blank_attributes() -> bpf_attr {
    // SAFETY: the union holds only integers.
    unsafe { mem::zeroed() }
}

fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = blank_attributes();
    attributes.__bindgen_anon_7.btf = bytes.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = bytes.len() as u32;
    // SAFETY: the kernel reads `bytes`, and returns a descriptor.
    unsafe { create(bpf_cmd::BPF_BTF_LOAD as u32, &mut attributes) }
}

pub(super) struct Program<'a> {
    pub name: &'a str,
    pub kind: bpf_prog_type,
    pub instructions: &'a [bpf_insn],
    pub license: &'a CStr,
    pub attach_type: u32,
    /// The id in the kernel's BTF of what it attaches to, or 0.
    pub target_type: u32,
    pub is_sleepable: bool,
    pub btf: Option<(&'a OwnedFd, &'a Function)>,
}

impl Program<'_> {
    /// The verifier writes to `log`, unless that is empty.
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
        name.iter_mut()
            .zip(self.name.bytes())
            .for_each(|(to, byte)| *to = byte as _);
        let functions = self
            .btf
            .map(|(_, function)| function.func_info.func_info_bytes())
            .unwrap_or_default();
        if let Some((btf, function)) = self.btf {
            load.prog_btf_fd = btf.as_raw_fd() as u32;
            (load.func_info, load.func_info_cnt) =
                (functions.as_ptr() as u64, function.func_info.len() as u32);
            load.func_info_rec_size = function.func_info_rec_size as u32;
        }
        if !log.is_empty() {
            load.log_level = 1;
            load.log_buf = log.as_mut_ptr() as u64;
            load.log_size = log.len() as u32;
        }
        // SAFETY: each address is of a live buffer of the stated size, and the result is a descriptor.
        unsafe { create(bpf_cmd::BPF_PROG_LOAD as u32, &mut attributes) }
    }

    /// Shows the verifier's reasons, under `-vv`.
    fn log_refusal(&self) {
        if log::log_enabled!(log::Level::Debug) {
            let mut log = vec![0; VERIFIER_LOG_BYTES];
            let _ = self.load(&mut log);
            let text = CStr::from_bytes_until_nul(&log)
                .unwrap_or_default()
                .to_string_lossy();
            text.lines()
                .for_each(|line| log::debug!("verifier: {line}"));
        }
    }
}
