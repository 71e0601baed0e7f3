//! The user who called sudo, and giving up privilege thread by thread.

use anyhow::{Context, Result};
use rustix::{
    process::{Gid, Uid, getegid, geteuid},
    thread::{self, CapabilitySet, CapabilitySets},
};
use std::{env, ffi::CString, io, path::Path};

#[derive(Clone)]
pub struct User {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    account: Option<nix::unistd::User>,
}

impl User {
    /// Who called sudo, if that is how lineheat came to be root.
    pub fn behind_sudo() -> Result<Option<Self>> {
        let id = |name: &str| {
            let parse = |text: String| text.parse::<u32>().ok().filter(|&id| id != u32::MAX);
            let parsed = env::var(name).ok().map(parse);
            parsed.map(|id| id.with_context(|| format!("{name} is not an id; unset it, or pass --as-root"))).transpose()
        };
        if !geteuid().is_root() {
            return Ok(None);
        }
        let Some(uid) = id("SUDO_UID")?.filter(|&uid| uid != 0) else {
            return Ok(None);
        };
        let account = nix::unistd::User::from_uid(uid.into()).ok().flatten();
        let gid =
            id("SUDO_GID")?.or(account.as_ref().map(|account| account.gid.as_raw())).unwrap_or(getegid().as_raw());
        let name = account.as_ref().and_then(|account| CString::new(account.name.as_str()).ok());
        let groups = name.and_then(|name| nix::unistd::getgrouplist(&name, gid.into()).ok()).unwrap_or_default();
        Ok(Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups: groups.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect(),
            account,
        }))
    }

    /// Puts back the variables that sudo gave root's values.
    ///
    /// # Safety
    /// No other thread may exist.
    pub unsafe fn restore_environment(&self) {
        let Some(account) = &self.account else {
            return;
        };
        let root_home = nix::unistd::User::from_uid(0.into()).ok().flatten().map(|root| root.dir);
        let home_is_own = env::var_os("HOME").is_some_and(|home| Some(Path::new(&home)) != root_home.as_deref());
        let home = (!home_is_own).then_some(("HOME", account.dir.as_os_str()));
        for (name, value) in ["USER", "LOGNAME"].map(|name| (name, account.name.as_ref())).into_iter().chain(home) {
            // SAFETY: the caller rules out threads that might read the environment.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Makes this thread, and those it starts, `user`, and takes away capabilities
/// that were granted for capture alone. It is async-signal-safe.
pub fn give_up_privilege(user: Option<&User>) -> io::Result<()> {
    if let Some(User { uid, gid, groups, .. }) = user {
        thread::set_thread_groups(groups)?;
        thread::set_thread_res_gid(*gid, *gid, *gid)?;
        thread::set_thread_res_uid(*uid, *uid, *uid)?;
    }
    if !geteuid().is_root() {
        let none = CapabilitySet::empty();
        thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    }
    Ok(())
}
