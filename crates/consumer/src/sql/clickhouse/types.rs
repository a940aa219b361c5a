//! Each column's type in ClickHouse, and the expression that makes it of the value's text.

use tailrace_format::{BinaryForm, DateTimeForm, DecimalForm, Fallback, Field, Form, Temporal};
use tailrace_model::{Column, ColumnType, TableName, Unit, Zone};

use super::dates;
use super::quoting::literal;
use crate::sql::schema::PublishedSchema;

pub(super) fn zone_name(zone: Zone) -> String {
    match zone {
        Zone::Fixed(0) => "'UTC'".to_owned(),
        // The sign of these names is the opposite of the offset's.
        Zone::Fixed(offset) if offset % 3600 == 0 && offset >= -12 * 3600 => {
            format!("'Etc/GMT{:+}'", -offset / 3600)
        }
        Zone::Fixed(_) => format!("'Fixed/UTC{zone}:00'"),
        Zone::Named(_) => format!("'{zone}'"),
    }
}

/// Without `Nullable`.
fn bare_type(column: &Column, form: Form, zone: Zone) -> String {
    use ColumnType as T;
    match column.ty {
        T::Int { bytes, unsigned } => {
            format!("{}Int{}", if unsigned { "U" } else { "" }, 8 * bytes.next_power_of_two())
        }
        T::Float { .. } => "Float32".to_owned(),
        T::Double { .. } => "Float64".to_owned(),
        T::Decimal { precision, scale } => format!("Decimal({precision}, {scale})"),
        T::Bit { bits: 1 } => "Bool".to_owned(),
        T::Bit { .. } => "UInt64".to_owned(),
        T::Year => "UInt16".to_owned(),
        T::Date => "Date32".to_owned(),
        T::Time { .. } => "Int64".to_owned(),
        T::DateTime { fraction } => format!("DateTime64({fraction}, {})", zone_name(zone)),
        T::Timestamp { fraction } => format!("DateTime64({fraction}, 'UTC')"),
        T::Vector { .. } if form == Form::Vector => "Array(Float32)".to_owned(),
        _ => "String".to_owned(),
    }
}

fn temporal(it: &str, ty: &ColumnType, form: Temporal, zone: Zone, is_wall: bool) -> String {
    let here = zone_name(zone);
    let bare = format!("replaceAll({it}, 'Z', '')");
    let parsed = |text: &str, zone: &str| format!("toDateTime64OrNull({text}, 6, {zone})");
    let micros = |unit| match unit {
        Unit::Millis => format!("toInt64OrNull({it}) * 1000"),
        Unit::Micros => format!("toInt64OrNull({it})"),
        Unit::Nanos => format!("intDiv(toInt64OrNull({it}), 1000)"),
    };
    match (ty, form) {
        (ColumnType::Date, Temporal::Count { .. }) => {
            format!("addDays(toDate32('1970-01-01'), toInt32OrNull({it}))")
        }
        (ColumnType::Date, _) => format!("toDate32OrNull(left({it}, 10))"),
        (ColumnType::Time { .. }, Temporal::Count { unit, .. }) => micros(unit),
        (_, Temporal::TimeOfDay) => micros(Unit::Millis),
        (ColumnType::Time { .. }, _) => {
            let part = |at| format!("splitByChar(':', ifNull({bare}, ''))[{at}]");
            format!(
                "if(startsWith({it}, '-'), -1, 1) * toInt64(toInt64(abs(toInt32OrNull({})) * 3600 + toInt32OrNull({}) * 60) * 1000000 \
                 + toInt64(toDecimal64OrNull({}, 6) * 1000000))",
                part(1),
                part(2),
                part(3)
            )
        }
        (_, Temporal::Count { unit, .. }) => {
            let instant = format!("fromUnixTimestamp64Micro({}, 'UTC')", micros(unit));
            if is_wall { parsed(&format!("toString({instant})"), &here) } else { instant }
        }
        (_, Temporal::Wall { zone, .. }) => parsed(it, &zone_name(zone)),
        (ColumnType::DateTime { .. }, Temporal::Text { .. }) => parsed(it, &here),
        (_, Temporal::Trimmed { .. }) if is_wall => parsed(&bare, &here),
        _ => parsed(&bare, "'UTC'"),
    }
}

