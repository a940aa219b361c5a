//! How two messages differ, and whether a known fault of the other program explains that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use tailrace_format::{Envelope, Rule, Rules};
use tailrace_model::{Column, ColumnType, Table, TableName};
use tailrace_state::Checkpoint;

use super::report::{Example, Kind, TableComparison};
use super::sample::{IMAGES, Sample};
use crate::settings::Settings;

const TOMBSTONE: &str = "tombstone";
const LONGEST_EXAMPLE: usize = 120;
/// The days from 1970 back to the year 100.
const DAYS_TO_YEAR_100: f64 = -683_003.0;

pub(super) struct Difference<'a> {
    kind: Kind,
    /// For a value, the object that has the member.
    section: &'a str,
    name: &'a str,
    ours: Option<String>,
    theirs: Option<String>,
}

fn unequal<T: PartialEq>(
    [ours, theirs]: [Option<&BTreeMap<String, T>>; 2],
) -> impl Iterator<Item = (&str, [Option<&T>; 2])> {
    let names = BTreeSet::from_iter([ours, theirs].into_iter().flatten().flat_map(BTreeMap::keys));
    let pairs =
        names.into_iter().map(move |name| (name.as_str(), [ours, theirs].map(|side| side?.get(name))));
    pairs.filter(|(_, [ours, theirs])| ours != theirs)
}

pub(super) fn differences<'a>(ours: &'a Sample, theirs: &'a Sample) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    let mut add = |kind, section, name, [ours, theirs]: [Option<String>; 2]| {
        found.extend((ours != theirs).then_some(Difference { kind, section, name, ours, theirs }));
    };
    let both = [ours, theirs];
    add(Kind::Topic, "", "", both.map(|side| Some(side.topic.clone())));
    if ours.topic == theirs.topic && ours.key == theirs.key && ours.key_schema == theirs.key_schema {
        add(Kind::Partition, "", "", both.map(|side| side.partition.map(|at| at.to_string())));
    }
    add(Kind::Key, "", "", both.map(|side| side.key.clone()));
    add(Kind::Key, "", "schema id", both.map(|side| side.key_schema.clone()));
    for (name, values) in unequal(both.map(|side| Some(&side.headers))) {
        add(
            Kind::Header,
            "",
            name,
            values.map(|value| value.map(|value| value.clone().unwrap_or("null".to_owned()))),
        );
    }
    add(Kind::Value, TOMBSTONE, "", both.map(|side| side.is_null_text.then(|| "null".to_owned())));
    for (section, members) in unequal(both.map(|side| Some(&side.fields))) {
        unequal(members).for_each(|(name, values)| {
            add(Kind::Value, section, name, values.map(Option::<&String>::cloned))
        });
    }
    found
}

