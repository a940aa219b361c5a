//! What can be checked of the image and the manifests with no Docker and no cluster.

use std::process::Command;

use tailrace_tests::pipeline::{Pipeline, stop};
use tailrace_tests::process::{Process, free_port, output, run};
use tailrace_tests::servers::{Kafka, Mysql, python};
use tailrace_tests::{Context, Result, project};

/// The list on the first line that has `mark`, with this config and this port on loopback.
fn arguments(text: &str, mark: &str, port: u16) -> Result<Vec<String>> {
    let line = text
        .lines()
        .find(|line| line.contains(mark))
        .and_then(|line| line.split_once('['))
        .context(mark.to_owned())?
        .1;
    let line =
        line.replace("/etc/tailrace/", "").replace("0.0.0.0", "127.0.0.1").replace("8080", &port.to_string());
    Ok(line.split(',').map(|word| word.trim_matches([' ', '"', ']']).to_owned()).collect())
}

#[test]
fn their_commands_and_configs_run_and_turn_healthy() -> Result<()> {
    let read = |path| std::fs::read_to_string(project(path));
    let (image, manifests) = (read("docker/Dockerfile")?, read("packaging/kubernetes.yaml")?);
    run(Command::new(python()?.with_file_name("kubernetes-validate"))
        .arg("--strict")
        .arg(project("packaging/kubernetes.yaml")))?;
    let in_map = manifests
        .split_once("tailrace.toml: |")
        .and_then(|(_, rest)| rest.split_once("---"))
        .context("no config")?
        .0;
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    mysql.load_demo_schema()?;
    for (config, text, mark) in
        [(&*read("docker/tailrace.toml")?, &image, r#"CMD ["run""#), (in_map, &manifests, "args:")]
    {
        let (tools, port) = (Pipeline::new(&mysql)?, free_port());
        let mut config =
            config.replace("/var/lib/tailrace", "state").replace(r#""shop""#, &format!("'{}'", tools.name));
        for (host, port) in [
            ("mysql:3306", mysql.port),
            ("mysql-eu-1:3306", mysql.port),
            ("mysql-us-1:3306", mysql.port),
            ("kafka:19092", kafka.port),
            ("kafka:9092", kafka.port),
        ] {
            config = config.replace(host, &format!("127.0.0.1:{port}"));
        }
        assert!(
            config
                .lines()
                .filter(|line| line.contains("url") || line.contains("brokers"))
                .all(|line| line.contains("127.0.0.1"))
        );
        std::fs::write(tools.folder.path.join("tailrace.toml"), config)?;
        let mut health = tools.command(&[])?;
        health.args(&arguments(&image, "HEALTHCHECK", port)?[1..]);
        assert_eq!(health.status()?.code(), Some(1));
        let mut process = Process::spawn(
            tools.command(&[])?.args(arguments(text, mark, port)?),
            &tools.folder.path.join("log"),
            None,
        )?;
        process.wait_for_log("the snapshot is complete")?;
        assert_eq!(output(&mut health)?, "ok\n");
        stop(process)?;
    }
    Ok(())
}
