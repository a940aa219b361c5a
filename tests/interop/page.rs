//! The status page in a real browser.

use std::fs::File;
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};
use tailrace_runtime::Phase;
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::process::{Process, free_port, run};
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{Kafka, Mysql, Registry};
use tailrace_tests::sql::numbers;
use tailrace_tests::{Context, Result, project, wait_until};

use crate::browser::Browser;

const TOKEN: &str = "a-token-of-some-length";

/// The lowest contrast between a pill's text and what lies behind it, as WCAG computes that.
const CONTRAST: &str = "Math.min(...[...document.querySelectorAll('.pill')].map((pill) => {
    const canvas = new OffscreenCanvas(1, 1).getContext('2d');
    const paint = (color) => {
        canvas.fillStyle = color;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => c / 255).map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (node) => (node.parentElement && behind(node.parentElement), paint(getComputedStyle(node).backgroundColor));
    const [ground, text] = [behind(pill), paint(getComputedStyle(pill).color)];
    return Math.max(ground / text, text / ground);
}))";

/// The states that pills show within an element.
fn states(browser: &Browser, within: &str) -> Result<Value> {
    let pills = format!("[...document.querySelectorAll('{within} .pill')].map((pill) => pill.innerText)");
    browser.evaluate(&format!("[...new Set({pills})].filter((state) => state !== 'key').sort()"))
}

/// Runs pipelines in one process, and opens the page of the first.
fn serve(pipeline: &mut Pipeline, others: &[&Pipeline], browser: &Browser) -> Result<(Process, String)> {
    pipeline.environment.push(("TAILRACE_TOKEN", TOKEN.to_owned()));
    let http = Http(free_port());
    let mut flags = vec!["--listen".to_owned(), http.0.to_string()];
    for other in others {
        other.command(&[])?;
        flags.push(other.folder.path.join("t.toml").display().to_string());
    }
    let mut process = pipeline.spawn(&Vec::from_iter(flags.iter().map(String::as_str)), None)?;
    process.wait_until("readiness", |_| Ok(http.status("/readyz") == Some(200)))?;
    let origin = format!("http://127.0.0.1:{}", http.0);
    browser.open(&origin)?;
    unlock(browser, TOKEN)?;
    Ok((process, origin))
}

/// Presses a button, and confirms.
fn command(browser: &Browser, selector: &str) -> Result<()> {
    browser.act(selector, None)?;
    browser.act("#proceed", None)
}

fn unlock(browser: &Browser, token: &str) -> Result<()> {
    browser.shows(&["need the token"])?;
    browser.act("#token", Some(&format!("{token}\n")))
}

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
    browser.open(&format!("{origin}/#pipeline=shop&table=shop.orders"))?;
    browser.shows(&["Enter the token that Tailrace was started with"])?;
    unlock(&browser, &TOKEN[..5])?;
    browser.shows(&["That is not the token"])?;
    assert_eq!(browser.evaluate("document.body.innerText.includes('shop.')")?, false);
    unlock(&browser, TOKEN)?;
    browser.shows(&[
        "shop.visits · ",
        "of about",
        "added coupon varchar(20)",
        "decimal(12,2)",
        "consumers keep the old rows",
        "snapshot.rows_per_second sets the pace",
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
        browser.evaluate("scrollTo(0, 0)")?;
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
    command(&browser, "#pause button")?;
    browser.shows(&["Paused.", "Resume", "billing has taken the pause"])?;
    assert_eq!(states(&browser, "main")?, json!(["paused"]));
    assert_eq!((odd.status().phase, shop.status().phase == Phase::Paused), (Phase::Paused, false));

    let metrics = shop.folder.path.join("metrics");
    std::fs::write(&metrics, http.text("/metrics")?)?;
    run(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(metrics)?))?;
    browser.evaluate("scrollTo(0, 1e5)")?;
    drop(process);
    browser.shows(&["Tailrace does not answer"])?;
    assert_eq!(states(&browser, "body")?, json!(["stale"]));
    browser.becomes("document.elementFromPoint(innerWidth / 2, 10).id === 'offline' && !document.querySelector('.good, main button:enabled')")
}

