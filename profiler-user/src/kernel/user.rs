//! Giving up privilege, by becoming the user who called sudo or by dropping capabilities.

use super::{
    inheritance,
    privileged::{Helper, Scope},
    rights,
};
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use rustix::{
    process::{DumpableBehavior, Gid, Uid, getegid, geteuid, set_dumpable_behavior},
    thread::{self, CapabilitySet, CapabilitySets},
};
use std::{
    env,
    ffi::{CString, OsString},
    fs, io,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

/// Whether `PATH` was set back to that of the user who called sudo.
static IS_PATH_RESTORED: AtomicBool = AtomicBool::new(false);

struct User {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    /// The user's entry in the password database, if there is one.
    account: Option<nix::unistd::User>,
}

impl User {
    /// Returns the user who called sudo, or `None` if lineheat did not become root that way.
    fn behind_sudo() -> Result<Option<Self>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let Some(uid) = id_in_variable("SUDO_UID")?.filter(|&uid| uid != 0) else {
            return Ok(None);
        };
        let account = account_of(uid);
        let gid = match (id_in_variable("SUDO_GID")?, &account) {
            (Some(gid), _) => gid,
            (None, Some(account)) => account.gid.as_raw(),
            (None, None) => getegid().as_raw(),
        };
        let groups = account.as_ref().and_then(|account| groups_of(account, gid));
        Ok(Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: groups.unwrap_or_default(),
            account,
        }))
    }

    /// Restores the environment variables that sudo set to root's values.
    ///
    /// # Safety
    /// No other thread may exist.
    unsafe fn restore_environment(&self) {
        if let Some(path) = path_given_to_sudo() {
            // SAFETY: the caller rules out threads that might read the environment.
            unsafe { env::set_var("PATH", path) };
            IS_PATH_RESTORED.store(true, Ordering::Relaxed);
        }
        let Some(account) = &self.account else {
            return;
        };
        // SAFETY: the caller rules out threads that might read the environment.
        unsafe {
            env::set_var("USER", &account.name);
            env::set_var("LOGNAME", &account.name);
            if is_home_unset_or_roots() {
                env::set_var("HOME", &account.dir);
            }
        }
    }
}

/// Parses the user id or group id in an environment variable. Returns `None` if the variable is not
/// set.
fn id_in_variable(name: &str) -> Result<Option<u32>> {
    let Ok(text) = env::var(name) else {
        return Ok(None);
    };
    match text.parse() {
        // To `setresuid`, the largest id means "leave unchanged", which would keep lineheat root.
        Ok(u32::MAX) | Err(_) => bail!("{name} is not an id; unset it, or pass --as-root"),
        Ok(id) => Ok(Some(id)),
    }
}

fn account_of(uid: u32) -> Option<nix::unistd::User> {
    nix::unistd::User::from_uid(uid.into()).ok().flatten()
}

fn groups_of(account: &nix::unistd::User, primary_gid: u32) -> Option<Vec<Gid>> {
    let name = CString::new(account.name.as_str()).ok()?;
    let groups = nix::unistd::getgrouplist(&name, primary_gid.into()).ok()?;
    Some(
        groups
            .iter()
            .map(|group| Gid::from_raw(group.as_raw()))
            .collect(),
    )
}

fn is_home_unset_or_roots() -> bool {
    let Some(home) = env::var_os("HOME") else {
        return true;
    };
    account_of(0).is_some_and(|root| root.dir == Path::new(&home))
}

/// Returns the caller's `PATH`, which sudo replaces for lineheat but keeps in its own environment.
/// Returns `None` if the caller chose a `PATH` with `sudo PATH=... lineheat`.
fn path_given_to_sudo() -> Option<OsString> {
    let parent = std::os::unix::process::parent_id();
    let read_of_parent = |entry: &str| fs::read(format!("/proc/{parent}/{entry}")).ok();
    if read_of_parent("comm")? != b"sudo\n" {
        return None;
    }
    let command_line = read_of_parent("cmdline")?;
    let words: Vec<&[u8]> = command_line.split_str("\0").collect();
    let before_lineheat = &words[..words.len().saturating_sub(env::args_os().len())];
    if before_lineheat
        .iter()
        .any(|word| word.starts_with(b"PATH="))
    {
        return None;
    }
    let variables = inheritance::variables_in(&read_of_parent("environ")?);
    let (_, path) = variables.into_iter().find(|(name, _)| name == "PATH")?;
    Some(path)
}

/// Whether `PATH` may be sudo's, and not the caller's.
pub fn has_path_of_sudo() -> bool {
    env::var_os("SUDO_UID").is_some() && !IS_PATH_RESTORED.load(Ordering::Relaxed)
}

/// Makes lineheat the user who called sudo, unless it `stays_root`, and gives up any capabilities
/// that an ordinary user had. If there is a `scope`, a helper is forked first and keeps what is
/// given up.
///
/// # Safety
/// No other thread may exist.
pub unsafe fn give_up_privilege(stays_root: bool, scope: Option<&Scope>) -> Result<Option<Helper>> {
    let user = if stays_root {
        None
    } else {
        User::behind_sudo()?
    };
    let has_privilege_to_lose = if rights::started_as_root() {
        user.is_some()
    } else {
        rights::has_any_capability()
    };
    if let Some(user) = &user {
        // SAFETY: the caller rules out other threads.
        unsafe { user.restore_environment() };
    }
    let helper = match scope {
        // SAFETY: the caller rules out other threads.
        Some(scope) if has_privilege_to_lose => Some(unsafe { Helper::fork(scope) }?),
        _ => None,
    };
    switch_to(user.as_ref())
        .context("cannot become the user who called sudo; pass --as-root to stay root")?;
    if helper.is_some() {
        // The target and the network's process run as the same user. They could otherwise trace
        // this process, or take its descriptors, among which is the socket to the helper.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .context("cannot protect lineheat's descriptors")?;
    }
    Ok(helper)
}

/// Leaves the calling thread, and those that it starts, with no privilege and no way to gain any.
pub fn become_nobody() -> io::Result<()> {
    const NOBODY: u32 = 65534;
    let nobody = User {
        uid: Uid::from_raw(NOBODY),
        gid: Gid::from_raw(NOBODY),
        groups: Vec::new(),
        account: None,
    };
    // Only root can change its user. Any other user only drops capabilities.
    let user = geteuid().is_root().then_some(&nobody);
    switch_to(user)?;
    Ok(thread::set_no_new_privs(true)?)
}

/// Becomes `user` if one is given, and then drops all capabilities unless the result is root. Only
/// the calling thread changes, so there must be no other.
fn switch_to(user: Option<&User>) -> io::Result<()> {
    if let Some(user) = user {
        thread::set_thread_groups(&user.groups)?;
        thread::set_thread_res_gid(user.gid, user.gid, user.gid)?;
        thread::set_thread_res_uid(user.uid, user.uid, user.uid)?;
    }
    if !geteuid().is_root() {
        let none = CapabilitySet::empty();
        thread::set_capabilities(
            None,
            CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            },
        )?;
    }
    Ok(())
}
