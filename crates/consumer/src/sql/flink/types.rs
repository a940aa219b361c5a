//! For each way of writing a column, the type that Flink can read it as, and what makes of that the right one.

use tailrace_format::{BinaryForm, DecimalForm, Fallback, Field, Form, Temporal};
use tailrace_model::{Column, ColumnType, Labels, Unit};

use super::clauses::literal;

/// Stands for the column in an expression.
pub(super) const IT: char = '\0';
const MOST_DIGITS: u8 = 38;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reading {
    pub declared: String,
    /// A suffix for its name, an expression and that expression's type.
    pub computed: Option<(&'static str, String, String)>,
    /// The `timestamp-format.standard` that it needs.
    pub standard: Option<&'static str>,
    /// The expression is right only in a session whose zone is UTC.
    pub needs_utc: bool,
    pub warning: Option<&'static str>,
}

impl Reading {
    pub fn of(declared: impl Into<String>) -> Self {
        Self { declared: declared.into(), ..Self::default() }
    }

    /// In `expression`, `#` is the column.
    fn then(self, suffix: &'static str, expression: &str, ty: impl Into<String>) -> Self {
        Self { computed: Some((suffix, expression.replace('#', &IT.to_string()), ty.into())), ..self }
    }

    fn warning(self, text: &'static str) -> Self {
        Self { warning: Some(text), ..self }
    }

    pub fn final_type(&self) -> &str {
        self.computed.as_ref().map_or(&self.declared, |(.., ty)| ty)
    }

    /// For a column that must be declared STRING, since the format can't be told its type.
    pub fn through_text(self) -> Self {
        let parsed = match self.declared.split(['(', '<']).next().unwrap_or_default() {
            "STRING" => return self,
            "ROW" | "ARRAY" => return Self::of("STRING"),
            "BYTES" => format!("CAST(FROM_BASE64({IT}) AS BYTES)"),
            "TIMESTAMP_LTZ" => {
                format!("TRY_CAST(REPLACE(REPLACE({IT}, 'T', ' '), 'Z', '') AS {})", self.declared)
            }
            _ => format!("TRY_CAST({IT} AS {})", self.declared),
        };
        let needs_utc = self.needs_utc || self.declared.starts_with("TIMESTAMP_LTZ");
        let computed = match self.computed {
            Some((suffix, expression, ty)) => (suffix, expression.replace(IT, &parsed), ty),
            None => ("value", parsed, self.declared),
        };
        Self { declared: "STRING".to_owned(), computed: Some(computed), standard: None, needs_utc, ..self }
    }
}

pub fn integer(bytes: u8, unsigned: bool) -> &'static str {
    match (bytes, unsigned) {
        (1, false) => "TINYINT",
        (1, true) | (2, false) => "SMALLINT",
        (2 | 3, _) | (4, false) => "INT",
        (4, true) | (_, false) => "BIGINT",
        (_, true) => "DECIMAL(20,0)",
    }
}

fn number(ty: &ColumnType) -> &'static str {
    match *ty {
        ColumnType::Int { bytes, unsigned } => integer(bytes, unsigned),
        ColumnType::Bit { bits } => integer(8, bits == 64),
        ColumnType::Float { .. } => "FLOAT",
        ColumnType::Double { .. } => "DOUBLE",
        ColumnType::Year => "INT",
        _ => "STRING",
    }
}

/// Canal's index or mask as labels.
fn labels(Labels { names, .. }: &Labels, is_set: bool) -> Reading {
    let names = names.iter().map(|name| literal(&name.replace(IT, "\u{fffd}"))).enumerate();
    let (declared, expression) = if is_set {
        // Flink's literals end at BIGINT.
        let power = |at: usize| {
            if at < 63 {
                (1_u64 << at).to_string()
            } else {
                format!("CAST('{}' AS DECIMAL(20,0))", 1_u128 << at)
            }
        };
        let member =
            |(at, name)| format!(", CASE WHEN MOD({IT}, {}) >= {} THEN {name} END", power(at + 1), power(at));
        (
            "DECIMAL(20,0)",
            format!(
                "CASE WHEN {IT} IS NOT NULL THEN CONCAT_WS(','{}) END",
                names.map(member).collect::<String>()
            ),
        )
    } else {
        (
            "INT",
            format!(
                "CASE {IT} WHEN 0 THEN ''{} END",
                names.map(|(at, name)| format!(" WHEN {} THEN {name}", at + 1)).collect::<String>()
            ),
        )
    };
    Reading {
        computed: Some(("label", format!("CAST({expression} AS STRING)"), "STRING".to_owned())),
        ..Reading::of(declared)
    }
}