/// Where the other programs write what SELECT would not show. Both values are JSON.
fn known_fault(envelope: Envelope, column: &Column, ours: &str, theirs: &str) -> Option<&'static str> {
    use ColumnType as T;
    let is_debezium = !envelope.has_own_values();
    let texts = [ours, theirs].map(|json| serde_json::from_str::<String>(json).ok());
    let numbers = [ours, theirs].map(|json| json.trim_matches('"').parse::<f64>().ok());
    let skeleton = |text: &str| String::from_iter(text.chars().filter(|c| c.is_ascii() && *c != '?'));
    let document = |text: &str| serde_json::from_str::<Value>(text).ok();
    let is_mapped_wrongly = column
        .collation
        .as_ref()
        .is_some_and(|own| ["latin1", "gbk", "gb18030", "euckr", "utf16"].contains(&own.charset()));
    Some(match (&column.ty, &texts, numbers) {
        _ if is_debezium && ours == "null" && column.default.is_some() => {
            "it sends a column's default in the place of NULL"
        }
        (T::Json, [Some(ours), Some(theirs)], _)
            if document(ours).is_some() && document(ours) == document(theirs) =>
        {
            "it spells the same JSON document in another way than SELECT"
        }
        (T::Float { .. }, _, [Some(ours), Some(theirs)]) if ours as f32 == theirs as f32 => {
            "it gives a FLOAT other digits than SELECT"
        }
        (T::Date | T::DateTime { .. }, _, [Some(ours), Some(theirs)])
            if is_debezium
                && theirs > ours
                && [1.0, 864e5, 864e8]
                    .iter()
                    .any(|unit| (-719_528.0..DAYS_TO_YEAR_100).contains(&(ours / unit))) =>
        {
            "it moves a year below 100 to around 2000"
        }
        (T::Enum(labels) | T::Set(labels), [Some(_), Some(_)], _)
            if is_debezium
                && labels
                    .names
                    .iter()
                    .any(|label| label.contains(|c| matches!(c, ',' | '\\' | '\u{10000}'..))) =>
        {
            "it garbles labels that have a comma, a backslash or an emoji"
        }
        (_, [Some(ours), Some(theirs)], _)
            if is_mapped_wrongly && !ours.is_ascii() && skeleton(ours) == skeleton(theirs) =>
        {
            "it maps some characters of this character set in another way than MySQL"
        }
        _ => return None,
    })
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(LONGEST_EXAMPLE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Of two long values, the parts in which they begin to differ.
fn excerpts(both: [Option<String>; 2]) -> [Option<String>; 2] {
    let [Some(ours), Some(theirs)] = &both else { return both.map(|text| text.map(shortened)) };
    let same = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count();
    let skipped = same.saturating_sub(LONGEST_EXAMPLE / 2);
    let mark = if skipped > 0 { "…" } else { "" };
    [ours, theirs].map(|text| Some(shortened(mark.chars().chain(text.chars().skip(skipped)).collect())))
}

pub(super) struct Judge<'a> {
    envelope: Envelope,
    rules: Rules<'a>,
    checkpoint: &'a Checkpoint,
    /// The table of each topic that has just one.
    owners: HashMap<String, Option<TableName>>,
    pub tables: BTreeMap<String, TableComparison>,
}

impl<'a> Judge<'a> {
    pub fn new(settings: &'a Settings, checkpoint: &'a Checkpoint) -> Self {
        let rules = Rules { all: &settings.rules, filter: &checkpoint.head.filter };
        let mut owners = HashMap::new();
        for name in checkpoint.captured() {
            let topic = settings.topic_of(rules.topic(name).unwrap_or(&settings.topic), name).0;
            owners.entry(topic).and_modify(|owner| *owner = None).or_insert(Some(name.clone()));
        }
        let skipped = checkpoint.aside.iter().map(|(name, aside)| {
            (
                name.to_string(),
                TableComparison { skipped: Some(aside.fault.what.clone()), ..TableComparison::default() },
            )
        });
        Self { envelope: settings.format.envelope, rules, checkpoint, owners, tables: skipped.collect() }
    }

