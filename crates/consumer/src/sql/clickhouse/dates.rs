//! Dates outside 1900 to 2299. A ClickHouse that can't hold one would store the nearest that it has, so the view stops there.

use tailrace_format::Temporal;
use tailrace_model::{ColumnType, TableName, Unit};

use super::quoting::{literal, quoted};
use crate::sql::schema::PublishedSchema;

const BEYOND_RANGE: &str = "^(0[0-9]|1[0-8]|2[3-9]|[3-9][0-9])[0-9][0-9]-(0[1-9]|1[0-2])-(0[1-9]|[123])";

/// The set of the tables for which the user has chosen the nearest date.
fn nearest_dates(schema: &PublishedSchema) -> String {
    quoted(&schema.free_name(&schema.name, "nearest_dates"))
}

pub(super) fn create_nearest_dates(schema: &PublishedSchema) -> String {
    format!("CREATE TABLE IF NOT EXISTS {} (name String) ENGINE = Set", nearest_dates(schema))
}

/// Whether the text `it` begins with a day that is on the calendar. ClickHouse would take 31 February for a day in March.
pub(super) fn is_on_calendar(it: &str) -> String {
    // The calendar repeats every 400 years.
    let day = format!("concat(toString(2000 + toUInt16OrZero(left({it}, 4)) % 400), substring({it}, 5, 6))");
    let day = format!("replaceRegexpOne({day}, '^23', '21')");
    format!("toString(toDate32OrNull({day})) = {day}")
}

/// Whether the server would move the value `it` to the end of its range. A count of time is shown in `zone`.
pub(super) fn is_moved(it: &str, ty: &ColumnType, form: Temporal, zone: &str) -> String {
    let is_beyond = match form {
        Temporal::Count { .. } if *ty == ColumnType::Date => {
            format!("toInt32OrNull({it}) NOT BETWEEN -25567 AND 120529")
        }
        Temporal::Count { unit, .. } => {
            let unit = match unit {
                Unit::Millis => "Milli",
                Unit::Micros => "Micro",
                Unit::Nanos => "Nano",
            };
            let count = |time| format!("toUnixTimestamp64{unit}(toDateTime64('{time}', 6, {zone}))");
            // Nanoseconds end before 2299.
            let last =
                if unit == "Nano" { i64::MAX.to_string() } else { count("2299-12-31 23:59:59.999999") };
            format!("toInt64OrNull({it}) NOT BETWEEN {} AND {last}", count("1900-01-01 00:00:00"))
        }
        _ => format!("match({it}, '{BEYOND_RANGE}')"),
    };
    let last = if *ty == ColumnType::Date {
        "toDate32('9999-12-31')"
    } else {
        "toDateTime64('9999-12-31', 0, 'UTC')"
    };
    format!("toYear({last}) < 9999 AND ({is_beyond})")
}

/// `value`, unless it `is_moved` and the user has not chosen that.
pub(super) fn guarded(
    value: &str,
    is_moved: &str,
    schema: &PublishedSchema,
    table: &TableName,
    column: &str,
) -> String {
    let set = nearest_dates(schema);
    let name = literal(&table.to_string());
    let message = format!(
        "`{column}` of `{table}` has a date outside 1900 to 2299, which this ClickHouse cannot hold. Upgrade it, \
         or to store the nearest date run: INSERT INTO {set} VALUES ({name})"
    );
    format!(
        "if(throwIf(isNotNull({value}) AND ifNull({is_moved}, 0) AND materialize({name}) NOT IN {set}, {}), NULL, {value})",
        literal(&message)
    )
}
