//! A real MIT KDC on loopback, with a realm, a configuration and a database of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use crate::support::{KEEPER, free_port, output_of, wait_until};

pub const REALM: &str = "DURATON.TEST";
pub const TICKET_LIFETIME: Duration = Duration::from_secs(4);

pub struct Kdc {
    dir: String,
    pub port: u16,
    pid: String,
    /// It clears everything away when the tests end.
    _keeper: Child,
}

impl Kdc {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn an_hour_ahead() -> Self {
        let library = output_of(Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"]));
        let library = format!("LD_PRELOAD={}", String::from_utf8(library).unwrap().trim());
        let kdc = Self::start_with(&[&library, "FAKETIME=+1h"]);
        // The library would leave these behind when the KDC is killed.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            _ = fs::remove_file(format!("/dev/shm/{name}_{}", kdc.pid));
        }
        kdc
    }

    fn start_with(variables: &[&str]) -> Self {
        let dir = tempfile::Builder::new().prefix("duraton-kafka-kdc-").tempdir().unwrap().keep();
        let (dir, port) = (dir.to_str().unwrap().to_owned(), free_port());
        let own = format!(
            "[kdcdefaults]\nkdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n\
             [realms]\n{REALM} = {{\ndatabase_name = {dir}/principal\nkey_stash_file = {dir}/stash\n}}\n\
             [logging]\nkdc = FILE:{dir}/kdc.log\nadmin_server = FILE:{dir}/admin.log\n"
        );
        fs::write(format!("{dir}/kdc.conf"), own).unwrap();
        fs::write(format!("{dir}/krb5.conf"), client_config(port)).unwrap();
        output_of(tool(&dir, "kdb5_util").args(["create", "-s", "-P", "master"]));
        let mut keeper = tool(&dir, "bash");
        keeper.args([KEEPER, &dir, "env"]).args(variables).args(["krb5kdc", "-n"]).process_group(0);
        keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut keeper = keeper.spawn().unwrap();
        writeln!(keeper.stdin.as_mut().unwrap(), "start").unwrap();
        let pid = BufReader::new(keeper.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        wait_until("the KDC", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { dir, port, pid, _keeper: keeper }
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.dir)
    }

    pub fn tool(&self, program: &str) -> Command {
        tool(&self.dir, program)
    }

    pub fn admin(&self, arguments: &[&str]) {
        // Its database takes one writer at a time.
        let lock = fs::File::create(self.path("admin.lock")).unwrap();
        lock.lock().unwrap();
        output_of(self.tool("kadmin.local").args(["-p", "admin"]).args(arguments));
    }

    /// Makes the principal, with `options` for `addprinc`, and adds its keys to the keytab.
    pub fn add(&self, principal: &str, options: &[&str], keytab: &str) {
        self.admin(&[&["addprinc", "-randkey"], options, &[principal]].concat());
        self.new_keys(principal, keytab);
    }

    /// Its earlier keys stop working.
    pub fn new_keys(&self, principal: &str, keytab: &str) {
        self.admin(&["ktadd", "-k", keytab, principal]);
    }
}

/// A `krb5.conf` that leads to this port, and to no DNS server.
pub fn client_config(port: u16) -> String {
    format!(
        "[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\ndns_lookup_realm = false\n\
         dns_uri_lookup = false\ndns_canonicalize_hostname = false\nrdns = false\nkdc_timesync = 0\n\
         [realms]\n{REALM} = {{\nkdc = 127.0.0.1:{port}\n}}\n"
    )
}

fn tool(dir: &str, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap()));
    command.env("KRB5_CONFIG", format!("{dir}/krb5.conf"));
    command.env("KRB5_KDC_PROFILE", format!("{dir}/kdc.conf"));
    command
}
