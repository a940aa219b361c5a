//! The servers that a config names, and how a command chooses among them.

use std::path::PathBuf;

use tailrace_model::url::is_legal;
use tailrace_model::{Code, Error, Result, Secret};
use tailrace_runtime::Settings;
use toml::Value;

use super::document::{Document, after_guess, nearest};
use super::file::{Config, Shard};

/// A value, after the key that it came from.
type Keyed<'a, T> = (String, &'a T);

/// What differs between the pipelines of one config.
pub(super) struct Server<'a> {
    pub shard: Option<&'a String>,
    pub url: Keyed<'a, Secret>,
    pub replica: Option<Keyed<'a, Secret>>,
    pub password_file: Option<Keyed<'a, PathBuf>>,
    pub startup: Option<Keyed<'a, Value>>,
    pub time_zone: Option<Keyed<'a, String>>,
    pub skip_transactions: &'a [String],
}

/// The shard's own, or else that of `[source]`.
fn either<'a, T>(at: usize, key: &str, own: Option<&'a T>, shared: &'a Option<T>) -> Option<Keyed<'a, T>> {
    let shared = shared.as_ref().map(|value| (format!("source.{key}"), value));
    own.map(|value| (format!("shards[{at}].{key}"), value)).or(shared)
}

pub(super) fn servers<'a>(document: &Document<'_>, config: &'a Config) -> Result<Vec<Server<'a>>> {
    let source = &config.source;
    let shards = &config.shards;
    let server = |at, shard: Option<&'a Shard>| {
        let url = either(at, "url", shard.map(|shard| &shard.url), &source.url).ok_or_else(|| {
            document
                .error("source.url", "is missing")
                .fix(r#"add a line such as url = "mysql://user:password@host:port""#)
        })?;
        Ok(Server {
            shard: shard.map(|shard| &shard.name),
            url,
            replica: match shard {
                Some(shard) => {
                    shard.snapshot_url.as_ref().map(|url| (format!("shards[{at}].snapshot_url"), url))
                }
                None => config.snapshot.url.as_ref().map(|url| ("snapshot.url".to_owned(), url)),
            },
            password_file: either(
                at,
                "password_file",
                shard.and_then(|shard| shard.password_file.as_ref()),
                &source.password_file,
            ),
            startup: either(at, "startup", shard.and_then(|shard| shard.startup.as_ref()), &source.startup),
            time_zone: either(
                at,
                "time_zone",
                shard.and_then(|shard| shard.time_zone.as_ref()),
                &source.time_zone,
            ),
            skip_transactions: shard.map_or(&source.skip_transactions, |shard| &shard.skip_transactions),
        })
    };
    if shards.is_empty() {
        return Ok(vec![server(0, None)?]);
    }
    if config.snapshot.url.is_some() {
        return Err(document
            .error("snapshot.url", "names one server's replica")
            .fix("move it to `snapshot_url` in that server's `[[shards]]`"));
    }
    let has_place =
        source.startup.as_ref().is_some_and(|value| value.get("file").or(value.get("gtid")).is_some());
    for (holds, key) in
        [(has_place, "source.startup"), (!source.skip_transactions.is_empty(), "source.skip_transactions")]
    {
        if holds {
            return Err(document
                .error(key, "names a place in one server's binlog")
                .fix("move it to that server's `[[shards]]`"));
        }
    }
    for (at, Shard { name, .. }) in shards.iter().enumerate() {
        let key = format!("shards[{at}].name");
        if !is_legal(name) || config.name.len() + name.len() >= 200 {
            return Err(document
                .error(&key, "cannot name a topic")
                .fix("use letters, digits, `.`, `_` and `-`"));
        } else if shards[..at].iter().any(|other| other.name == *name) {
            return Err(document.error(&key, "is that of an earlier shard").fix("give each shard its own"));
        }
    }
    shards.iter().enumerate().map(|(at, shard)| server(at, Some(shard))).collect()
}

/// The shard of this name, or all.
pub(crate) fn choose(mut all: Vec<Settings>, shard: Option<&str>) -> Result<Vec<Settings>> {
    let Some(shard) = shard else { return Ok(all) };
    let names = Vec::from_iter(all.iter().filter_map(|settings| settings.shard.clone()));
    all.retain(|settings| settings.shard.as_deref() == Some(shard));
    if all.is_empty() {
        let fix = match &names[..] {
            [] => "it has no `[[shards]]`, so name none".to_owned(),
            _ => after_guess(nearest(shard, &names), format_args!("It has {}", names.join(", "))),
        };
        return Err(Error::new(Code::Config, format!("the config has no shard `{shard}`")).fix(fix));
    }
    Ok(all)
}

/// For what concerns just one pipeline.
pub(crate) fn one(all: Vec<Settings>) -> Result<Settings> {
    <[Settings; 1]>::try_from(all).map(|[only]| only).map_err(|all| {
        let names: Vec<_> = all.iter().filter_map(|settings| settings.shard.as_deref()).collect();
        Error::new(Code::Config, "the config has several shards, and this is for one")
            .fix(format!("choose with `--shard`: {}", names.join(", ")))
    })
}