fn temporal(ty: &ColumnType, form: Temporal, is_wall: bool) -> Reading {
    let standard = |declared: String, standard| Reading { standard: Some(standard), ..Reading::of(declared) };
    match (ty, form) {
        (ColumnType::Date, Temporal::Count { .. }) => {
            Reading::of("INT").then("date", "TIMESTAMPADD(DAY, #, DATE '1970-01-01')", "DATE")
        }
        (ColumnType::Date, Temporal::Trimmed { .. }) => {
            Reading::of("STRING").then("date", "CAST(REPLACE(#, 'Z', '') AS DATE)", "DATE")
        }
        (ColumnType::Date, _) => Reading::of("DATE"),
        // Flink's TIME has no sign, no second day and no microseconds.
        (ColumnType::Time { .. }, Temporal::Count { .. } | Temporal::TimeOfDay) => Reading::of("BIGINT"),
        (ColumnType::Time { .. }, _) => Reading::of("STRING"),
        (_, Temporal::Count { unit, .. }) => {
            let (digits, count) = match unit {
                Unit::Millis => (3, "#"),
                Unit::Micros => (6, "#"),
                Unit::Nanos => (6, "# / 1000"),
            };
            let instant = format!("TO_TIMESTAMP_LTZ({count}, {digits})");
            if !is_wall {
                return Reading::of("BIGINT").then("ts", &instant, format!("TIMESTAMP_LTZ({digits})"));
            }
            let ty = format!("TIMESTAMP({digits})");
            Reading {
                needs_utc: true,
                ..Reading::of("BIGINT").then("ts", &format!("CAST({instant} AS {ty})"), ty)
            }
        }
        (_, Temporal::Trimmed { .. }) if is_wall => Reading::of("STRING").then(
            "ts",
            "CAST(REPLACE(REPLACE(#, 'T', ' '), 'Z', '') AS TIMESTAMP(6))",
            "TIMESTAMP(6)",
        ),
        (_, Temporal::Trimmed { .. }) => standard("TIMESTAMP_LTZ(6)".to_owned(), "ISO-8601"),
        (_, Temporal::Iso { fraction }) => standard(format!("TIMESTAMP_LTZ({fraction})"), "ISO-8601"),
        (ColumnType::Timestamp { .. }, Temporal::Text { fraction }) => {
            standard(format!("TIMESTAMP_LTZ({fraction})"), "SQL")
        }
        (_, Temporal::Text { fraction } | Temporal::Wall { fraction, .. }) => {
            standard(format!("TIMESTAMP({fraction})"), "SQL")
        }
        (_, Temporal::TimeOfDay) => Reading::of("BIGINT"),
    }
}

/// `is_wall` says that a DATETIME's number is its wall clock, counted as if it were UTC.
pub(super) fn reading(column: &Column, field: &Field, is_wall: bool) -> Reading {
    use ColumnType as T;
    let of = Reading::of;
    let bytes =
        |expression: &str| of("STRING").then("bytes", &format!("CAST({expression} AS BYTES)"), "BYTES");
    let is_bytes = matches!(column.ty, T::Spatial(_) | T::Vector { .. }) || column.is_binary();
    match (&column.ty, field.form) {
        (T::Time { .. }, Form::Temporal(form)) => temporal(&column.ty, form, is_wall),
        (ty, Form::Temporal(form)) if field.fallback == Fallback::Text => temporal(ty, form, is_wall)
            .warning("a date that is not on the calendar stops Flink; set `format.invalid_dates = \"null\"`"),
        (ty, Form::Temporal(form)) => temporal(ty, form, is_wall),
        (T::Int { .. }, Form::Decimal(_)) => of("BYTES").warning("Flink cannot decode base64 numbers; set `format.bigint_unsigned = \"exact\"`"),
        (_, Form::Decimal(DecimalForm::Base64)) => of("BYTES").warning("Flink cannot decode base64 decimals; set `format.decimal = \"string\"`"),
        (_, Form::Decimal(DecimalForm::Double)) => of("DOUBLE"),
        (T::Decimal { precision: precision @ ..=MOST_DIGITS, scale }, _) => Reading::of(format!("DECIMAL({precision},{scale})")),
        (_, Form::Decimal(DecimalForm::Number)) => of("STRING").warning(ROUNDED),
        (_, Form::Wrapped) => of("BIGINT").then(
            "unsigned",
            "CAST(CASE WHEN # < 0 THEN CAST(# AS DECIMAL(21,0)) + CAST('18446744073709551616' AS DECIMAL(21,0)) ELSE # END AS DECIMAL(20,0))",
            "DECIMAL(20,0)",
        ),
        (_, Form::Boolean) => of("BOOLEAN"),
        (_, Form::Rounded { .. }) => of("DOUBLE"),
        (T::Enum(names), Form::Digits(_)) => labels(names, false),
        (T::Set(names), Form::Digits(_)) => labels(names, true),
        (_, Form::List) => of("ARRAY<STRING>"),
        (_, Form::Spatial { point: true }) => of("ROW<x DOUBLE, y DOUBLE, wkb BYTES, srid INT>"),
        (_, Form::Spatial { .. }) => of("ROW<wkb BYTES, srid INT>"),
        (_, Form::Vector) => of("ARRAY<FLOAT>"),
        (T::Enum(_) | T::Set(_), _) | (_, Form::Wkt) => of("STRING"),
        (_, Form::Latin1) if is_bytes => bytes("ENCODE(#, 'ISO-8859-1')"),
        (_, Form::Binary(BinaryForm::Hex)) => bytes("UNHEX(#)"),
        (_, Form::Binary(BinaryForm::Base64UrlSafe)) => bytes("FROM_BASE64(REPLACE(REPLACE(#, '-', '+'), '_', '/'))"),
        (_, Form::Bits { .. }) => of("BYTES"),
        _ if is_bytes => of("BYTES"),
        (ty, _) => of(number(ty)),
    }
}

pub(super) const ROUNDED: &str = "Flink reads a number as STRING through a double, and may lose digits; give the table a topic of its \
    own if it shares one, or use debezium-json with `format.decimal = \"string\"`";
