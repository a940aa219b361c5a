//! Topics and their policies, by the admin API.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tailrace_model::url::in_url;
use tailrace_model::{Error, Result, Stop, TopicState};
use ureq::Agent;
use uuid::Uuid;

use super::options::{PULSAR, PulsarOptions};
use crate::queue::unusable_ca;

/// The property that tells a topic from a later one of its name.
const ID: &str = "tailrace.id";
const MOST_REDIRECTS: usize = 5;
/// How long a policy may take to reach a topic's brokers.
const POLICY_TIME: Duration = Duration::from_secs(30);

pub(super) struct Topic {
    pub state: TopicState,
    /// Each partition's own name. A topic that is not partitioned is its one partition.
    pub partitions: Vec<String>,
}

pub(super) struct Admin {
    agent: Agent,
    options: PulsarOptions,
    stop: Stop,
}

impl Admin {
    pub fn new(options: &PulsarOptions, stop: &Stop) -> Result<Self> {
        let agent = tailrace_login::agent(options.servers.ca.as_deref(), None).map_err(unusable_ca)?;
        Ok(Self { agent, options: options.clone(), stop: stop.clone() })
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        PULSAR
            .unreachable(&self.options.admin_url, cause)
            .fix("it is tried again; check the brokers, and `sink.admin_url`")
    }

    /// The status and the answer. A broker sends a request on to the one that owns its topic.
    fn send(&self, method: &str, mut url: String, body: &Value) -> Result<(u16, Value)> {
        let is_creation = method == "PUT";
        let kind =
            if is_creation { "application/vnd.partitioned-topic-metadata+json" } else { "application/json" };
        for _ in 0..MOST_REDIRECTS {
            let mut request =
                ureq::http::Request::builder().method(method).uri(&url).header("content-type", kind);
            if let Some(token) = self.options.token()? {
                request = request.header("authorization", format!("Bearer {}", token.expose()));
            }
            let answer = match body {
                Value::Null => request.body(()).map(|request| self.agent.run(request)),
                body => request.body(body.to_string()).map(|request| self.agent.run(request)),
            };
            let answer =
                answer.map_err(|_| PULSAR.denied("log in", "its token cannot be put in a header"))?;
            let mut answer = answer.map_err(|error| match error.to_string() {
                text if text.contains("certificate verify failed") => {
                    PULSAR.untrusted(&self.options.admin_url, text)
                }
                text => self.unreachable(text),
            })?;
            let status = answer.status().as_u16();
            let location = answer.headers().get("location").and_then(|value| value.to_str().ok());
            match location.filter(|_| status == 307) {
                Some(next) if url.starts_with("https:") && !next.starts_with("https:") => break,
                Some(next) => url = next.to_owned(),
                None => {
                    let text = answer.body_mut().read_to_vec().map_err(|error| self.unreachable(error))?;
                    return Ok((status, serde_json::from_slice(&text).unwrap_or_default()));
                }
            }
        }
        Err(self.unreachable("its redirects do not end, or leave TLS"))
    }

    fn failed(&self, what: &str, status: u16, answer: &Value) -> Error {
        let reason = answer["reason"].as_str().unwrap_or_default();
        let cause = format!("HTTP {status} {}", reason[..reason.floor_char_boundary(300)].trim());
        match status {
            401 | 403 => PULSAR.denied(what, cause),
            408 | 409 | 429 | 500.. => self.unreachable(format_args!("it cannot {what}: {cause}")),
            _ => PULSAR.refused(
                what,
                cause,
                "check `sink.admin_url`, and that the namespace in `sink.url` exists",
            ),
        }
    }

    fn url(&self, topic: &str, rest: &str) -> String {
        let PulsarOptions { admin_url, namespace, .. } = &self.options;
        format!("{admin_url}/admin/v2/persistent/{namespace}/{}/{rest}", in_url(topic))
    }

    fn call(&self, what: &str, method: &str, url: String, body: &Value) -> Result<Value> {
        match self.send(method, url, body)? {
            (200..300, answer) => Ok(answer),
            (status, answer) => Err(self.failed(what, status, &answer)),
        }
    }

    /// `None` if there is no such topic.
    pub fn topic(&self, name: &str) -> Result<Option<Topic>> {
        let what = format!("describe the topic `{name}`");
        let (count, answer) = match self.send("GET", self.url(name, "partitions"), &Value::Null)? {
            // Another server's 404 gives no reason.
            (404, answer) if answer["reason"].is_string() => return Ok(None),
            (200, answer) if answer["partitions"].is_u64() => {
                (answer["partitions"].as_u64().unwrap_or(0).min(u16::MAX.into()), answer)
            }
            (status, answer) => return Err(self.failed(&what, status, &answer)),
        };
        let partitions = match count {
            0 => vec![name.to_owned()],
            _ => (0..count).map(|at| format!("{name}-partition-{at}")).collect(),
        };
        let id = answer["properties"][ID].as_str().map(str::to_owned);
        Ok(Some(Topic { state: TopicState { id, partitions: partitions.len() }, partitions }))
    }

