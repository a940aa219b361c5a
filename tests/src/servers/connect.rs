use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::jvm::{java, write_lines};
use super::{Kafka, class_path};
use crate::http::Http;
use crate::process::{Folder, Process, free_port, run};
use crate::{Result, ensure, project};

/// Builds the plug-in around the program under test, and returns a worker's `plugin.path`.
pub fn connect_plugin(folder: &Path) -> Result<PathBuf> {
    let plugins = folder.join("plugins");
    run(Command::new(project("packaging/connect-plugin.sh"))
        .arg(crate::pipeline::program()?)
        .arg(plugins.join("tailrace")))?;
    Ok(plugins)
}

/// A distributed Kafka Connect, with Tailrace's plug-in and Debezium. Its converters write JSON with no schemas.
pub struct Connect {
    settings: String,
    _folder: Folder,
}

/// Its disk is empty at its start.
pub struct Worker {
    pub process: Process,
    pub port: u16,
    pub folder: Folder,
}

impl Connect {
    pub fn new(kafka: &Kafka, is_exact: bool) -> Result<Self> {
        let (folder, group) = (Folder::new()?, format!("_connect{}", free_port()));
        let mut settings = format!(
            "bootstrap.servers={}
            group.id={group}
            plugin.path={}
            plugin.discovery=service_load
            exactly.once.source.support={}
            session.timeout.ms=6000
            heartbeat.interval.ms=1000
            scheduled.rebalance.max.delay.ms=0
            offset.storage.partitions=1
            status.storage.partitions=1\n",
            kafka.brokers(),
            connect_plugin(&folder.path)?.display(),
            if is_exact { "enabled" } else { "disabled" }
        );
        for kind in ["offset", "config", "status"] {
            settings +=
                &format!("{kind}.storage.topic={group}.{kind}\n{kind}.storage.replication.factor=1\n");
        }
        for side in ["key", "value"] {
            settings += &format!("{side}.converter=org.apache.kafka.connect.json.JsonConverter\n");
            settings += &format!("{side}.converter.schemas.enable=false\n");
        }
        Ok(Self { settings, _folder: folder })
    }

    pub fn add_worker(&self) -> Result<Worker> {
        let (folder, port) = (Folder::new()?, free_port());
        write_lines(
            &folder,
            "worker.properties",
            &format!("{}listeners=http://127.0.0.1:{port}", self.settings),
        )?;
        let classes = [class_path("debezium", "Discard")?, class_path("debezium", "Stall")?];
        let mut java = java(&folder, &classes.join(":"), "");
        java.env("TMPDIR", &folder.path)
            .args(["org.apache.kafka.connect.cli.ConnectDistributed", "worker.properties"]);
        let mut process = Process::spawn(&mut java, &folder.path.join("log"), None)?;
        process.wait_until("its API", |_| Ok(Http(port).status("/health") == Some(200)))?;
        Ok(Worker { process, port, folder })
    }
}

impl Worker {
    /// The status and the answer. A request that meets a rebalance is made again.
    pub fn call(&self, request: &str, body: &Value) -> Result<(u16, Value)> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        crate::wait_for("the end of a rebalance", || {
            let (status, text) =
                Http(self.port).call(request, &[("content-type", "application/json")], &body)?;
            Ok((status != 409).then(|| (status, serde_json::from_str(&text).unwrap_or_default())))
        })
    }

    /// A request that must succeed.
    pub fn ask(&self, request: &str, body: &Value) -> Result<Value> {
        let (status, answer) = self.call(request, body)?;
        ensure!(status < 300, "{request}: {status} {answer}");
        Ok(answer)
    }

    /// Waits until a connector's task has this state, and returns its status.
    pub fn await_task(&mut self, connector: &str, state: &str) -> Result<Value> {
        let (http, mut task) = (Http(self.port), json!(null));
        self.process.wait_until(state, |_| {
            task =
                http.json(&format!("/connectors/{connector}/status")).unwrap_or_default()["tasks"][0].clone();
            Ok(task["state"] == state)
        })?;
        Ok(task)
    }
}
