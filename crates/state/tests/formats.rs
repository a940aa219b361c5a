//! State that a release has stored must open whole in every later one. A new format adds a file here, and
//! no file ever changes.

use tailrace_model::TableName;
use tailrace_state::{Checkpoint, Progress, import};

#[test]
fn format_1_opens_whole() {
    let records = import(include_str!("format-1.json")).unwrap();
    let checkpoint = Checkpoint::from_records(&records).unwrap().unwrap();
    let name = TableName::new("shop", "orders");
    assert_eq!(checkpoint.catalog.table(&name).unwrap().key(), [0, 1, 2]);
    assert!(matches!(checkpoint.snapshots[&name].progress, Progress::Through(_)));
    assert_eq!(checkpoint.to_records(), records);
}
