//! The alerts and the dashboard, before Prometheus's own tool.

use std::process::Command;

use serde_json::{Value, json};
use tailrace_tests::process::{Folder, run};
use tailrace_tests::{Result, project};

#[test]
fn the_alerts_fire_when_they_should_and_the_dashboards_queries_parse() -> Result<()> {
    run(Command::new("promtool").args(["test", "rules"]).arg(project("tests/interop/alerts.yml")))?;
    let dashboard: Value = serde_json::from_slice(&std::fs::read(project("monitoring/grafana.json"))?)?;
    let targets = dashboard["panels"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|panel| panel["targets"].as_array())
        .flatten();
    let rule = |(at, target): (usize, &Value)| json!({"record": format!("r{at}"), "expr": target["expr"].as_str().map(|text| text.replace("$__rate_interval", "1m"))});
    let (rules, folder) = (
        json!({"groups": [{"name": "g", "rules": Value::from_iter(targets.enumerate().map(rule))}]}),
        Folder::new()?,
    );
    std::fs::write(folder.path.join("rules"), rules.to_string())?;
    run(Command::new("promtool").args(["check", "rules"]).arg(folder.path.join("rules")))
}