#[test]
fn a_refresh_takes_no_focus_selection_or_click_and_a_link_shows_what_it_names() -> Result<()> {
    let (mysql, browser) = (Mysql::start(&[])?, Browser::start()?);
    let tables =
        (100..250).map(|at| format!("CREATE TABLE t{at} (id BIGINT UNSIGNED PRIMARY KEY AUTO_INCREMENT);"));
    mysql.execute(&format!(
        "CREATE DATABASE other; CREATE TABLE other.o (id INT); CREATE DATABASE d; USE d; {} CREATE TABLE `t1*` (id INT PRIMARY KEY) SELECT 1 id;
         CREATE TABLE a_table_whose_name_is_as_long_as_mysql_lets_any_name_of_a_table_ (id INT); INSERT INTO t101 VALUES ()",
        String::from_iter(tables)
    ))?;
    let mut pipeline = Pipeline::new(&mysql)?.with("source.databases = ['d']");
    let other = Pipeline::new(&mysql)?.with("source.databases = ['other']");
    let (mut process, origin) = serve(&mut pipeline, &[&other], &browser)?;
    pipeline.sync(&mut process, &mysql)?;
    mysql.execute("ALTER TABLE d.t240 ADD n INT")?;
    let link = "document.querySelector('[data-key=\"d.t102\"] a')";
    browser.becomes(&format!("{link} !== null"))?;
    browser.evaluate(&format!("(getSelection().selectAllChildren({link}), {link}.focus())"))?;
    mysql.execute("INSERT INTO d.t102 VALUES (), (), ()")?;
    browser.becomes(&format!("{link}.closest('tr').cells[2].innerText === '3'"))?;
    assert_eq!(
        browser.evaluate(&format!("[document.activeElement === {link}, `${{getSelection()}}`.trim()]"))?,
        json!([true, "d.t102"])
    );

    let middle = format!(
        "({link}.scrollIntoView(), (({{x, y}}) => [x + 9, y + 9].map(Math.round))({link}.getBoundingClientRect()))"
    );
    let at = browser.evaluate(&middle)?;
    let mouse = |actions| {
        browser.call(
            "POST",
            "/actions",
            &json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        )
    };
    mouse(json!([{"type": "pointerMove", "x": at[0], "y": at[1]}, {"type": "pointerDown", "button": 0}]))?;
    mysql.execute("INSERT INTO d.t102 VALUES ()")?;
    browser.becomes(&format!("{link}.closest('tr').cells[2].innerText === '4'"))?;
    mouse(json!([{"type": "pointerUp", "button": 0}]))?;
    browser.becomes("document.querySelector('#table h3').innerText === 'd.t102'")?;

    let is_in_view = "(({top, bottom}) => top >= 0 && bottom <= innerHeight)(document.querySelector('#table tbody tr').getBoundingClientRect())";
    let page = format!("{origin}/#pipeline={}", pipeline.name);
    for (width, table) in [(1360, "d.t240"), (390, "d.t241")] {
        browser.emulate(
            "setDeviceMetricsOverride",
            &json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false}),
        )?;
        browser.evaluate("scrollTo(0, 0)")?;
        browser.open(&format!("{page}&table={table}"))?;
        browser.becomes(&format!(
            "document.querySelector('tr[aria-current]')?.dataset.key === '{table}' && {is_in_view}"
        ))?;
        browser.becomes("document.documentElement.scrollWidth <= document.documentElement.clientWidth")?;
    }
    browser.open(&format!("{page}&table=d.t240"))?;
    browser.shows(&["bigint unsigned", " GMT", "added n int"])?;
    browser.open(&format!("{page}&table=d.t1*"))?;
    browser.becomes("document.querySelector('#table h3').innerText === 'd.t1*'")?;
    command(&browser, "#table button")?;
    browser.shows(&["d.t1* is being read again"])?;
    pipeline.sync(&mut process, &mysql)?;
    let again =
        pipeline.records()?.into_iter().filter(|record| record.value["source"]["snapshot"] == "incremental");
    assert_eq!(Vec::from_iter(again.map(|record| record.value["source"]["table"].clone())), ["t1*"]);

    browser.act("#filter", Some("none"))?;
    browser.shows(&["No match."])?;
    browser.act("nav a:last-child", None)?;
    browser.becomes("document.querySelector('#tables a')?.innerText === 'other.o'")?;
    browser.open(&format!("{page}&table=d.gone"))?;
    browser.shows(&["Not found", "has no table d.gone"])?;
    browser.becomes("!document.querySelector('#table button')")?;
    browser.open(&format!("{origin}/#pipeline=gone"))?;
    browser.shows(&["Not found", "has no pipeline gone"])?;
    browser
        .becomes("[...document.querySelectorAll('main button')].every((button) => !button.checkVisibility())")
}

