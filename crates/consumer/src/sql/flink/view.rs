//! A view of the printed SQL, for the statements that copy it.

use std::ops::RangeInclusive;

use tailrace_format::{Form, PublishedTable, Temporal};
use tailrace_model::{Column, ColumnType, TableName, Unit, Zone, quote_name};

use super::clauses::literal;

pub struct ViewColumn {
    pub name: String,
    pub ty: String,
    /// What a copy selects for it, and the type of that, in a session whose zone is UTC. A TIME is its text, and a
    /// TIMESTAMP an instant, whatever the messages have.
    pub copied: (String, String),
    /// For a DATETIME that is an instant there, the same for the wall clock that MySQL has.
    pub wall_clock: Option<(String, String)>,
    pub is_nullable: bool,
    /// The most characters or bytes of a string, or the digits of a time's fraction.
    pub length: Option<u32>,
    /// The whole parts that a number can have.
    pub range: Option<RangeInclusive<i128>>,
}

/// The values of an integer of this many bytes.
pub fn integer_range(bytes: u8, unsigned: bool) -> RangeInclusive<i128> {
    let count = 1 << (8 * bytes.clamp(1, 8));
    if unsigned { 0..=count - 1 } else { -count / 2..=count / 2 - 1 }
}

/// The whole numbers of this many digits, of which it counts 38 at most.
pub fn digits_range(digits: u32) -> RangeInclusive<i128> {
    let most = 10_i128.pow(digits.min(38)) - 1;
    -most..=most
}

pub struct View {
    pub name: TableName,
    pub columns: Vec<ViewColumn>,
    pub key: Vec<String>,
}

/// `[-]HH:MM:SS.ffffff`, whose hours can have three digits.
fn time_text(count: &str, unit: Unit) -> String {
    let micros = match unit {
        Unit::Millis => format!("ABS({count}) * 1000"),
        Unit::Micros => format!("ABS({count})"),
        Unit::Nanos => format!("ABS({count}) / 1000"),
    };
    let part = |divisor: u64, modulus: u64, digits: u8| {
        format!("LPAD(CAST(MOD({micros} / {divisor}, {modulus}) AS STRING), {digits}, '0')")
    };
    format!(
        "CONCAT(REPEAT('-', CASE WHEN {count} < 0 THEN 1 ELSE 0 END), REGEXP_REPLACE({}, '^0', ''), ':', {}, ':', {}, '.', {})",
        part(3_600_000_000, 1000, 3),
        part(60_000_000, 60, 2),
        part(1_000_000, 60, 2),
        part(1, 1_000_000, 6)
    )
}

/// A wall clock of one zone as that of another. CONVERT_TZ has no fractions, so it gives only the difference.
fn shifted(clock: &str, zones: [Zone; 2]) -> String {
    let [from, to] = zones.map(|zone| match zone.to_string() {
        offset if offset.starts_with(['+', '-']) => literal(&format!("GMT{offset}")),
        name => literal(&name),
    });
    if from == to {
        return clock.to_owned();
    }
    let whole = format!("DATE_FORMAT({clock}, 'yyyy-MM-dd HH:mm:ss')");
    let seconds = format!(
        "TIMESTAMPDIFF(SECOND, CAST({whole} AS TIMESTAMP(0)), CAST(CONVERT_TZ({whole}, {from}, {to}) AS TIMESTAMP(0)))"
    );
    format!("TIMESTAMPADD(SECOND, {seconds}, {clock})")
}

impl ViewColumn {
    /// `zone` is that of DATETIME values.
    fn new(column: &Column, form: Form, ty: String, zone: Zone) -> Self {
        let own = quote_name(&column.name);
        let text = |unit| (time_text(&own, unit), "STRING".to_owned());
        let copied = match (&column.ty, form) {
            (ColumnType::Time { .. }, Form::Temporal(Temporal::Count { unit, .. })) => text(unit),
            (_, Form::Temporal(Temporal::TimeOfDay)) => text(Unit::Millis),
            (ColumnType::Timestamp { .. }, Form::Temporal(Temporal::Wall { fraction, zone })) => {
                let instant = format!("TIMESTAMP_LTZ({fraction})");
                (format!("CAST({} AS {instant})", shifted(&own, [zone, Zone::UTC])), instant)
            }
            _ => (own.clone(), ty.clone()),
        };
        let wall_clock =
            (matches!(column.ty, ColumnType::DateTime { .. }) && ty.contains("_LTZ")).then(|| {
                let plain = ty.replace("_LTZ", "");
                (shifted(&format!("CAST({own} AS {plain})"), [Zone::UTC, zone]), plain)
            });
        let length = match column.ty {
            ColumnType::Char { length } | ColumnType::VarChar { length } => Some(length),
            ColumnType::Time { fraction }
            | ColumnType::DateTime { fraction }
            | ColumnType::Timestamp { fraction } => Some(fraction.into()),
            ColumnType::Text { length_bytes } => u32::try_from(*integer_range(length_bytes, true).end()).ok(),
            // That is the most that MySQL can send.
            ColumnType::Json => Some(1 << 30),
            _ => None,
        };
        let range = match column.ty {
            ColumnType::Int { bytes, unsigned } => {
                Some(integer_range(bytes, unsigned && form != Form::Wrapped))
            }
            ColumnType::Decimal { precision, scale } => {
                Some(digits_range(precision.saturating_sub(scale).into()))
            }
            _ => None,
        };
        Self {
            name: column.name.clone(),
            ty,
            copied,
            wall_clock,
            is_nullable: column.nullable,
            length,
            range,
        }
    }
}

impl View {
    /// `types` are those of its columns, in their order.
    pub(super) fn new(table: &PublishedTable, types: Vec<String>, zone: Zone) -> Self {
        let columns = table
            .plan
            .fields()
            .zip(types)
            .map(|((column, field), ty)| ViewColumn::new(column, field.form, ty, zone));
        let key = table.key().into_iter().map(str::to_owned).collect();
        Self { name: table.name().clone(), columns: columns.collect(), key }
    }
}
