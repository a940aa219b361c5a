//! What a rule adds to a row's message, whatever its envelope: a key that is one value, and headers.

use std::collections::BTreeMap;

use tailrace_model::{Result, Table};

use crate::hiding::{missing, wrong};
use crate::{KeyFormat, Outbox, Rule};

/// Its columns are those of the published row.
#[derive(Clone, Debug, Default)]
pub(crate) struct Addressing {
    pub key_format: KeyFormat,
    pub headers: Vec<(String, usize)>,
    pub event: Option<EventColumns>,
}

#[derive(Clone, Debug)]
pub(crate) struct EventColumns {
    /// A column of the table, since a key can have one that the row lacks.
    pub key: usize,
    pub payload: usize,
    /// `None` if the topic does not depend on the row.
    pub route: Option<usize>,
    pub quotes_payload: bool,
}

impl Addressing {
    /// `shown` has the place of each of the table's columns in the published row.
    pub fn of(table: &Table, rules: &[&Rule], shown: &[Option<usize>]) -> Result<Self> {
        let own = |name: &str| table.find_column(name).ok_or_else(|| missing(table, name));
        let place = |name: &str| {
            let what = format!("sends `{name}` in a header or an event, and leaves that column out");
            shown[own(name)?].ok_or_else(|| wrong(table, what, "show the column, or name another"))
        };
        let outbox = rules.iter().rev().find_map(|rule| Some((rule.outbox.as_ref()?, *rule)));
        let mut named = BTreeMap::new();
        for rule in rules {
            let counts = |(_, column): &(&String, &String)| !rule.optional || own(column).is_ok();
            named.extend(rule.headers.iter().filter(counts).map(|(name, column)| (&**name, &**column)));
        }
        let id = outbox.map(|(outbox, _)| ("id", named.remove("id").unwrap_or(&outbox.id)));
        let headers = id.into_iter().chain(named).map(|(name, column)| Ok((name.to_owned(), place(column)?)));
        let event = |(outbox, rule): (&Outbox, &Rule)| {
            let is_routed = rule.topic.as_ref().is_none_or(|topic| topic.contains(Outbox::ROUTE));
            Ok(EventColumns {
                key: own(&outbox.key)?,
                payload: place(&outbox.payload)?,
                route: is_routed.then(|| place(&outbox.route_by)).transpose()?,
                quotes_payload: outbox.quote_payload,
            })
        };
        let key_format = match rules.iter().rev().find_map(|rule| rule.key_format).unwrap_or_default() {
            KeyFormat::Envelope if outbox.is_some() => KeyFormat::Scalar,
            format => format,
        };
        let event: Result<_> = outbox.map(event).transpose();
        Ok(Self { key_format, event: event?, headers: headers.collect::<Result<_>>()? })
    }

    /// With `is_shared`, a key must also name its table or its server.
    pub fn check_key(&self, table: &Table, key: &[usize], is_shared: bool) -> Result<()> {
        match (self.key_format, key) {
            (KeyFormat::Envelope, _) => Ok(()),
            (_, [_]) if !is_shared => Ok(()),
            (_, [_]) => Err(wrong(
                table,
                "gives it a key of one value, in a topic where another table's could be the same",
                "give it a topic of its own; between tables of one server, `shard_key = false` accepts that",
            )),
            _ => Err(wrong(
                table,
                format!("has a `key_format` for one column, and its key has {}", key.len()),
                "name that column in `key_columns`",
            )),
        }
    }
}
