//! The user who called sudo, and giving up privilege.

use super::{privileged::Helper, rights};
use anyhow::{Context, Result};
use rustix::{
    process::{Gid, Uid, getegid, geteuid},
    thread::{self, CapabilitySet, CapabilitySets},
};
use std::{env, ffi::CString, io, path::Path};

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
    unsafe fn restore_environment(&self) {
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

/// Makes lineheat the user who called sudo, unless it `stays_root`, and gives up any capabilities that an
/// ordinary user had. If `needs_kernel`, a helper is forked first and keeps what is given up.
///
/// # Safety
/// No other thread may exist.
pub unsafe fn give_up_privilege(stays_root: bool, needs_kernel: bool) -> Result<Option<Helper>> {
    let user = if stays_root { None } else { User::behind_sudo()? };
    let has_privilege_to_lose = if rights::started_as_root() { user.is_some() } else { rights::has_any_capability() };
    // SAFETY: the caller rules out other threads, which is all that either call asks.
    let helper = unsafe {
        user.iter().for_each(|user| user.restore_environment());
        (has_privilege_to_lose && needs_kernel).then(|| Helper::fork()).transpose()?
    };
    switch_to(user.as_ref()).context("cannot become the user who called sudo; pass --as-root to stay root")?;
    Ok(helper)
}

/// These calls change one thread, which is all that there is.
fn switch_to(user: Option<&User>) -> io::Result<()> {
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
