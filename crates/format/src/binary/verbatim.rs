//! Writes a value again that `decode` has turned into JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use super::codec::Codec;
use super::types::{Kind, Member};
use crate::Members;
use crate::value::unscaled;

/// The days from 1970 to the year 0, and to the end of the year 9999.
const DAYS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

/// A string's text, or else the JSON itself.
fn text(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}

/// A decimal's text with this many places, unless that would lose a digit.
fn rescaled(text: &str, scale: usize) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let is_number =
        whole.trim_start_matches('-').bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    (is_number && fraction.len() <= scale).then(|| format!("{whole}.{fraction:0<scale$}"))
}

impl Member {
    /// It is null if the column has come to have a type that can't hold it.
    pub fn write_json(&self, codec: Codec, json: &str, out: &mut Vec<u8>) {
        if json == "null" || self.try_json(codec, json, out).is_none() {
            codec.null(out);
        }
    }

    fn try_json(&self, codec: Codec, json: &str, out: &mut Vec<u8>) -> Option<()> {
        let slot = self.slot;
        let text = text(json);
        match &self.kind {
            Kind::Int => codec.integer(out, slot, text.parse::<i32>().ok()?.into()),
            Kind::Unsigned => codec.integer(out, slot, text.parse::<u64>().ok()? as i64),
            Kind::Instant { micros: false, .. } => {
                self.write_count(codec, out, text.parse::<i64>().ok()?.div_euclid(1000))
            }
            Kind::Date => self.write_count(codec, out, text.parse().ok().filter(|days| DAYS.contains(days))?),
            Kind::Long | Kind::TimeOfDay | Kind::Duration | Kind::Instant { .. } => {
                self.write_count(codec, out, text.parse().ok()?)
            }
            Kind::Float => codec.fixed(out, slot, text.parse::<f32>().ok()?.to_le_bytes()),
            Kind::Double => codec.fixed(out, slot, text.parse::<f64>().ok()?.to_le_bytes()),
            Kind::Boolean => codec.boolean(out, slot, text.parse().ok()?),
            Kind::String => codec.bytes(out, slot, text.as_bytes()),
            Kind::Bytes => codec.bytes(out, slot, &BASE64_STANDARD.decode(text).ok()?),
            Kind::Decimal { scale, .. } => {
                // Protobuf has the scale in each value.
                let own = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                let scale = if codec == Codec::Protobuf { own } else { usize::from(*scale) };
                unscaled(&rescaled(&text, scale)?, |bytes| self.write_scaled(codec, out, bytes, scale as u8));
            }
            Kind::Vector => {
                let float = |json: &&RawValue| self::text(json.get()).parse().ok().map(f32::to_le_bytes);
                let floats: Option<Vec<_>> =
                    serde_json::from_str::<Vec<&RawValue>>(json).ok()?.iter().map(float).collect();
                codec.floats(out, slot, floats?.as_flattened());
            }
            Kind::Record { members, .. } => {
                let object: Members<'_> = serde_json::from_str(json).ok()?;
                let values: Option<Vec<_>> =
                    members.iter().map(|member| object.get(&member.name, 0)).collect();
                let values = values?;
                codec.record(out, slot, |out| {
                    members.iter().zip(values).for_each(|(member, json)| member.write_json(codec, json, out))
                });
            }
            Kind::Row => return None,
        }
        Some(())
    }
}
