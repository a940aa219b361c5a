//! Kafka Connect's schema wrapper. A schema here admits every value that its column can be sent as.

use serde::Serialize;
use serde_json::value::RawValue;
use tailrace_model::{Column, ColumnDefault, ColumnType, Date, DateTime, Labels, Unit, Value, parse_time};

use crate::plan::{Fallback, Field};
use crate::value::{Form, Temporal};
use crate::{BinaryForm, DecimalForm, FormatOptions, TablePlan, TimePrecision};

#[derive(Clone, Default, Serialize)]
pub(crate) struct Schema {
    #[serde(rename = "type")]
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Schema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<Schema>>,
    pub optional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    doc: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "in_order")]
    pub parameters: Vec<(&'static str, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

fn in_order<S: serde::Serializer>(
    pairs: &[(&'static str, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

impl Schema {
    pub fn of(kind: &'static str) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Fields of plain types, written `name:type`, with `?` after an optional one.
    pub fn fields(list: &'static str) -> Vec<Self> {
        let field = |(name, kind): (&str, &'static str)| {
            Self { optional: kind.ends_with('?'), ..Self::of(kind.trim_end_matches('?')) }.field(name)
        };
        list.split_whitespace().filter_map(|item| item.split_once(':')).map(field).collect()
    }

    pub fn record(name: impl Into<String>, version: Option<u32>, fields: Vec<Self>) -> Self {
        Self { fields, name: Some(name.into()), version, ..Self::of("struct") }
    }

    pub fn array(items: Self) -> Self {
        Self { items: Some(Box::new(items)), ..Self::of("array") }
    }

    fn logical(self, name: &str) -> Self {
        Self { name: Some(format!("io.debezium.{name}")), version: Some(1), ..self }
    }

    fn connect(self, name: &str) -> Self {
        Self { name: Some(format!("org.apache.kafka.connect.data.{name}")), version: Some(1), ..self }
    }

    fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.parameters.push((parameter, value.to_string()));
        self
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn field(self, name: &str) -> Self {
        Self { field: Some(name.to_owned()), ..self }
    }

    /// The text that goes before a payload.
    pub fn wrapper(&self) -> Vec<u8> {
        [br#"{"schema":"#, &serde_json::to_vec(self).unwrap_or_default()[..], br#","payload":"#].concat()
    }

    pub fn source() -> Self {
        let marks = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
        let mut snapshot =
            Self::of("string").logical("data.Enum").with("allowed", marks).optional().field("snapshot");
        snapshot.default = serde_json::value::to_raw_value("false").ok();
        let mut fields = Self::fields(
            "version:string connector:string name:string ts_ms:int64 db:string sequence:string? ts_us:int64?
             ts_ns:int64? table:string? server_id:int64 gtid:string? file:string pos:int64 row:int32
             thread:int64? query:string?",
        );
        fields.insert(4, snapshot);
        Self::record("io.debezium.connector.mysql.Source", Some(1), fields).field("source")
    }
}

/// The schemas of a table's key and of its value.
pub(crate) fn of_table(plan: &TablePlan, stem: &str, options: &FormatOptions) -> [Schema; 2] {
    let columns = |fields: &[Field]| {
        fields.iter().map(|field| column_schema(&plan.columns()[field.column], field, options)).collect()
    };
    let row = Schema::record(format!("{stem}.Value"), None, columns(&plan.row.fields)).optional();
    let block = Schema::fields("id:string total_order:int64 data_collection_order:int64");
    let mut fields = vec![
        row.clone().field("before"),
        row.field("after"),
        Schema::source(),
        Schema::record("event.block", Some(1), block).optional().field("transaction"),
    ];
    fields.extend(Schema::fields("op:string ts_ms:int64? ts_us:int64? ts_ns:int64?"));
    [
        Schema::record(format!("{stem}.Key"), None, columns(&plan.key.fields)),
        Schema::record(format!("{stem}.Envelope"), Some(2), fields),
    ]
}

/// Wraps the plan's key if the options say so, and returns the schema of Debezium's envelope.
pub(crate) fn wrap(plan: &mut TablePlan, stem: &str, options: &FormatOptions) -> Schema {
    let [key, value] = of_table(plan, stem, options);
    if options.has_key_schemas() {
        plan.key.open = [&key.wrapper()[..], b"{"].concat();
        plan.key.close = b"}}".to_vec();
    }
    value
}

fn column_schema(column: &Column, field: &Field, options: &FormatOptions) -> Schema {
    let mut schema = type_schema(column, field.form, options).field(&column.name);
    let may_be_unfit = match (&column.ty, field.form) {
        (ColumnType::Time { .. }, form) => form == Form::Temporal(Temporal::TimeOfDay),
        (_, form) => matches!(form, Form::Temporal(_)),
    };
    schema.optional = column.nullable || may_be_unfit && field.fallback == Fallback::Null;
    // Connect's converters read a null as the field's default, so only Debezium's own form has defaults.
    if options.like_debezium() {
        let json = column.default.as_ref().and_then(|default| default_json(column, default, field.form));
        schema.default = json.and_then(|json| RawValue::from_string(String::from_utf8(json).ok()?).ok());
    }
    schema
}

fn temporal_schema(ty: &ColumnType, temporal: Temporal, precision: TimePrecision) -> Schema {
    let of = Schema::of;
    let name = match ty {
        ColumnType::Date => "Date",
        ColumnType::Time { .. } => "Time",
        _ => "Timestamp",
    };
    let count = of(if name == "Date" || temporal == Temporal::TimeOfDay { "int32" } else { "int64" });
    match temporal {
        Temporal::Text { .. } | Temporal::Wall { .. } => of("string"),
        Temporal::Iso { .. } => of("string").logical("time.ZonedTimestamp"),
        Temporal::Trimmed { .. } => of("string").logical(&format!("time.Iso{name}")),
        _ if precision == TimePrecision::Connect => count.connect(name),
        Temporal::Count { unit: Unit::Micros, .. } if name != "Date" => {
            count.logical(&format!("time.Micro{name}"))
        }
        Temporal::Count { unit: Unit::Nanos, .. } if name != "Date" => {
            count.logical(&format!("time.Nano{name}"))
        }
        _ => count.logical(&format!("time.{name}")),
    }
}

fn type_schema(column: &Column, form: Form, options: &FormatOptions) -> Schema {
    let of = Schema::of;
    let decimal = |precision: u8, scale: u8| {
        of("bytes").connect("Decimal").with("scale", scale).with("connect.decimal.precision", precision)
    };
    let allowed = |labels: &Labels| {
        labels
            .names
            .iter()
            .map(|label| label.replace('\\', "\\\\").replace(',', "\\,"))
            .collect::<Vec<_>>()
            .join(",")
    };
    match (&column.ty, form) {
        (ty, Form::Temporal(temporal)) => temporal_schema(ty, temporal, options.time_precision),
        (_, Form::Decimal(DecimalForm::String)) => of("string"),
        (_, Form::Decimal(DecimalForm::Double)) => of("double"),
        (_, Form::Binary(BinaryForm::Bytes)) => of("bytes"),
        (ColumnType::Int { bytes: 8, unsigned: true }, Form::Natural | Form::Decimal(_)) => decimal(20, 0),
        (ColumnType::Int { bytes, unsigned }, _) => match bytes + u8::from(*unsigned) {
            ..=2 => of("int16"),
            3 | 4 => of("int32"),
            _ => of("int64"),
        },
        (ColumnType::Float { digits: None }, _) => of("float"),
        (ColumnType::Float { .. } | ColumnType::Double { .. }, _) => of("double"),
        (ColumnType::Decimal { precision, scale }, _) => decimal(*precision, *scale),
        (ColumnType::Bit { bits: 1 }, _) => of("boolean"),
        (ColumnType::Bit { bits }, _) => of("bytes").logical("data.Bits").with("length", bits),
        (ColumnType::Year, _) => of("int32").logical("time.Year"),
        (ColumnType::Enum(labels), _) => of("string").logical("data.Enum").with("allowed", allowed(labels)),
        (ColumnType::Set(labels), _) => of("string").logical("data.EnumSet").with("allowed", allowed(labels)),
        (ColumnType::Json, _) => of("string").logical("data.Json"),
        (ColumnType::Spatial(_), Form::Spatial { point: true }) => {
            let fields = Schema::fields("x:double y:double wkb:bytes? srid:int32?");
            Schema { fields, doc: Some("Geometry (POINT)"), ..of("struct") }.logical("data.geometry.Point")
        }
        (ColumnType::Spatial(_), _) => {
            let fields = Schema::fields("wkb:bytes srid:int32?");
            Schema { fields, doc: Some("Geometry"), ..of("struct") }.logical("data.geometry.Geometry")
        }
        (ColumnType::Vector { .. }, _) => Schema::array(of("float")).logical("data.FloatVector"),
        _ => of("string"),
    }
}

/// A literal default, written as its column's values are. `None` for one that isn't in its type's
/// plain form: a schema need not have a default.
fn default_json(column: &Column, default: &ColumnDefault, form: Form) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let bytes = match default {
        ColumnDefault::Text(text) => text.as_bytes(),
        ColumnDefault::Bytes(bytes) => bytes,
        // Debezium's stand-in, which it leaves out for a nullable TIMESTAMP.
        ColumnDefault::Now if matches!(column.ty, ColumnType::DateTime { .. }) || !column.nullable => {
            let Form::Temporal(temporal) = form else { return None };
            temporal.write_epoch(&column.ty, &mut out);
            return Some(out);
        }
        ColumnDefault::Now | ColumnDefault::Expression => return None,
    };
    let text = std::str::from_utf8(bytes).unwrap_or_default();
    let padded;
    let value = match &column.ty {
        ColumnType::Bit { .. } if matches!(default, ColumnDefault::Bytes(_)) => {
            Value::UInt(bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
        }
        ColumnType::Int { unsigned: true, .. } | ColumnType::Bit { .. } => Value::UInt(text.parse().ok()?),
        ColumnType::Int { .. } | ColumnType::Year => Value::Int(text.parse().ok()?),
        ColumnType::Float { .. } => Value::Float(text.parse().ok()?),
        ColumnType::Double { .. } => Value::Double(text.parse().ok()?),
        ColumnType::Decimal { scale, .. } => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let scale = usize::from(*scale);
            (fraction.len() <= scale && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')))
                .then_some(())?;
            padded = format!("{whole}{}{fraction:0<scale$}", if scale > 0 { "." } else { "" });
            Value::Decimal(&padded)
        }
        ColumnType::Date => Value::Date(Date::parse(bytes)?),
        ColumnType::Time { .. } => Value::Time(parse_time(bytes)?),
        ColumnType::DateTime { .. } => Value::DateTime(DateTime::parse(bytes)?),
        ColumnType::Timestamp { .. } => Value::Timestamp(DateTime::parse(bytes)?.epoch_micros()?),
        ColumnType::Spatial(_) | ColumnType::Vector { .. } => return None,
        ColumnType::Char { .. } | ColumnType::VarChar { .. } if column.is_binary() => Value::Bytes(bytes),
        _ => Value::text(text),
    };
    form.write(value, &mut out).ok().map(|()| out)
}