    /// The topics of the captured tables.
    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.owners.keys()
    }

    fn name(&self, sample: &Sample) -> Option<TableName> {
        sample.table(self.envelope).or_else(|| self.owners.get(&sample.topic)?.clone())
    }

    /// Whether two messages can be of one table.
    pub fn are_related(&self, ours: &Sample, theirs: &Sample) -> bool {
        self.name(ours).zip(self.name(theirs)).is_none_or(|(ours, theirs)| ours == theirs)
    }

    fn definition(&self, sample: &Sample) -> Option<&'a Table> {
        self.checkpoint.catalog.table(&self.name(sample)?).map(|table| &**table)
    }

    pub fn counts(&mut self, sample: &Sample) -> &mut TableComparison {
        let label = self.name(sample).map_or(sample.topic.clone(), |name| name.to_string());
        self.tables.entry(label).or_default()
    }

    /// Whether the other program's value may be one that a rule hides. Without a column, that is any of the row's.
    fn may_be_hidden(&self, sample: &Sample, column: Option<&str>) -> bool {
        let Some(table) = self.definition(sample) else { return self.rules.all.iter().any(Rule::hides) };
        let hiding = self.rules.hiding(table);
        !hiding.is_empty()
            && !column.and_then(|name| table.column_index(name)).is_some_and(|at| hiding.shown()[at])
    }

    fn example(&self, sample: &Sample, live: Option<&Sample>) -> Example {
        let at = live.and_then(|live| {
            let partition = live.partition.map_or(String::new(), |at| format!(", partition {at}"));
            Some(format!("{}{partition}, offset {}", live.topic, live.stored?.0))
        });
        let key = sample.row_key().filter(|_| sample.stored.is_none() || !self.may_be_hidden(sample, None));
        let bare = |key: String| {
            serde_json::from_str::<Value>(&key)
                .ok()
                .and_then(|key| key.get("payload").map(Value::to_string))
                .unwrap_or(key)
        };
        Example { key: key.map(bare).map(shortened), at, tailrace: None, live: None }
    }

    /// Notes a message that only one side has, or that the live side has again.
    pub fn single(&mut self, kind: Kind, sample: &Sample) {
        let example = self.example(sample, sample.stored.map(|_| sample));
        let counts = self.counts(sample);
        match kind {
            Kind::Missing => counts.missing += 1,
            _ if counts.skipped.is_some() => return,
            Kind::Extra => counts.extra += 1,
            _ => {}
        }
        counts.note(kind, "", (kind == Kind::Repeated).then_some("it delivers at least once"), || example);
    }

    /// Notes how a message differs from the live one for its change, and returns whether known faults explain all of that.
    pub fn pair(&mut self, ours: &Sample, theirs: &Sample) -> bool {
        let table = self.definition(ours);
        let mut is_known = true;
        let mut seen = BTreeSet::new();
        for Difference { kind, section, name, ours: own, theirs: other } in differences(ours, theirs) {
            let is_column = kind == Kind::Value
                && (IMAGES.contains(&section) || self.envelope == Envelope::FlatJson && section.is_empty());
            let column = table.and_then(|table| Some(&table.columns[table.column_index(name)?]));
            let known = match (column, own.as_deref(), other.as_deref()) {
                (Some(column), Some(own), Some(other)) if is_column => {
                    known_fault(self.envelope, column, own, other)
                }
                (Some(Column { ty: ColumnType::Json, .. }), ..) if section == "sqlType" => {
                    Some("it gives a JSON column that is NULL another type")
                }
                (_, None, Some("null")) if section == TOMBSTONE => {
                    Some("it sends the text `null` in the place of an unwrapped delete's tombstone")
                }
                _ => None,
            };
            is_known &= known.is_some();
            let label = if is_column || section.is_empty() {
                name.to_owned()
            } else {
                format!("{section}.{name}").trim_end_matches('.').to_owned()
            };
            if !seen.insert((kind, label.clone(), known)) {
                continue;
            }
            let is_withheld = !matches!(kind, Kind::Topic | Kind::Partition)
                && self.may_be_hidden(ours, is_column.then_some(name));
            let other =
                other.map(
                    |text| if is_withheld { "(withheld, since a rule may hide it)".to_owned() } else { text },
                );
            let [tailrace, live] = excerpts([own, other]);
            let example = Example { tailrace, live, ..self.example(ours, Some(theirs)) };
            self.counts(ours).note(kind, &label, known, || example);
        }
        let counts = self.counts(ours);
        *if is_known { &mut counts.known } else { &mut counts.different } += 1;
        is_known
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{Collation, ColumnDefault};

    use super::*;

    #[test]
    fn a_known_fault_excuses_only_its_own_kind_of_difference() {
        let plain = |ty| Column::new("c", ty);
        let int = || ColumnType::Int { bytes: 4, unsigned: false };
        let with_default = Column { default: Some(ColumnDefault::Text("5".to_owned())), ..plain(int()) };
        let latin1 = Column {
            collation: Some(Collation::new("latin1_bin")),
            ..plain(ColumnType::VarChar { length: 9 })
        };
        for (column, excused, other) in [
            (with_default, ["null", "5"], ["5", "null"]),
            (plain(ColumnType::Json), [r#""{\"a\": 1}""#, r#""{\"a\":1}""#], [r#""[1]""#, r#""[2]""#]),
            (plain(ColumnType::Float { digits: None }), ["1.1", "1.100000023841858"], ["1.1", "1.2"]),
            (plain(ColumnType::Date), ["-719162", "11323"], ["-1", "11323"]),
            (latin1, [r#""a\u0081""#, r#""a?""#], [r#""é1""#, r#""é2""#]),
        ] {
            let is_known = |[ours, theirs]: [&str; 2]| {
                known_fault(Envelope::DebeziumJson, &column, ours, theirs).is_some()
            };
            assert!(is_known(excused) && !is_known(other), "{excused:?}");
        }
        assert_eq!(known_fault(Envelope::DebeziumJson, &plain(int()), "null", "5"), None);
    }
}
