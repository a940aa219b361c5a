//! State that a release has stored must open whole in every later one. A new format adds files here, and no file ever
//! changes. Those of format 1 were written by commit 060f9ec.

use std::process::Command;

use serde_json::Value;
use tailrace_model::{Records, TableName};
use tailrace_state::{Checkpoint, Progress, import};

fn data(record: &[u8]) -> Value {
    serde_json::from_slice::<Value>(record).unwrap()["data"].take()
}

/// Whether `new` has every field of `old`, with its value.
fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        // The migration takes the statement out of the reason.
        (Value::Object(old), Value::Object(new)) if old.contains_key("unknown") => new["unknown"].is_string(),
        (Value::Object(old), Value::Object(_)) => old.iter().all(|(name, value)| keeps(value, &new[name])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| keeps(a, b))
        }
        _ => old == new,
    }
}

fn opens_whole(records: &Records) -> Checkpoint {
    let checkpoint = Checkpoint::from_records(records).unwrap().unwrap();
    let rewritten = checkpoint.to_records();
    assert!(rewritten.keys().eq(records.keys()));
    for (key, record) in records {
        assert!(keeps(&data(record), &data(&rewritten[key])), "{key}: {}", data(&rewritten[key]));
    }
    checkpoint
}

fn state_topic() -> Records {
    let mut records = Records::new();
    for (key, value) in include_str!("format-1/topic.tsv").lines().filter_map(|line| line.split_once('\t')) {
        match value {
            _ if key == "owner" => None,
            "NULL" => records.remove(key),
            _ => records.insert(key.to_owned(), value.into()),
        };
    }
    records
}

#[test]
fn the_exports_and_the_state_topic_of_format_1_open_whole() {
    let first = opens_whole(&import(include_str!("format-1/first.json")).unwrap());
    let name = TableName::new("shop", "orders");
    assert_eq!(first.catalog.table(&name).unwrap().key(), [0, 1, 2]);
    assert!(matches!(first.snapshots[&name].progress, Progress::Through(_)));

    let all = [import(include_str!("format-1/export.json")).unwrap(), state_topic()];
    assert!(all.iter().map(opens_whole).all(|checkpoint| checkpoint.head.lacks_layouts));
    let text: String = all.iter().flatten().map(|(key, record)| format!("{key}{}", data(record))).collect();
    for field in
        "output version era repaired partial records sealed then_repeat past aside history vacated".split(' ')
    {
        assert!(text.contains(&format!("\"{field}\":")), "no fixture has `{field}`");
    }
}

#[test]
fn the_state_folder_of_format_1_opens_whole_and_loses_a_quoted_default() {
    let (folder, archive) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1/folder.tar.gz"));
    assert!(Command::new("tar").args(["-xzf", archive, "-C"]).arg(folder.path()).status().unwrap().success());
    let stored = sled::open(folder.path().join("sled")).unwrap();
    let entries = stored.iter().map(Result::unwrap);
    let records: Records =
        entries.map(|(key, value)| (String::from_utf8(key.to_vec()).unwrap(), value.to_vec())).collect();
    assert_eq!(records, import(include_str!("format-1/export.json")).unwrap());
    let quotes =
        |records: &Records| records.values().any(|record| data(record).to_string().contains("DEFAULT 4711"));
    assert!(quotes(&records) && !quotes(&opens_whole(&records).to_records()));
}

#[test]
fn format_2_opens_unchanged() {
    for export in [include_str!("format-2/export.json"), include_str!("format-2/repairs.json")] {
        let records = import(export).unwrap();
        assert_eq!(opens_whole(&records).to_records(), records);
    }
}
