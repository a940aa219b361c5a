//! The status page in headless Chromium, and the metrics and alerts before Prometheus's own tool.

use std::fs::File;
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};
use tailrace_runtime::Phase;
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::process::{Folder, Process, free_port, run};
use tailrace_tests::servers::Mysql;
use tailrace_tests::sql::numbers;
use tailrace_tests::{Context, Result, ensure, project, wait_until};

const TOKEN: &str = "a-token-of-some-length";

struct Browser {
    http: Http,
    session: String,
    _driver: Process,
    _folder: Folder,
}

impl Browser {
    fn start() -> Result<Self> {
        let (folder, http) = (Folder::new()?, Http(free_port()));
        let mut command = Command::new("chromedriver");
        let mut driver =
            Process::spawn(command.arg(format!("--port={}", http.0)), &folder.path.join("log"), None)?;
        driver.wait_until("the driver", |_| Ok(http.status("/status") == Some(200)))?;
        let profile = format!("--user-data-dir={}", folder.path.join("profile").display());
        // No name resolves, so the page has only the server under test.
        let flags = [
            "--headless",
            "--no-sandbox",
            "--window-size=1360,1240",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            &profile,
        ];
        let wishes =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let mut browser = Self { http, session: String::new(), _driver: driver, _folder: folder };
        let opened = browser.call("POST", "", &json!({"capabilities": {"alwaysMatch": wishes}}))?;
        browser.session = format!("/{}", opened["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let (status, answer) =
            self.http.call(&format!("{method} /session{}{path}", self.session), &[], &body.to_string())?;
        ensure!(status == 200, "{answer}");
        Ok(serde_json::from_str::<Value>(&answer)?["value"].take())
    }

    fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("POST", "/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Clicks an element, or with a text types into it. The page may replace it at any time.
    fn act(&self, selector: &str, text: Option<&str>) -> Result<()> {
        let attempt = || {
            let found =
                self.call("POST", "/element", &json!({"using": "css selector", "value": selector}))?;
            let id =
                found.as_object().and_then(|found| found.values().next()?.as_str()).context("no element")?;
            self.call(
                "POST",
                &format!("/element/{id}/{}", text.map_or("click", |_| "value")),
                &json!({"text": text}),
            )
        };
        wait_until(selector, || Ok(attempt().is_ok()))
    }

    fn shows(&self, parts: &[&str]) -> Result<()> {
        let text = || {
            Ok::<_, anyhow::Error>(
                self.evaluate("document.body.innerText")?.as_str().unwrap_or_default().to_owned(),
            )
        };
        wait_until("the page", || Ok(mentions(&text()?, parts).is_ok()))
            .or_else(|_| mentions(&text()?, parts))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.call("DELETE", "", &Value::Null));
    }
}

/// `SCREENSHOT=docs/status-page.png` also takes the picture in the docs.
#[test]
fn the_page_shows_a_pipeline_and_keeps_names_as_text() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(&format!(
        "CREATE DATABASE shop; CREATE DATABASE odd; USE shop; CREATE TABLE odd.`<script>` (`<img src=x onerror=alert(1)>` INT);
         CREATE TABLE orders (id BIGINT PRIMARY KEY AUTO_INCREMENT, customer INT NOT NULL, total DECIMAL(10,2), placed DATETIME(3));
         CREATE TABLE customers (id INT PRIMARY KEY, born DATE); CREATE TABLE carts (id INT PRIMARY KEY) SELECT 1 id; CREATE TABLE visits (id INT PRIMARY KEY);
         INSERT INTO visits SELECT i FROM {}; INSERT INTO customers SELECT id, NULL FROM visits LIMIT 1200",
        numbers(5)
    ))?;
    let mut shop = Pipeline::new(&mysql)?
        .with("name = 'shop'; source.databases = ['shop']; snapshot.rows_per_second = 1000; format.values =")
        .with("rules = [{ tables = ['shop.carts'], unlogged = 'ignore' }]");
    let odd = Pipeline::new(&mysql)?.with("name = 'billing'; source.databases = ['odd']");
    odd.command(&[])?;
    shop.environment.push(("TAILRACE_TOKEN", TOKEN.to_owned()));
    let (http, browser) = (Http(free_port()), Browser::start()?);
    let mut process = shop
        .spawn(&[&odd.folder.path.join("t.toml").to_string_lossy(), "--listen", &http.0.to_string()], None)?;
    process.wait_until("readiness", |_| Ok(http.status("/readyz") == Some(200)))?;
    mysql.execute("ALTER TABLE shop.orders MODIFY total DECIMAL(12,2); ALTER TABLE shop.orders ADD coupon VARCHAR(20); TRUNCATE shop.carts")?;
    let origin = format!("http://127.0.0.1:{}", http.0);
    browser.call("POST", "/url", &json!({"url": format!("{origin}/#pipeline=shop&table=shop.orders")}))?;
    browser.shows(&[
        "shop.visits · ",
        "of about",
        "added coupon varchar(20)",
        "decimal(12,2)",
        "consumers keep the old rows",
    ])?;
    wait_until("both charts", || {
        Ok(browser.evaluate("document.querySelectorAll('.curve').length >= 2")? == true)
    })?;
    if let Some(path) = std::env::var_os("SCREENSHOT") {
        let (mut session, mut rng) = (mysql.session()?, fastrand::Rng::with_seed(1));
        wait_until("a minute of samples", || {
            session.execute(&format!(
                "INSERT INTO shop.orders (customer) SELECT id FROM shop.visits LIMIT {}",
                rng.u32(..30).pow(2)
            ))?;
            Ok(http.json("/api/v1/pipelines/shop")?["samples"][31].is_object())
        })?;
        let picture = browser.call("GET", "/screenshot", &Value::Null)?;
        std::fs::write(
            project("").join(path),
            base64::prelude::BASE64_STANDARD.decode(picture.as_str().context("no picture")?)?,
        )?;
    }

    browser.act("nav a:last-child", None)?;
    browser.shows(&["odd.<script>", "<img src=x onerror=alert(1)>", "no-key", "keeps up"])?;
    assert_eq!(browser.evaluate("document.querySelectorAll('main :is(script, img)').length")?, 0);
    let foreign = format!(
        "performance.getEntriesByType('resource').filter((entry) => !entry.name.startsWith('{origin}/')).length"
    );
    assert_eq!(
        (browser.evaluate(&foreign)?, browser.call("POST", "/se/log", &json!({"type": "browser"}))?),
        (0.into(), json!([]))
    );
    browser.act("#pause", None)?;
    browser.act("#proceed", None)?;
    browser.shows(&["the token is missing or wrong"])?;
    browser.act("#token", Some(TOKEN))?;
    browser.act("#proceed", None)?;
    browser.shows(&["Paused.", "Resume"])?;
    assert_eq!((odd.status().phase, shop.status().phase == Phase::Paused), (Phase::Paused, false));

    let metrics = shop.folder.path.join("metrics");
    std::fs::write(&metrics, http.text("/metrics")?)?;
    run(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(metrics)?))?;
    drop(process);
    browser.shows(&["Tailrace does not answer"])
}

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
