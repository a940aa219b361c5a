//! Holds a tracked definition against a table map, and builds one from a map with full metadata.

use tailrace_model::{
    Collation, Column, ColumnType, GeometryKind, Index, IndexKind, IndexPart, Labels, Result, Table,
    TableName,
};

use crate::event::{Layout, Wire, WireColumn};
use crate::{Charsets, Dialect};

/// The first way in which the map contradicts the definition.
pub fn mismatch(table: &Table, layout: &Layout<'_>, dialect: &Dialect) -> Option<String> {
    let tracked = table.columns.len();
    let logged = layout.columns.len();
    if logged < tracked || logged > tracked + dialect.hidden_columns(table) {
        return Some(format!("the binlog has {logged} columns where the definition has {tracked}"));
    }
    table.columns.iter().zip(&layout.columns).find_map(|(column, logged)| {
        let difference = column_mismatch(column, logged, dialect)?;
        Some(format!("the binlog gives column `{}` ({}) {difference}", column.name, column.type_name()))
    })
}

fn column_mismatch(column: &Column, logged: &WireColumn<'_>, dialect: &Dialect) -> Option<String> {
    if let Some(name) = logged.name.filter(|name| !column.is_named(name)) {
        return Some(format!("the name `{name}`"));
    }
    if let (Some(tracked), Some(logged)) = (&column.collation, collation(logged, dialect))
        && tracked.charset() != logged.charset()
    {
        return Some(format!("the character set {}", logged.charset()));
    }
    if !stores(column, logged.wire, dialect) {
        return Some(format!("the type {:?}", logged.wire));
    }
    if column.nullable != logged.nullable {
        return Some(if logged.nullable { "as nullable" } else { "as NOT NULL" }.to_owned());
    }
    match (&column.ty, logged.unsigned, &logged.labels) {
        (ColumnType::Int { unsigned, .. }, Some(logged), _) if *unsigned != logged => {
            Some(if logged { "as unsigned" } else { "as signed" }.to_owned())
        }
        (ColumnType::Enum(labels) | ColumnType::Set(labels), _, Some(logged))
            if labels.names.len() != logged.len() =>
        {
            Some(format!("{} labels", logged.len()))
        }
        _ => None,
    }
}

fn collation<'a>(logged: &WireColumn<'_>, dialect: &'a Dialect) -> Option<&'a Collation> {
    dialect.collations.get(&logged.collation?)
}

fn stores(column: &Column, wire: Wire, dialect: &Dialect) -> bool {
    use ColumnType as T;
    let per_char = u64::from(column.collation.as_ref().map_or(1, |collation| dialect.max_bytes(collation)));
    match (&column.ty, wire) {
        (T::Int { bytes: a, .. }, Wire::Int(b))
        | (T::Bit { bits: a }, Wire::Bit { bits: b })
        | (T::Time { fraction: a }, Wire::Time(b))
        | (T::DateTime { fraction: a }, Wire::DateTime(b))
        | (T::Timestamp { fraction: a }, Wire::Timestamp(b))
        | (T::Text { length_bytes: a }, Wire::Blob { width: b, .. }) => *a == b,
        (T::Decimal { precision: p, scale: s }, Wire::Decimal { precision, scale }) => {
            (*p, *s) == (precision, scale)
        }
        (T::Char { length }, Wire::Char { max_bytes }) => {
            u64::from(*length) * per_char == u64::from(max_bytes)
        }
        // A compressed column has room for its header byte.
        (T::VarChar { length }, Wire::VarChar { max_bytes, compressed }) => {
            u64::from(*length) * per_char + u64::from(compressed) == u64::from(max_bytes)
        }
        (T::Enum(labels), Wire::Enum(width)) => width == if labels.names.len() < 256 { 1 } else { 2 },
        (T::Set(labels), Wire::Set(width)) => {
            usize::from(width)
                == Some(labels.names.len().div_ceil(8)).filter(|&bytes| bytes <= 4).unwrap_or(8)
        }
        (T::Float { .. }, Wire::Float)
        | (T::Double { .. }, Wire::Double)
        | (T::Year, Wire::Year)
        | (T::Date, Wire::Date)
        | (T::Time { .. }, Wire::OldTime)
        | (T::DateTime { .. }, Wire::OldDateTime)
        | (T::Timestamp { .. }, Wire::OldTimestamp)
        | (T::Json, Wire::Json(_))
        | (T::Spatial(_), Wire::Spatial(_))
        | (T::Vector { .. }, Wire::Vector(_) | Wire::VarChar { .. })
        | (T::Uuid | T::Inet6, Wire::Char { max_bytes: 16 })
        | (T::Inet4, Wire::Char { max_bytes: 4 }) => true,
        _ => false,
    }
}

fn logged_labels(
    logged: &WireColumn<'_>,
    dialect: &Dialect,
    charsets: &mut dyn Charsets,
) -> Result<Option<Labels>> {
    let (Some(labels), Some(collation)) = (&logged.labels, collation(logged, dialect)) else {
        return Ok(None);
    };
    let charset = charsets.charset(collation.charset())?;
    let names = labels.iter().map(|label| charset.decode(label).into_owned()).collect();
    Ok(Some(Labels { names, unsure: Vec::new() }))
}

