//! The user who called sudo, and giving up privilege.

use super::{
    inheritance,
    privileged::{Helper, Scope},
    rights,
};
use anyhow::{Context, Result};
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

static IS_PATH_RESTORED: AtomicBool = AtomicBool::new(false);

struct User {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    account: Option<nix::unistd::User>,
}

impl User {
    /// Who called sudo, if that is how lineheat came to be root.
    fn behind_sudo() -> Result<Option<Self>> {
        let id = |name: &str| {
            let parse = |text: String| text.parse::<u32>().ok().filter(|&id| id != u32::MAX);
            let parsed = env::var(name).ok().map(parse);
            parsed
                .map(|id| {
                    id.with_context(|| format!("{name} is not an id; unset it, or pass --as-root"))
                })
                .transpose()
        };
        if !geteuid().is_root() {
            return Ok(None);
        }
        let Some(uid) = id("SUDO_UID")?.filter(|&uid| uid != 0) else {
            return Ok(None);
        };
        let account = nix::unistd::User::from_uid(uid.into()).ok().flatten();
        let gid = id("SUDO_GID")?
            .or(account.as_ref().map(|account| account.gid.as_raw()))
            .unwrap_or(getegid().as_raw());
        let name = account
            .as_ref()
            .and_then(|account| CString::new(account.name.as_str()).ok());
        let groups = name
            .and_then(|name| nix::unistd::getgrouplist(&name, gid.into()).ok())
            .unwrap_or_default();
        Ok(Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: groups
                .into_iter()
                .map(|group| Gid::from_raw(group.as_raw()))
                .collect(),
            account,
        }))
    }

    /// Puts back the variables that sudo gave root's values.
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
        let root_home = nix::unistd::User::from_uid(0.into())
            .ok()
            .flatten()
            .map(|root| root.dir);
        let home_is_own =
            env::var_os("HOME").is_some_and(|home| Some(Path::new(&home)) != root_home.as_deref());
        let home = (!home_is_own).then_some(("HOME", account.dir.as_os_str()));
        for (name, value) in ["USER", "LOGNAME"]
            .map(|name| (name, account.name.as_ref()))
            .into_iter()
            .chain(home)
        {
            // SAFETY: the caller rules out threads that might read the environment.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// sudo replaces `PATH` for what it runs, but still has the caller's. One set on its command line stands.
fn path_given_to_sudo() -> Option<OsString> {
    let of_parent = |entry: &str| {
        fs::read(format!(
            "/proc/{}/{entry}",
            std::os::unix::process::parent_id()
        ))
        .ok()
    };
    let words =
        of_parent("cmdline").filter(|_| of_parent("comm").is_some_and(|name| name == b"sudo\n"))?;
    let before_lineheat = words
        .split_str("\0")
        .count()
        .saturating_sub(env::args_os().len());
    if words
        .split_str("\0")
        .take(before_lineheat)
        .any(|word| word.starts_with(b"PATH="))
    {
        return None;
    }
    let variables = inheritance::variables_in(&of_parent("environ")?);
    variables
        .into_iter()
        .find_map(|(name, value)| (name == "PATH").then_some(value))
}

/// Whether `PATH` may be sudo's, and not the caller's.
pub fn has_path_of_sudo() -> bool {
    env::var_os("SUDO_UID").is_some() && !IS_PATH_RESTORED.load(Ordering::Relaxed)
}

/// Makes lineheat the user who called sudo, unless it `stays_root`, and gives up any capabilities that an
/// ordinary user had. If there is a `scope`, a helper is forked first and keeps what is given up.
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
    // SAFETY: the caller rules out other threads, which is all that either call asks.
    let helper = unsafe {
        user.iter().for_each(|user| user.restore_environment());
        scope
            .filter(|_| has_privilege_to_lose)
            .map(|scope| Helper::fork(scope))
            .transpose()?
    };
    switch_to(user.as_ref())
        .context("cannot become the user who called sudo; pass --as-root to stay root")?;
    if helper.is_some() {
        // The target and the network's process run as the same user. They could otherwise trace this process, or take
        // its descriptors, among which is the socket to the helper.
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
    switch_to(Some(&nobody).filter(|_| geteuid().is_root()))?;
    Ok(thread::set_no_new_privs(true)?)
}

/// These calls change one thread, which is all that there is.
fn switch_to(user: Option<&User>) -> io::Result<()> {
    if let Some(User {
        uid, gid, groups, ..
    }) = user
    {
        thread::set_thread_groups(groups)?;
        thread::set_thread_res_gid(*gid, *gid, *gid)?;
        thread::set_thread_res_uid(*uid, *uid, *uid)?;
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
