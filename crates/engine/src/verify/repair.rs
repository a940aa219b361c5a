//! A repair on its way from `verify` to the pipeline: a file of JSON lines. It holds rows only as they are
//! published, so nothing that a rule hides.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_model::{Result, Route, Table};
use tailrace_state::Resume;
use uuid::Uuid;

use crate::Settings;
use crate::requests::{self, Draft};

/// The first line.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub id: Uuid,
    /// The checkpoint's era, and how far that era's own repair had got.
    pub after: (Uuid, u64),
    /// Every mend leads to the row as it was here.
    pub from: Resume,
    pub tables: Vec<Arc<Table>>,
    /// The [`fingerprint`] of the rules that its rows have gone through.
    #[serde(default)]
    pub rules: String,
}

/// Tells one set of hiding rules from another. It is empty if there is none.
pub(crate) fn fingerprint(settings: &Settings) -> String {
    let hiding: Vec<_> = settings.rules.iter().filter(|rule| rule.hides()).collect();
    let digest = openssl::sha::sha256(format!("{hiding:?}").as_bytes());
    if hiding.is_empty() { String::new() } else { openssl::base64::encode_block(&digest) }
}

/// A row in a message.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sent {
    pub row: String,
    pub key: Option<String>,
    /// `None` if the key chooses the partition.
    pub hash: Option<i32>,
}

impl Sent {
    pub fn to_json(row: &[u8], key: Option<&[u8]>, route: Route) -> Vec<u8> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let hash = if let Route::Hash(hash) = route { Some(hash) } else { None };
        serde_json::to_vec(&Self { row: text(row), key: key.map(text), hash }).unwrap_or_default()
    }

    pub fn address(&self) -> (Option<&[u8]>, Route) {
        (self.key.as_deref().map(str::as_bytes), self.hash.map_or(Route::ByKey, Route::Hash))
    }
}

/// Each further line.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mend {
    /// An index into the plan's.
    pub table: usize,
    pub key: String,
    pub held: Option<Sent>,
    pub wanted: Option<Sent>,
}

pub(super) struct Writer<'a> {
    folder: &'a Path,
    draft: Draft,
    out: BufWriter<File>,
}

impl<'a> Writer<'a> {
    pub fn new(folder: &'a Path, plan: &Plan) -> Result<Self> {
        let opened = Draft::new(folder).and_then(|draft| Ok((BufWriter::new(draft.0.reopen()?), draft)));
        let (out, draft) = opened.map_err(|error| requests::unwritable(folder, error))?;
        let mut writer = Self { folder, draft, out };
        writer.line(plan).map(|()| writer)
    }

    pub fn line(&mut self, value: &impl Serialize) -> Result<()> {
        let written = serde_json::to_writer(&mut self.out, value)
            .map_err(Into::into)
            .and_then(|()| self.out.write_all(b"\n"));
        written.map_err(|error| requests::unwritable(self.folder, error))
    }

    pub fn finish(mut self) -> Result<Draft> {
        self.out.flush().map(|()| self.draft).map_err(|error| requests::unwritable(self.folder, error))
    }
}

pub(crate) fn open(path: &Path) -> Result<(Plan, impl Iterator<Item = Result<Mend>>)> {
    let failed = |error| requests::unusable(path, error);
    let mut lines = BufReader::new(File::open(path).map_err(failed)?).lines();
    let plan = lines
        .next()
        .unwrap_or(Ok(String::new()))
        .and_then(|line| Ok(serde_json::from_str(&line)?))
        .map_err(failed)?;
    Ok((plan, lines.map(move |line| line.and_then(|line| Ok(serde_json::from_str(&line)?)).map_err(failed))))
}
