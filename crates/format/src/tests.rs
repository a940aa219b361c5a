use std::sync::Arc;

use tailrace_model::*;

use crate::*;

fn table(second_column: &str) -> Arc<Table> {
    let id = Column { nullable: false, ..Column::new("id", ColumnType::Int { bytes: 4, unsigned: false }) };
    let key = Index {
        name: "PRIMARY".into(),
        kind: IndexKind::Primary,
        parts: vec![IndexPart::Column("id".into())],
    };
    let columns = vec![id, Column::new(second_column, ColumnType::DateTime { fraction: 0 })];
    Arc::new(Table { indexes: vec![key], ..Table::new(TableName::new("shop", "or\"ders"), columns, None) })
}

/// Each message of an update from id 7 to id 8, as `key value header`.
fn key_change(options: FormatOptions) -> Vec<String> {
    let mut encoder = Encoder::new("p", options, "+08:00".parse().unwrap());
    let plan = encoder.plan(crate::Projection::whole(table("time")), &["p"]).unwrap();
    let mut rows = RowBuf::default();
    let time = Value::DateTime(DateTime::parse(b"2024-03-01 08:00:00").unwrap());
    for value in [Value::Int(7), time, Value::Int(8), Value::Null] {
        rows.push(value);
    }
    let [before, after] = rows.rows(2).collect::<Vec<_>>()[..] else { panic!("two rows were pushed") };
    encoder.begin(&plan, &Origin { file: "b.1", offset: 4, xid: Some(88), ..Origin::default() }, 0);
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or(b"-").to_vec()).unwrap();
    let mut lines = Vec::new();
    let mut emit = |draft: Draft<'_>| {
        let message = draft.message();
        lines.push(format!(
            "{} {} {}",
            text(message.key),
            text(message.value),
            text(message.headers.iter().find_map(|header| header.value))
        ));
        Ok(())
    };
    encoder.change(&plan, &Change::Update { before, after }, Place::default(), &mut emit).unwrap();
    lines
}

#[test]
fn bytes_that_are_made_ahead_give_the_same_message_and_serve_no_other_plan() {
    use Envelope::*;
    let mut rows = RowBuf::default();
    for time in ["2024-03-01 08:00:00", "2024-03-02 09:00:00", "2024-02-30 08:00:00"] {
        rows.push(Value::Int(7));
        rows.push(Value::DateTime(DateTime::parse(time.as_bytes()).unwrap()));
    }
    let [row, other, unreal] = [0, 2, 4].map(|at| rows.slice(at..at + 2));
    for envelope in [DebeziumJson, ChangelogJson, MaxwellJson, CanalJson, OggJson, FlatJson, Avro, Protobuf] {
        let encoder = || Encoder::new("p", FormatOptions { envelope, ..FormatOptions::default() }, Zone::UTC);
        let plans = [(); 2].map(|()| encoder().plan(Projection::whole(table("time")), &["p"]).unwrap());
        let message = |plan, row: Row<'_>| {
            let (mut encoder, mut value) = (encoder(), Vec::new());
            encoder.begin(plan, &Origin::default(), 0);
            let mut emit = |draft: Draft<'_>| {
                value.extend_from_slice(draft.value.unwrap());
                Ok(())
            };
            encoder.change(plan, &Change::Insert(row), Place::default(), &mut emit).unwrap();
            value
        };
        let mut bytes = Vec::new();
        plans[0].encode_row(row, &mut bytes, &mut RowScratch::default()).unwrap();
        let encoding = plans[0].encoding(&bytes);
        // With another row's values, only the bytes can give the first row's message.
        let carrier = other.with_encoding(Some(&encoding));
        assert_eq!(message(&plans[0], carrier), message(&plans[0], row), "{envelope:?}");
        assert_eq!(message(&plans[1], carrier), message(&plans[1], other), "{envelope:?}");
        assert_eq!(plans[0].encode_row(unreal, &mut bytes, &mut RowScratch::default()), None, "{envelope:?}");
    }
}

#[test]
fn changelog_splits_an_update_and_writes_its_nulls() {
    let names = r#""db":"shop","tableName":"or\"ders""#;
    assert_eq!(
        key_change(FormatOptions { envelope: Envelope::ChangelogJson, ..FormatOptions::default() }),
        [
            format!(
                r#"{{{names},"id":7}} {{"op":"d","before":{{"id":7,"time":1709251200000,{names}}},"after":null}} -"#
            ),
            format!(
                r#"{{{names},"id":8}} {{"op":"c","before":null,"after":{{"id":8,"time":null,{names}}}}} -"#
            ),
        ]
    );
}

#[test]
fn a_key_change_is_a_delete_a_tombstone_and_an_insert() {
    for schemas in [false, true] {
        let lines = key_change(FormatOptions { schemas, ..FormatOptions::default() });
        assert!(lines[0].contains(r#""op":"d""#) && lines[0].ends_with(r#" {"id":8}"#), "{}", lines[0]);
        assert!(lines[1].ends_with(r#" - {"id":8}"#), "{}", lines[1]);
        assert!(lines[2].contains(r#""op":"c""#) && lines[2].ends_with(r#" {"id":7}"#), "{}", lines[2]);
    }
}

#[test]
fn a_column_named_like_an_added_member_is_refused() {
    let options = FormatOptions { envelope: Envelope::ChangelogJson, ..FormatOptions::default() };
    let error = Encoder::new("p", options, Zone::UTC)
        .plan(crate::Projection::whole(table("db")), &["t"])
        .unwrap_err();
    assert!(error.to_string().contains("format.db_field"));
}

#[test]
fn numbers_take_the_forms_that_java_gives() {
    let base64 = Form::Decimal(DecimalForm::Base64);
    for (form, value, expected) in [
        (Form::Natural, Value::Double(1e10), "1.0E10"),
        (Form::Natural, Value::Double(9_999_999.0), "9999999.0"),
        (Form::Natural, Value::Double(0.001), "0.001"),
        (Form::Natural, Value::Double(-9.5e-4), "-9.5E-4"),
        (Form::Natural, Value::Float(16_777_216.0), "1.6777216E7"),
        (Form::Rounded { places: 3 }, Value::Float(5.61), "5.61"),
        (base64, Value::Decimal("12.34"), "\"BNI=\""),
        (base64, Value::Decimal("0.00"), "\"AA==\""),
        (base64, Value::Decimal("1.28"), "\"AIA=\""),
        (base64, Value::Decimal("-1.28"), "\"gA==\""),
    ] {
        let mut out = Vec::new();
        assert!(form.write(value, &mut out).is_ok());
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
