use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::OnceLock;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use super::install::cached;
use super::{Certificates, maven_jars};
use crate::process::{Folder, Process, free_port, run};
use crate::{Context, Result};

/// Apicurio's schema registry, in memory.
pub struct Registry {
    pub port: u16,
    _process: Process,
    _folder: Folder,
}

impl Registry {
    /// Where it has Confluent's API.
    pub const PATH: &str = "/apis/ccompat/v6";

    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Registry> = OnceLock::new();
        SHARED.get_or_init(|| Self::start().unwrap())
    }

    fn start() -> Result<Self> {
        let archive = maven_jars("registry")?.with_file_name("apicurio-registry-app-2.3.1.Final-all.tar.gz");
        let home = cached("apicurio-2.3.1", |folder| {
            std::fs::create_dir_all(folder)?;
            run(Command::new("tar").arg("-xzf").arg(&archive).arg("-C").arg(folder))
        })?;
        let (folder, port, mut java) = (Folder::new()?, free_port(), Command::new("java"));
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-Dquarkus.http.host=127.0.0.1",
            &format!("-Dquarkus.http.port={port}"),
            "-jar",
        ]);
        java.arg(home.join("apicurio-registry-app-2.3.1.Final-runner.jar")).current_dir(&folder.path);
        let mut process = Process::spawn(&mut java, &folder.path.join("registry.log"), None)?;
        process.wait_for_log("Listening on")?;
        Ok(Self { port, _process: process, _folder: folder })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, Self::PATH)
    }

    /// Opens a port that adds TLS, and refuses any request that has neither a certificate from this authority nor an
    /// `Authorization` that begins so.
    pub fn guard(&self, certificates: &Certificates, authorization: &str) -> Result<u16> {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls())?;
        acceptor.set_private_key_file(&certificates.server, SslFiletype::PEM)?;
        acceptor.set_certificate_chain_file(&certificates.server)?;
        acceptor.set_ca_file(&certificates.ca)?;
        acceptor.set_verify(openssl::ssl::SslVerifyMode::PEER);
        let (acceptor, target, port) = (acceptor.build(), self.port, free_port());
        let (listener, wanted) =
            (TcpListener::bind(("127.0.0.1", port))?, format!("uthorization: {authorization}"));
        let serve = move |socket: TcpStream| -> Result<()> {
            let (mut client, mut head) = (BufReader::new(acceptor.accept(socket)?), String::new());
            while client.read_line(&mut head)? > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            client.read_exact(&mut body)?;
            if !head.contains(&wanted) && client.get_ref().ssl().peer_certificate().is_none() {
                return Ok(client
                    .get_mut()
                    .write_all(b"HTTP/1.1 401 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")?);
            }
            let (line, rest) = head.split_once("\r\n").context("no request")?;
            let rest: String = rest.split_inclusive('\n').filter(|line| !line.contains(&wanted)).collect();
            let mut server = TcpStream::connect(("127.0.0.1", target))?;
            server
                .write_all(&[format!("{line}\r\nconnection: close\r\n{rest}").as_bytes(), &body].concat())?;
            Ok(std::io::copy(&mut server, client.get_mut()).map(drop)?)
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(|socket| drop(serve(socket))));
        Ok(port)
    }
}
