use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::process::ExitCode;

use clap::Args;
use tailrace_consumer::Converter;
use tailrace_consumer::decode::{Event, decode};
use tailrace_format::Envelope;
use tailrace_model::text::{self, limit};
use tailrace_model::{Code, Error, Result, TableFilter};

use super::output::printed;

/// Appends all that one message becomes to `lines`. Returns whether it had any change.
fn convert_message(
    options: &Convert,
    converter: &mut Converter,
    message: &[u8],
    lines: &mut Vec<u8>,
) -> Result<bool, String> {
    let events = decode(options.from, message).map_err(|error| error.to_string())?;
    let is_wanted = |event: &&Event| {
        let matches =
            |glob: &String| TableFilter::default().matches(glob, &format!("{}.{}", event.db, event.table));
        options.tables.is_empty() || options.tables.iter().any(matches)
    };
    let now = chrono::Utc::now().timestamp_nanos_opt().unwrap_or(0);
    for event in events.iter().filter(is_wanted) {
        let written = converter.write(event, now, &mut |message| {
            lines.extend(message.value.into_iter().flat_map(|value| value.iter().chain(b"\n")));
            Ok(())
        });
        written.map_err(|error| error.summary())?;
    }
    Ok(!events.is_empty())
}

pub(crate) fn convert(options: &Convert) -> Result<ExitCode> {
    let mut input = BufReader::new(text::decoded(std::io::stdin()));
    let mut output = BufWriter::new(std::io::stdout().lock());
    let mut converter = Converter::new(options.to);
    let mut line = Vec::new();
    let mut lines = Vec::new();
    let mut skipped = 0_u64;
    let mut rowless = 0_u64;
    for number in 1_u64.. {
        line.clear();
        lines.clear();
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::new(Code::BadMessage, format!("cannot convert line {number}")).cause(cause)
        };
        if input
            .by_ref()
            .take((limit::MESSAGE << 20) + 1)
            .read_until(b'\n', &mut line)
            .map_err(|error| unreadable(&error).fix("check what is on standard input"))?
            == 0
        {
            break;
        }
        if line.len() as u64 > limit::MESSAGE << 20 {
            return Err(unreadable(&text::too_large(limit::MESSAGE)).fix("give it one message on each line"));
        }
        let message = line.trim_ascii();
        match (!message.is_empty()).then(|| convert_message(options, &mut converter, message, &mut lines)) {
            None | Some(Ok(true)) => {}
            Some(Ok(false)) => rowless += 1,
            Some(Err(cause)) if options.ignore_parse_errors => {
                lines.clear();
                skipped += 1;
                tracing::warn!("skipping line {number}: {cause}");
            }
            Some(Err(cause)) => {
                return Err(
                    unreadable(&cause).fix("check `--from`, or skip such lines with `--ignore-parse-errors`")
                );
            }
        }
        // A reader must not wait for input that has not come yet.
        let written = output
            .write_all(&lines)
            .and_then(|()| if input.buffer().contains(&b'\n') { Ok(()) } else { output.flush() });
        if written.is_err() {
            return printed(written);
        }
    }
    if rowless > 0 {
        tracing::info!("messages with no rows, such as DDL and tombstones, left out: {rowless}");
    }
    if skipped > 0 {
        tracing::warn!("bad messages skipped: {skipped}");
    }
    printed(output.flush())
}

#[derive(Args)]
pub(crate) struct Convert {
    /// debezium-json, changelog-json, maxwell-json, canal-json, ogg-json or flat-json.
    #[arg(long, value_name = "ENVELOPE", value_parser = json_envelope)]
    pub from: Envelope,
    /// One of the same.
    #[arg(long, value_name = "ENVELOPE", value_parser = json_envelope)]
    pub to: Envelope,
    /// Keep only these tables: globs on db.table, between commas.
    #[arg(long, value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Skip and count each message that can't be converted.
    #[arg(long)]
    pub ignore_parse_errors: bool,
}

fn json_envelope(name: &str) -> Result<Envelope, String> {
    let envelope = name.parse().ok().filter(|envelope: &Envelope| !envelope.is_binary());
    envelope.ok_or_else(|| {
        "write debezium-json, changelog-json, maxwell-json, canal-json, ogg-json or flat-json".to_owned()
    })
}
