//! What a comparison has found.

use std::collections::BTreeMap;

use serde::Serialize;
use tailrace_model::Position;

const EXAMPLES: usize = 3;
/// An outbox's payloads can have any members.
const MOST_FINDINGS: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Only Tailrace has the message.
    Missing,
    /// Only the topics have it.
    Extra,
    Repeated,
    Topic,
    Partition,
    Key,
    Header,
    Value,
}

#[derive(Debug, Serialize)]
pub struct Example {
    pub key: Option<String>,
    /// Where the live message is.
    pub at: Option<String>,
    pub tailrace: Option<String>,
    pub live: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// The column, the envelope's member or the header.
    pub name: String,
    /// The other program's known fault that explains it.
    pub known: Option<&'static str>,
    pub count: u64,
    pub examples: Vec<Example>,
}

/// Each of Tailrace's messages is in one of the first four counts.
#[derive(Debug, Default, Serialize)]
pub struct TableComparison {
    pub equal: u64,
    /// They differ only by known faults.
    pub known: u64,
    pub different: u64,
    pub missing: u64,
    pub extra: u64,
    /// Why not all of it was compared.
    pub skipped: Option<String>,
    pub findings: Vec<Finding>,
}

impl TableComparison {
    pub fn messages(&self) -> u64 {
        self.equal + self.known + self.different + self.missing
    }

    pub fn differences(&self) -> u64 {
        self.different + self.missing + self.extra
    }

    pub(super) fn note(
        &mut self,
        kind: Kind,
        name: &str,
        known: Option<&'static str>,
        example: impl FnOnce() -> Example,
    ) {
        let at =
            self.findings.iter().position(|own| (own.kind, &*own.name, own.known) == (kind, name, known));
        if at.is_none() && self.findings.len() < MOST_FINDINGS {
            self.findings.push(Finding {
                kind,
                name: name.to_owned(),
                known,
                count: 0,
                examples: Vec::new(),
            });
        }
        let last = self.findings.len() - 1;
        let finding = &mut self.findings[at.unwrap_or(last)];
        finding.count += 1;
        finding.examples.extend((finding.examples.len() < EXAMPLES).then(example));
    }
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub from: Position,
    pub to: Position,
    /// By table, or by topic for messages that name none.
    pub tables: BTreeMap<String, TableComparison>,
}

impl Comparison {
    /// A stretch with no message shows nothing.
    pub fn is_fine(&self) -> bool {
        self.tables.values().any(|table| table.messages() > 0)
            && self.tables.values().all(|table| table.differences() == 0 && table.skipped.is_none())
    }
}
