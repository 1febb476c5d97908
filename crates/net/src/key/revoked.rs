//! The list of submit-only keys and worker keys that a scheduler refuses.

use std::collections::BTreeSet;
use std::path::Path;

use spadger_core::KeyId;
use spadger_wire::Tenant;

use super::file::read_text;

/// What a scheduler says of a key on the list, as it refuses it.
pub const REVOKED: &str = "has been revoked";
/// Room for over 200,000 keys.
const MAX_BYTES: u64 = 4 << 20;

/// Keys that have been revoked: single ones, and all those of some tenants.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RevokedKeys {
    keys: BTreeSet<KeyId>,
    tenants: BTreeSet<String>,
}

impl RevokedKeys {
    /// Reads a file in which each line is a key's id, or `tenant NAME`. `#` starts a comment.
    pub fn load(path: &Path) -> Result<Self, String> {
        let (text, _) = read_text(path, MAX_BYTES).map_err(|cause| cause.to_string())?;
        Self::parse(&text)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut revoked = Self::default();
        for (number, line) in (1..).zip(text.lines()) {
            let entry = line.split('#').next().unwrap_or_default();
            // The line is never shown, since it may be part of a private key.
            match entry.split_whitespace().collect::<Vec<_>>()[..] {
                [] => {}
                ["tenant", name] => {
                    Tenant::check_name(name).map_err(|cause| format!("line {number}: {cause}"))?;
                    revoked.tenants.insert(name.into());
                }
                [id] if id.len() == 16 && id.chars().all(|c| c.is_ascii_hexdigit()) => {
                    revoked
                        .keys
                        .insert(KeyId(u64::from_str_radix(id, 16).expect("it was checked")));
                }
                _ => {
                    return Err(format!(
                        "line {number} is neither `tenant NAME` nor a key's id, which `spadger keygen --show FILE` prints"
                    ));
                }
            }
        }
        Ok(revoked)
    }

    /// How many keys and tenants it names.
    pub(crate) fn len(&self) -> usize {
        self.keys.len() + self.tenants.len()
    }

    /// Whether it covers the key that `holder` has.
    pub(crate) fn covers(&self, holder: &Tenant) -> bool {
        holder
            .key
            .is_some_and(|key| self.keys.contains(&key) || self.tenants.contains(&*holder.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(name: &str, key: u64) -> Tenant {
        Tenant { name: name.into(), key: Some(KeyId(key)), ..Tenant::fleet() }
    }

    #[test]
    fn it_covers_the_keys_and_the_tenants_that_it_names() {
        let revoked =
            RevokedKeys::parse("# lost\n00000000000000AB # a laptop\n\ntenant\tbob").unwrap();
        let holders = [holder("ann", 0xab), holder("ann", 0xac), holder("bob", 1), Tenant::fleet()];
        assert_eq!(holders.map(|holder| revoked.covers(&holder)), [true, false, true, false]);
    }

    #[test]
    fn a_bad_line_is_named_and_not_shown() {
        for line in [
            "ab",
            "+00000000000000a",
            "bob",
            "tenant Bob",
            "tenant fleet",
            "-----BEGIN PRIVATE KEY-----",
        ] {
            let error = RevokedKeys::parse(&format!("tenant ann\n{line}")).unwrap_err();
            assert!(error.starts_with("line 2") && !error.contains(line), "{error}");
        }
    }
}