#[test]
fn it_verifies_and_repairs_and_each_notice_has_the_whole_way_out() -> Result<()> {
    let (mysql, browser) = (Mysql::start(&[])?, Browser::start()?);
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.a (id INT PRIMARY KEY, at DATE) SELECT 1 id; CREATE TABLE d.b (id INT PRIMARY KEY) SELECT i id FROM {};
         CREATE DATABASE e; CREATE TABLE e.t LIKE d.a",
        numbers(3)
    ))?;
    let strict = "format.invalid_dates = 'stop'";
    let mut pipeline = Pipeline::new(&mysql)?
        .with(strict)
        .with("source.databases = ['d']; source.on_table_error = 'set-aside'; snapshot.rows_per_second = 10");
    let failing = Pipeline::new(&mysql)?.with(strict).with("source.databases = ['e']");
    let (mut process, _) = serve(&mut pipeline, &[&failing], &browser)?;
    mysql.execute(
        "SET sql_mode = ''; UPDATE d.a SET at = '0000-00-00'; INSERT INTO e.t VALUES (1, '0000-00-00')",
    )?;
    browser.shows(&["d.a is set aside", "Fix: set format.invalid_dates", "until you then bring it back"])?;
    browser.becomes("/^snapshot.*1 set aside/.test(document.querySelector('nav small').innerText) && !!document.querySelector('nav .dot.warn')")?;
    for scheme in ["light", "dark"] {
        browser.emulate(
            "setEmulatedMedia",
            &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )?;
        let tones = "['good', 'warn', 'bad', 'busy', 'dim'].map((tone) => `<span class='pill ${tone}'>x</span>`).join('')";
        let lowest = browser.evaluate(&format!(
            "(document.querySelector('tr[aria-current] td').insertAdjacentHTML('beforeend', {tones}), {CONTRAST})"
        ))?;
        assert!(lowest.as_f64() >= Some(4.5), "{scheme}: {lowest}");
    }
    let pipeline = pipeline.with("snapshot.rows_per_second =");
    pipeline.says(0, &["reload", "t.toml"])?;
    mysql.execute("UPDATE d.a SET at = '2024-03-01'")?;
    pipeline.sync(&mut process, &mysql)?;
    mysql.execute("SET sql_log_bin = 0; DELETE FROM d.b WHERE id = 77")?;
    command(&browser, ".notice [data-command=repair]")?;
    browser.shows(&["Changes sent to repair them: 1."])?;
    browser.becomes("!document.body.innerText.includes('set aside')")?;
    command(&browser, "#verification [data-command=verify]")?;
    browser.shows(&["Rows that differ: 1.", "1 extra", r#"{"id":77}"#, "d.b: differs from its topic"])?;
    command(&browser, ".notice [data-command=repair]")?;
    browser.shows(&["Changes sent to repair them: 1."])?;
    command(&browser, "#verification [data-command=verify]")?;
    browser.shows(&["The topics equal the tables."])?;

    browser.act("nav a:last-child", None)?;
    browser.shows(&["It has stopped.", "Then reload it", " of binlog"])?;
    assert_eq!(states(&browser, "main")?, json!(["failed"]));
    let lag = "parseFloat(document.querySelectorAll('#figures strong')[1].innerText)";
    browser.becomes(&format!("{lag} > 0"))?;
    browser.becomes(&format!("{lag} > {} + 1", browser.evaluate(lag)?))?;
    command(&browser, "#pause button")?;
    browser.shows(&["a pause is stored", "Resume"])?;
    browser.refreshes(1)?;
    assert_eq!(states(&browser, "main")?, json!(["a pause is stored", "failed"]));
    Ok(())
}

#[test]
fn it_says_so_while_kafka_or_the_registry_is_away() -> Result<()> {
    let (mysql, mut kafka, browser) = (Mysql::start(&[])?, Kafka::start()?, Browser::start()?);
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY) SELECT 1 id")?;
    let registry = Proxy::to(Registry::shared().port)?;
    let mut pipeline = Pipeline::new(&mysql)?.to_kafka(&kafka).with(&format!(
        "format.envelope = 'avro'; format.values =; monitor.stall_seconds = 3; registry.url = 'http://127.0.0.1:{}{}'",
        registry.port,
        Registry::PATH
    ));
    let (mut process, _) = serve(&mut pipeline, &[], &browser)?;
    pipeline.sync(&mut process, &mysql)?;
    let is_streaming = "document.querySelectorAll('main .pill.good').length === 2";
    browser.becomes(is_streaming)?;
    registry.refuse(true);
    registry.cut();
    mysql.execute("ALTER TABLE d.t ADD n INT; INSERT INTO d.t VALUES (2, 2)")?;
    browser.shows(&[
        "No data flows. The sink holds it up.",
        "registry-connection",
        "It tries again by itself",
    ])?;
    registry.refuse(false);
    pipeline.sync(&mut process, &mysql)?;
    browser.becomes(is_streaming)?;

    kafka.kill();
    mysql.execute("INSERT INTO d.t VALUES (3, 3)")?;
    browser.shows(&["No data flows. The sink holds it up."])?;
    browser.becomes("!document.querySelector('.good')")?;
    command(&browser, "#pause button")?;
    browser.becomes("/Kafka/.test(document.getElementById('refusal').innerText)")?;
    browser.act("#cancel", None)?;
    assert_eq!(browser.evaluate("document.getElementById('offline').innerText")?, "");
    kafka.restart()?;
    pipeline.says(0, &["resume", "t.toml"])?;
    pipeline.sync(&mut process, &mysql)?;
    browser.becomes(is_streaming)
}