/// The definition with the map's ENUM and SET labels, if it has any that differ. The map's are exact.
pub fn with_logged_labels(
    table: &Table,
    layout: &Layout<'_>,
    dialect: &Dialect,
    charsets: &mut dyn Charsets,
) -> Result<Option<Table>> {
    let mut corrected = None;
    for (at, (column, logged)) in table.columns.iter().zip(&layout.columns).enumerate() {
        let Some(labels) = logged_labels(logged, dialect, charsets)? else { continue };
        let ty = if matches!(column.ty, ColumnType::Set(_)) {
            ColumnType::Set(labels)
        } else {
            ColumnType::Enum(labels)
        };
        if ty != column.ty {
            corrected.get_or_insert_with(|| table.clone()).columns[at].ty = ty;
        }
    }
    Ok(corrected)
}

/// A definition from `binlog_row_metadata=FULL`, or `None` if the map doesn't say enough.
pub fn table_from_metadata(
    name: &TableName,
    layout: &Layout<'_>,
    dialect: &Dialect,
    charsets: &mut dyn Charsets,
) -> Result<Option<Table>> {
    let mut table = Table::new(name.clone(), Vec::new(), None);
    let mut hidden = Vec::new();
    for logged in &layout.columns {
        let Some(name) = logged.name else { return Ok(None) };
        if name.starts_with("!hidden!")
            || name == "__#alibaba_rds_row_id#__"
            || dialect.mariadb && name.starts_with("DB_ROW_HASH_")
        {
            hidden.push(Index {
                name: name.to_owned(),
                kind: IndexKind::Unique,
                parts: vec![IndexPart::Expression],
            });
            continue;
        }
        let labels = logged_labels(logged, dialect, charsets)?;
        let Some(ty) = logged_type(logged, labels, dialect) else { return Ok(None) };
        let is_string = !matches!(ty, ColumnType::Spatial(_) | ColumnType::Vector { .. });
        let collation = if is_string { collation(logged, dialect).cloned() } else { None };
        table.columns.push(Column { nullable: logged.nullable, collation, ..Column::new(name, ty) });
    }
    let part = |&at: &usize| table.columns.get(at).map(|column| IndexPart::Column(column.name.clone()));
    let Some(parts) = layout.primary_key.iter().map(part).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    if !parts.is_empty() {
        table.indexes.push(Index { name: "PRIMARY".to_owned(), kind: IndexKind::Primary, parts });
    }
    table.indexes.extend(hidden);
    Ok(Some(table).filter(|table| !table.columns.is_empty()))
}

fn logged_type(logged: &WireColumn<'_>, labels: Option<Labels>, dialect: &Dialect) -> Option<ColumnType> {
    let per_char = collation(logged, dialect).map(|collation| dialect.max_bytes(collation));
    Some(match logged.wire {
        Wire::Int(bytes) => ColumnType::Int { bytes, unsigned: logged.unsigned? },
        Wire::Float => ColumnType::Float { digits: None },
        Wire::Double => ColumnType::Double { digits: None },
        Wire::Decimal { precision, scale } => ColumnType::Decimal { precision, scale },
        Wire::Bit { bits } => ColumnType::Bit { bits },
        Wire::Year => ColumnType::Year,
        Wire::Date => ColumnType::Date,
        Wire::Time(fraction) => ColumnType::Time { fraction },
        Wire::DateTime(fraction) => ColumnType::DateTime { fraction },
        Wire::Timestamp(fraction) => ColumnType::Timestamp { fraction },
        // In MariaDB their width depends on a fraction that the map doesn't give.
        Wire::OldTime | Wire::OldDateTime | Wire::OldTimestamp if dialect.mariadb => return None,
        Wire::OldTime => ColumnType::Time { fraction: 0 },
        Wire::OldDateTime => ColumnType::DateTime { fraction: 0 },
        Wire::OldTimestamp => ColumnType::Timestamp { fraction: 0 },
        // MariaDB logs UUID, INET6 and INET4 as BINARY.
        Wire::Char { max_bytes: 4 | 16 } if dialect.mariadb && collation(logged, dialect)?.is_binary() => {
            return None;
        }
        Wire::Char { max_bytes } => ColumnType::Char { length: max_bytes / per_char? },
        Wire::VarChar { max_bytes, compressed } => {
            ColumnType::VarChar { length: max_bytes.checked_sub(compressed.into())? / per_char? }
        }
        Wire::Blob { width, .. } => per_char.map(|_| ColumnType::Text { length_bytes: width })?,
        Wire::Enum(_) => ColumnType::Enum(labels?),
        Wire::Set(_) => ColumnType::Set(labels?),
        Wire::Json(_) => ColumnType::Json,
        Wire::Spatial(_) => ColumnType::Spatial(GeometryKind::ALL.get(logged.detail? as usize)?.0),
        Wire::Vector(_) => ColumnType::Vector { dimensions: logged.detail? },
    })
}
