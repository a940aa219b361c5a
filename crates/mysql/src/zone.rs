//! The server's time zone. `SYSTEM` is identified by what it does, since its name is ambiguous: `CST`
//! is both China and Chicago.

use tailrace_model::{Code, Error, Result, Zone};

use crate::{Connection, Server};

const DAY: i64 = 86_400;
const STEP: i64 = 10 * DAY;

/// Names to report where several have the same rules.
const FAMILIAR: [&str; 12] = [
    "Asia/Shanghai",
    "Asia/Tokyo",
    "Asia/Singapore",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "America/Toronto",
    "Europe/London",
    "Europe/Berlin",
    "Europe/Paris",
    "Australia/Sydney",
];

/// `now` is in seconds since 1970.
pub fn server_zone(server: &Server, connection: &mut Connection, now: i64) -> Result<Zone> {
    if let Ok(zone) = server.variable("time_zone").parse() {
        return Ok(zone);
    }
    connection.use_zone(None)?;
    // Every server converts instants from 1970 to 2038.
    let instants: Vec<_> = (2 * DAY..now.min(i32::MAX.into())).step_by(STEP as usize).collect();
    let samples = offsets(connection, &instants)?;
    if let Some(&(_, first)) = samples.first().filter(|first| samples.iter().all(|other| other.1 == first.1))
    {
        return Ok(Zone::Fixed(first));
    }
    let fits =
        |zone: &Zone, samples: &[(i64, i32)]| samples.iter().all(|&(at, seen)| zone.offset_at(at) == seen);
    let mut zones: Vec<_> = Zone::all_named().filter(|zone| fits(zone, &samples)).collect();
    zones.sort_by_key(|zone| !FAMILIAR.contains(&zone.to_string().as_str()));

    // Zones that agree every tenth day can still change their clocks at different hours.
    let changes = samples.windows(2).filter(|pair| pair[0].1 != pair[1].1);
    let disputed = |at: &i64| zones.iter().any(|zone| zone.offset_at(*at) != zones[0].offset_at(*at));
    let instants: Vec<_> =
        changes.flat_map(|pair| (pair[0].0..pair[1].0).step_by(1800)).filter(disputed).collect();
    let samples = offsets(connection, &instants)?;
    zones.into_iter().find(|zone| fits(zone, &samples)).ok_or_else(|| {
        Error::new(Code::TimeZone, format!("cannot identify the time zone of {}", server.host))
            .cause(format_args!(
                "it is `{}`, and no IANA zone converts dates as it does",
                server.variable("time_zone")
            ))
            .fix("set `source.time_zone` to the zone that DATETIME values are written in, such as \"Asia/Shanghai\"")
    })
}

/// The server's seconds east of UTC at each instant.
fn offsets(connection: &mut Connection, instants: &[i64]) -> Result<Vec<(i64, i32)>> {
    let mut samples = Vec::new();
    for instants in instants.chunks(1000) {
        let column = |at: &i64| {
            format!(
                "TIMESTAMPDIFF(SECOND, FROM_UNIXTIME({at}), CONVERT_TZ(FROM_UNIXTIME({at}), '+00:00', @@GLOBAL.time_zone)) AS o"
            )
        };
        let row = connection
            .first(&format!("SELECT {}", instants.iter().map(column).collect::<Vec<_>>().join(", ")))?;
        // No zone has this offset, so a NULL fits none.
        samples.extend(
            instants.iter().enumerate().map(|(n, &at)| (at, row.number(n).unwrap_or(-(n as i32) - 100_000))),
        );
    }
    Ok(samples)
}
