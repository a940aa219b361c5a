//! A Kerberos realm on loopback.

use std::path::PathBuf;
use std::process::Command;

use super::install::kerberos;
use crate::Result;
use crate::process::{Folder, Process, free_port, run};

/// The realm is `TEST`. It has `kafka/127.0.0.1` and `tailrace`, each with a keytab named after its first part.
pub struct Kdc {
    _process: Process,
    folder: Folder,
}

impl Kdc {
    pub fn start() -> Result<Self> {
        let (home, folder, port) = (kerberos()?, Folder::new()?, free_port());
        let path = folder.path.display();
        let settings = format!(
            "[libdefaults]\ndefault_realm = TEST\nrdns = false\ndns_canonicalize_hostname = false\ndns_lookup_kdc = false
             udp_preference_limit = 1\n[realms]\nTEST = {{\nkdc = 127.0.0.1:{port}\nkdc_listen = \"\"
             kdc_tcp_listen = 127.0.0.1:{port}\ndatabase_name = {path}/principals\nkey_stash_file = {path}/stash\n}}
             [logging]\nkdc = STDERR"
        );
        let file = folder.path.join("krb5.conf");
        std::fs::write(&file, settings)?;
        let program = |name: &str| {
            let mut command = Command::new(home.join("sbin").join(name));
            command.current_dir(&folder.path).env("KRB5_CONFIG", &file).env("KRB5_KDC_PROFILE", "/dev/null");
            command
        };
        run(program("kdb5_util").args(["create", "-s", "-P", "master"]))?;
        for (principal, keytab) in [("kafka/127.0.0.1", "kafka"), ("tailrace", "tailrace")] {
            run(program("kadmin.local").args(["addprinc", "-randkey", principal]))?;
            run(program("kadmin.local").args(["ktadd", "-k", keytab, principal]))?;
        }
        let mut process = Process::spawn(program("krb5kdc").arg("-n"), &folder.path.join("log"), None)?;
        process.wait_for_log("commencing operation")?;
        Ok(Self { _process: process, folder })
    }

    /// A keytab, or `krb5.conf`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path.join(name)
    }
}
