//! The Landlock rules: what code may read, and where it may write.

use std::{
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    make_bitflags, path_beneath_rules,
};

/// Older kernels enforce the part that they know, and the seccomp filter covers the rest.
const NEWEST: ABI = ABI::V6;

/// Programs, libraries and their data. All of `/usr` would be too much: applications live in `/usr/src`, and their
/// settings in `/usr/local/etc`.
const SYSTEM: &str = "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/share \
    /usr/local/bin /usr/local/lib /usr/local/lib64 /usr/local/share/fonts /var/cache/fontconfig \
    /etc/ld.so.cache /etc/localtime /etc/timezone /etc/fonts /etc/mime.types /etc/matplotlibrc /etc/os-release \
    /etc/ssl/openssl.cnf /etc/pki/tls/openssl.cnf /etc/crypto-policies \
    /dev/zero /dev/random /dev/urandom /sys/devices/system/cpu";

/// Name resolution and trusted certificates.
const NETWORK: &str = "/etc/resolv.conf /etc/hosts /etc/host.conf /etc/nsswitch.conf /etc/gai.conf /etc/services \
    /etc/ssl/certs /etc/ssl/cert.pem /etc/pki/tls/certs /etc/pki/ca-trust";

pub fn is_supported() -> bool {
    strict().handle_access(AccessFs::from_all(ABI::V1)).and_then(Ruleset::create).is_ok()
}

/// Whether the kernel can keep signals inside the sandbox, as it can from Linux 6.12.
pub fn confines_signals() -> bool {
    strict().scope(Scope::Signal).is_ok()
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// The system's paths and `more`, resolved, without those that do not exist.
pub fn readable_paths(more: Vec<PathBuf>, network: bool) -> Vec<PathBuf> {
    let fixed = [SYSTEM, if network { NETWORK } else { "" }].into_iter().flat_map(str::split_whitespace);
    let mut paths: Vec<_> = fixed.map(PathBuf::from).chain(more).filter_map(|path| path.canonicalize().ok()).collect();
    paths.sort();
    paths.dedup_by(|path, earlier| path.starts_with(earlier));
    paths
}

/// `None` if the kernel would enforce nothing.
pub fn ruleset<'a>(
    readable: impl Iterator<Item = &'a Path>,
    writable: &[PathBuf],
) -> Result<Option<OwnedFd>, RulesetError> {
    let read = AccessFs::from_read(NEWEST);
    // Only plain files and folders can be made, so nothing in there can lead the server elsewhere.
    let write = make_bitflags!(AccessFs::{WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer});
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(readable, read))?
        .add_rules(path_beneath_rules(writable, read | write))?
        .add_rules(path_beneath_rules(["/dev/null"], read | write))?;
    Ok(ruleset.into())
}