    pub fn create(&self, name: &str) -> Result<Topic> {
        let what = format!("create the topic `{name}`");
        let body = json!({"partitions": self.options.partitions, "properties": {ID: Uuid::new_v4()}});
        self.call(&what, "PUT", self.url(name, "partitions"), &body)?;
        self.topic(name)?
            .ok_or_else(|| self.unreachable(format_args!("it does not know its new topic `{name}`")))
    }

    /// Null if the topic has none, or if the account may not ask.
    fn policy(&self, topic: &str, name: &str) -> Result<Value> {
        match self.send("GET", self.url(topic, &format!("{name}?applied=true")), &Value::Null)? {
            (200, answer) => Ok(answer),
            (status @ 500.., answer) => Err(self.failed("read a topic's policy", status, &answer)),
            _ => Ok(Value::Null),
        }
    }

    pub fn own_limit(&self, topic: &str) -> Result<Option<usize>> {
        Ok(self.policy(topic, "maxMessageSize")?.as_u64().filter(|size| *size > 0).map(|size| size as usize))
    }

    /// The minutes and the MiB for which it keeps what no subscription awaits. -1 is no limit.
    fn retention(&self, topic: &str) -> Result<[Option<i64>; 2]> {
        let policy = self.policy(topic, "retention")?;
        Ok(["retentionTimeInMinutes", "retentionSizeInMB"].map(|key| policy[key].as_i64()))
    }

    pub fn keeps_all(&self, topic: &str) -> Result<bool> {
        Ok(self.retention(topic)? == [Some(-1); 2])
    }

    fn stats(&self, partition: &str, kind: &str) -> Result<Value> {
        self.call(&format!("read the stats of `{partition}`"), "GET", self.url(partition, kind), &Value::Null)
    }

    pub fn entries(&self, partition: &str) -> Result<i64> {
        Ok(self.stats(partition, "internalStats")?["numberOfEntries"].as_i64().unwrap_or(0))
    }

    /// The id of each ledger, the oldest first, with its entries once it is closed.
    pub fn ledgers(&self, partition: &str) -> Result<Vec<(i64, i64)>> {
        let stats = self.stats(partition, "internalStats")?;
        let ledger = |own: &Value| own["ledgerId"].as_i64().zip(own["entries"].as_i64());
        Ok(stats["ledgers"].as_array().into_iter().flatten().filter_map(ledger).collect())
    }

    /// Gives a topic the policies that its pipeline's promise needs. Each step can be repeated after a crash.
    pub fn prepare(&self, name: &str, partitions: &[String]) -> Result<()> {
        let stats: Vec<_> = partitions.iter().map(|own| self.stats(own, "stats")).collect::<Result<_>>()?;
        // By default Pulsar deletes a message that no subscription awaits.
        let is_unused = |own: &Value| own["storageSize"] == 0 && own["subscriptions"] == json!({});
        if stats.iter().all(is_unused) {
            let asked = self
                .options
                .retention_ms
                .map(|time| if time < 0 { -1 } else { time / 60_000 + i64::from(time % 60_000 > 0) });
            let [minutes, size] = self.retention(name)?;
            let keeps_nothing = minutes == Some(0) || size == Some(0);
            if let Some(wanted) =
                asked.or(keeps_nothing.then_some(-1)).filter(|wanted| Some(*wanted) != minutes)
            {
                let size = if wanted == 0 { 0 } else { -1 };
                let policy =
                    json!({"retentionTimeInMinutes": wanted.min(i32::MAX.into()), "retentionSizeInMB": size});
                self.call(
                    &format!("set the retention of `{name}`"),
                    "POST",
                    self.url(name, "retention"),
                    &policy,
                )
                .map_err(|error| {
                    error.fix("give the namespace a retention, or let this account set topics' policies")
                })?;
            }
        }
        let deduplicates = |stats: &Value| stats["deduplicationStatus"] == "Enabled";
        if !self.options.is_exact() || stats.iter().all(deduplicates) {
            return Ok(());
        }
        let what = format!("deduplicate `{name}`");
        let fix = "run `pulsar-admin namespaces set-deduplication --enable`, or set `sink.delivery = \"at-least-once\"`";
        self.call(&what, "POST", self.url(name, "deduplicationEnabled"), &json!(true))
            .map_err(|error| error.fix(fix))?;
        let began = Instant::now();
        for partition in partitions {
            while !deduplicates(&self.stats(partition, "stats")?) {
                if began.elapsed() >= POLICY_TIME {
                    return Err(self.unreachable(format_args!("it has not begun to {what}")).fix(fix));
                }
                self.stop.sleep(Duration::from_millis(20))?;
            }
        }
        Ok(())
    }

    /// `None` if the account may not ask.
    pub fn has_namespace(&self) -> Result<Option<bool>> {
        let url =
            format!("{}/admin/v2/persistent/{}/partitioned", self.options.admin_url, self.options.namespace);
        match self.send("GET", url, &Value::Null)? {
            (200, answer) if answer.is_array() => Ok(Some(true)),
            (404, answer) if answer["reason"].is_string() => Ok(Some(false)),
            (401 | 403, _) => Ok(None),
            (status, answer) => Err(self.failed("list topics", status, &answer)),
        }
    }
}
