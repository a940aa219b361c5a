//! Headless Chromium, through its WebDriver.

use std::process::Command;

use serde_json::{Value, json};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::mentions;
use tailrace_tests::process::{Folder, Process, free_port};
use tailrace_tests::{Context, Result, ensure, wait_until};

pub struct Browser {
    http: Http,
    session: String,
    _driver: Process,
    _folder: Folder,
}

impl Browser {
    pub fn start() -> Result<Self> {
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

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let (status, answer) =
            self.http.call(&format!("{method} /session{}{path}", self.session), &[], &body.to_string())?;
        ensure!(status == 200, "{answer}");
        Ok(serde_json::from_str::<Value>(&answer)?["value"].take())
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("POST", "/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.call("POST", "/url", &json!({"url": url})).map(drop)
    }

    /// A command of Chromium's own protocol.
    pub fn emulate(&self, command: &str, parameters: &Value) -> Result<()> {
        self.call(
            "POST",
            "/goog/cdp/execute",
            &json!({"cmd": format!("Emulation.{command}"), "params": parameters}),
        )
        .map(drop)
    }

    pub fn becomes(&self, expression: &str) -> Result<()> {
        wait_until(expression, || Ok(self.evaluate(expression)? == true))
    }

    /// Waits until the page has asked for its figures this many more times, and drawn them.
    pub fn refreshes(&self, count: u64) -> Result<()> {
        self.evaluate("performance.clearResourceTimings()")?;
        self.becomes(&format!("performance.getEntriesByType('resource').filter(({{name}}) => name.endsWith('/pipelines')).length > {count}"))
    }

    /// Clicks an element, or with a text types into it, once it is there.
    pub fn act(&self, selector: &str, text: Option<&str>) -> Result<()> {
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

    pub fn shows(&self, parts: &[&str]) -> Result<()> {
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