/// The column's type, and an expression of that type. `it` is the value's text, or NULL.
pub(super) fn conversion(
    it: &str,
    column: &Column,
    field: &Field,
    table: &TableName,
    schema: &PublishedSchema,
) -> (String, String) {
    use ColumnType as T;
    let zone = schema.zone;
    let is_wall = schema.options.datetime() == DateTimeForm::WallClock;
    let ty = bare_type(column, field.form, zone);
    let bytes = format!("base64Decode({it})");
    let is_bytes = matches!(column.ty, T::Spatial(_) | T::Vector { .. }) || column.is_binary();
    let array = |names: &[String]| {
        format!("[{}]", names.iter().map(|name| literal(name)).collect::<Vec<_>>().join(", "))
    };
    let unscaled = |target: &str| {
        let padded = |byte| format!("reverse(leftPad(ifNull({bytes}, ''), 32, unhex('{byte}')))");
        format!(
            "if(isNull({it}), NULL, reinterpret(if({bytes} >= unhex('80'), {}, {}), '{target}'))",
            padded("ff"),
            padded("00")
        )
    };
    let value = match (&column.ty, field.form) {
        (_, Form::Temporal(form)) => {
            let mut value = temporal(it, &column.ty, form, zone, is_wall);
            let is_text = matches!(form, Temporal::Text { .. } | Temporal::Wall { .. });
            if is_text && field.fallback == Fallback::Text && !matches!(column.ty, T::Time { .. }) {
                value = format!("if({}, {value}, NULL)", dates::is_on_calendar(it));
            }
            if let T::Date | T::DateTime { .. } = column.ty {
                let shown_in = zone_name(if is_wall { Zone::UTC } else { zone });
                let is_moved = dates::is_moved(it, &column.ty, form, &shown_in);
                value = dates::guarded(&value, &is_moved, schema, table, &column.name);
            }
            value
        }
        (T::Decimal { scale, .. }, Form::Decimal(DecimalForm::Base64)) => {
            unscaled(&format!("Decimal256({scale})"))
        }
        (_, Form::Decimal(DecimalForm::Base64)) => unscaled("Int256"),
        (_, Form::Wrapped) => format!("reinterpretAsUInt64(toInt64({it}))"),
        (_, Form::Bits { .. }) => format!("reinterpretAsUInt64({bytes})"),
        (T::Enum(labels), Form::Digits(_)) => {
            format!("if(isNull({it}), NULL, {}[toUInt16OrZero({it})])", array(&labels.names))
        }
        (T::Set(labels), Form::Digits(_)) => {
            let chosen = format!(
                "arrayMap(bit -> {}[bit + 1], bitPositionsToArray(toUInt64OrZero(ifNull({it}, ''))))",
                array(&labels.names)
            );
            format!("if(isNull({it}), NULL, arrayStringConcat({chosen}, ','))")
        }
        (_, Form::List) => format!(
            "if(isNull({it}), NULL, arrayStringConcat(JSONExtract(ifNull({it}, ''), 'Array(String)'), ','))"
        ),
        (_, Form::Spatial { .. }) => format!("base64Decode(JSONExtractString({it}, 'wkb'))"),
        (_, Form::Vector) => return (ty, format!("JSONExtract(ifNull({it}, ''), 'Array(Float32)')")),
        (T::Enum(_) | T::Set(_), _) | (_, Form::Wkt) => it.to_owned(),
        (_, Form::Latin1) if is_bytes => format!("convertCharset({it}, 'UTF-8', 'ISO-8859-1')"),
        (_, Form::Binary(BinaryForm::Hex)) => format!("unhex({it})"),
        (_, Form::Binary(BinaryForm::Base64UrlSafe)) => format!("base64Decode(translate({it}, '-_', '+/'))"),
        _ if is_bytes => bytes,
        _ => it.to_owned(),
    };
    let nullable = format!("Nullable({ty})");
    let may_be_invalid = matches!(column.ty, T::Date | T::DateTime { .. } | T::Timestamp { .. });
    let value = format!("CAST({value} AS {nullable})");
    if column.nullable || may_be_invalid {
        return (nullable, value);
    }
    // A message from before the column was added, or after it was dropped, must not block the topic.
    let value = format!("ifNull({value}, defaultValueOfTypeName({}))", literal(&ty));
    (ty, value)
}
