use std::process::Command;
use std::sync::OnceLock;

use super::{Record, class_path, java_11, maven_jars};
use crate::http::Http;
use crate::pipeline::parse_line;
use crate::process::{Folder, Process, free_port, output};
use crate::{Result, ensure};

/// Pravega's standalone server and its Schema Registry, both in memory.
pub struct Pravega {
    pub port: u16,
    pub registry_port: u16,
    processes: [Process; 2],
    folder: Folder,
}

fn java(folder: &Folder, class_path: &str) -> Result<Command> {
    let mut java = java_11()?;
    java.current_dir(&folder.path).args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Djava.net.preferIPv4Stack=true",
    ]);
    java.args(["-Dlogback.configurationFile=quiet.xml", "-cp", class_path]);
    Ok(java)
}

/// The local addresses of a process's listening sockets, in the kernel's hex.
fn listeners(process: &Process) -> Result<Vec<String>> {
    let files = std::fs::read_dir(format!("/proc/{}/fd", process.id()))?.flatten();
    let sockets: Vec<_> = files.flat_map(|file| std::fs::read_link(file.path())).collect();
    let tables = ["tcp", "tcp6"]
        .map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default())
        .concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let own = rows.filter(|row| row[3] == "0A" && sockets.contains(&format!("socket:[{}]", row[9]).into()));
    Ok(own.map(|row| row[1].to_owned()).collect())
}

impl Pravega {
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Pravega> = OnceLock::new();
        SHARED.get_or_init(|| Self::start().unwrap())
    }

    fn start() -> Result<Self> {
        let (folder, [port, registry_port, store, zookeeper]) =
            (Folder::new()?, [(); 4].map(|()| free_port()));
        let log = r#"<configuration><appender name="e" class="ch.qos.logback.core.ConsoleAppender"><target>System.err</target>
            <encoder><pattern>%level %logger %msg%n</pattern></encoder></appender>
            <logger name="io.pravega.controller.server.ControllerServiceMain" level="INFO"/><root level="ERROR"><appender-ref ref="e"/></root></configuration>"#;
        std::fs::write(folder.path.join("quiet.xml"), log)?;
        let settings = format!(
            "singlenode.controller.rpc.port={port}
            singlenode.segmentStore.port={store}
            singlenode.zk.port={zookeeper}
            singlenode.controller.rest.enable=false
            singlenode.admin.gateway.enable=false
            pravegaservice.service.listener.host.nameOrIp=127.0.0.1
            pravegaservice.service.published.host.nameOrIp=127.0.0.1"
        );
        std::fs::write(folder.path.join("pravega.properties"), settings)?;
        let mut server = java(&folder, &class_path("pravega", "PravegaServer")?)?;
        server.args(["-Dsinglenode.configurationFile=pravega.properties", "PravegaServer"]);
        let mut registry = java(&folder, &maven_jars("pravega-registry")?.to_string_lossy())?;
        for setting in [
            "store.type.name=InMemory",
            "service.rest.published.host.nameOrIp=127.0.0.1",
            &format!("service.rest.listener.port={registry_port}"),
        ] {
            registry.arg(format!("-DschemaRegistry.{setting}"));
        }
        registry.arg("io.pravega.schemaregistry.service.Main");
        let mut server = Process::spawn(&mut server, &folder.path.join("pravega.log"), None)?;
        let mut registry = Process::spawn(&mut registry, &folder.path.join("registry.log"), None)?;
        server.wait_for_log("Controller Services started successfully")?;
        registry.wait_until("its API", |_| Ok(Http(registry_port).status("/v1/groups") == Some(200)))?;
        let pravega = Self { port, registry_port, processes: [server, registry], folder };
        for address in pravega.processes.iter().map(listeners).collect::<Result<Vec<_>>>()?.concat() {
            ensure!(address.starts_with("0100007F:"), "{address} is not on loopback");
        }
        Ok(pravega)
    }

    /// Runs `PravegaReader` with these arguments after the controller.
    pub fn client(&self, arguments: &[&str]) -> Result<String> {
        let mut reader = java(&self.folder, &class_path("pravega-registry", "PravegaReader")?)?;
        output(reader.args(["PravegaReader", &format!("tcp://127.0.0.1:{}", self.port)]).args(arguments))
    }

    /// Every event of these scopes, as Pravega's own client decodes it. A record's topic is `SCOPE/STREAM`.
    pub fn read(&self, scopes: &[&str]) -> Result<Vec<Record>> {
        let registry = format!("http://127.0.0.1:{}", self.registry_port);
        self.client(&[&[&*registry], scopes].concat())?
            .lines()
            .filter(|line| line.starts_with('{'))
            .map(parse_line)
            .collect()
    }
}
