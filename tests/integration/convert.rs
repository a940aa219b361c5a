//! `tailrace convert`, and the decoders behind it.

use tailrace::decode::decode;
use tailrace_tests::Result;
use tailrace_tests::pipeline::{convert, mentions};

const ENVELOPES: [&str; 6] =
    ["debezium-json", "maxwell-json", "canal-json", "ogg-json", "changelog-json", "flat-json"];
const CANAL: &str = r#"{"database":"d","table":"t","es":1000,"pkNames":["id"],"type":"UPDATE","old":[{"n":null}],
"mysqlType":{"id":"bigint(20) unsigned zerofill","n":"DECIMAL(30,2)","e":"enum('a','it''s')","s":"set('a','b','c')","b":"blob","v":"char(2)"},
"data":[{"id":"018446744073709551615","n":"1234567890123456789012.10","e":"2","s":"5","b":"\u0001ÿ","v":"07"}]}"#;

fn converted(from: &str, to: &str, input: &[u8]) -> Result<Vec<u8>> {
    let output = convert(&format!("--from {from} --to {to}"), input)?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

#[test]
fn every_envelope_becomes_every_other_with_its_values_intact() -> Result<()> {
    let row =
        |n| format!(r#"d.t {{"id":18446744073709551615,"n":{n},"e":"it's","s":"a,c","b":"Af8=","v":"07"}}"#);
    let (before, after) = (row("null"), row("1234567890123456789012.10"));
    for first in ENVELOPES {
        let middle = converted("canal-json", first, CANAL.replace('\n', "").as_bytes())?;
        for second in ENVELOPES {
            let mut rows = Vec::new();
            for line in String::from_utf8(converted(first, second, &middle)?)?.lines() {
                for event in decode(second.parse()?, line.as_bytes())? {
                    rows.extend(
                        event
                            .changelog()
                            .iter()
                            .map(|(kind, row)| format!("{kind} {}.{} {row}", event.db, event.table)),
                    );
                }
            }
            let expected = match (first, second) {
                ("changelog-json", _) => vec![format!("-D {before}"), format!("+I {after}")],
                (_, "flat-json") => vec![format!("+U {after}")],
                ("flat-json", _) => vec![format!("+I {after}")],
                (_, "changelog-json") => vec![format!("-D {before}"), format!("+I {after}")],
                _ => vec![format!("-U {before}"), format!("+U {after}")],
            };
            assert_eq!(rows, expected, "{first} to {second}");
        }
    }
    Ok(())
}

#[test]
fn a_bad_message_has_its_line_number_or_is_skipped_and_counted() -> Result<()> {
    let good = r#"{"op":"c","after":{"id":1}}"#;
    let input = [
        format!("\u{feff}{good}\r\n\r\nnull\n{{\"op\":\"u\",\"after\":{{}}}}\n[]\n").as_bytes(),
        b"\xff\n",
        good.as_bytes(),
    ]
    .concat();
    let flags = "--from debezium-json --to ogg-json";
    let (strict, lenient) =
        (convert(flags, &input)?, convert(&format!("{flags} --ignore-parse-errors"), &input)?);
    let outcome = |output: &std::process::Output| {
        (output.status.code(), String::from_utf8_lossy(&output.stdout).lines().count())
    };
    assert_eq!((outcome(&strict), outcome(&lenient)), ((Some(1), 1), (Some(0), 2)));
    mentions(&String::from_utf8(strict.stderr)?, &["error[bad-message]", "line 4", "no `before`"])?;
    mentions(&String::from_utf8(lenient.stderr)?, &["line 6", "skipped: 3"])?;
    let tombstone = converted("flat-json", "ogg-json", br#"{"topic":"t","key":{"id":7},"value":null}"#)?;
    mentions(&String::from_utf8(tombstone)?, &[r#""op_type":"D""#, r#""before":{"id":7}"#])?;
    assert_eq!(convert("--from avro --to ogg-json", b"")?.status.code(), Some(2));
    Ok(())
}

#[test]
fn no_damage_to_a_message_makes_it_panic() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for from in ENVELOPES {
        let valid = converted("canal-json", from, CANAL.replace('\n', "").as_bytes())?;
        let damaged = |_| {
            let mut line = valid.clone();
            line[rng.usize(..valid.len() - 1)] = valid[rng.usize(..valid.len())];
            line
        };
        let input: Vec<_> = (0..300).flat_map(damaged).collect();
        for to in ENVELOPES {
            let output = convert(&format!("--from {from} --to {to} --ignore-parse-errors"), &input)?;
            assert!(
                output.status.success() && !output.stdout.is_empty(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            for line in String::from_utf8(output.stdout)?.lines() {
                decode(to.parse()?, line.as_bytes()).map_err(|error| anyhow::anyhow!("{error}: {line}"))?;
            }
        }
    }
    Ok(())
}
