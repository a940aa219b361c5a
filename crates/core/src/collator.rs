//! Compares text as the server does under a collation, and learns from the server what that takes.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use tailrace_model::{Collation, Result, evident_order};

use crate::source::Source;

/// How many characters' weights are asked for at once.
const BATCH: usize = 256;
/// The bytes of the pairs whose order is remembered.
const ORDER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Collator {
    weights: HashMap<String, HashMap<char, Vec<u8>>>,
    /// By the collation's name and the two texts.
    orders: HashMap<[String; 3], Ordering>,
    order_bytes: usize,
}

impl Collator {
    /// Bytes that are equal just if the server takes the texts for equal.
    pub fn weigh(&mut self, text: &str, collation: &Collation, source: &mut dyn Source) -> Result<Vec<u8>> {
        let name = collation.name();
        let text = if name.contains("_0900_") || name.contains("_nopad") {
            text
        } else {
            text.trim_end_matches(' ')
        };
        if name.ends_with("_bin") {
            return Ok(text.into());
        }
        let known = self.weights.entry(name.to_owned()).or_default();
        let unknown = Vec::from_iter(
            text.chars().filter(|character| !known.contains_key(character)).collect::<BTreeSet<_>>(),
        );
        for characters in unknown.chunks(BATCH) {
            known.extend(characters.iter().copied().zip(source.weights(collation, characters)?));
        }
        Ok(text.chars().flat_map(|character| known.get(&character)).flatten().copied().collect())
    }

    pub fn order(
        &mut self,
        [a, b]: [&str; 2],
        collation: &Collation,
        source: &mut dyn Source,
    ) -> Result<Ordering> {
        if let Some(order) = evident_order(a.as_bytes(), b.as_bytes(), collation) {
            return Ok(order);
        }
        let question = [collation.name(), a, b].map(str::to_owned);
        if let Some(order) = self.orders.get(&question) {
            return Ok(*order);
        }
        let order = source.compare_text(collation, [a, b])?;
        self.order_bytes += size_of_val(&question) + a.len() + b.len();
        self.orders.insert(question, order);
        if self.order_bytes > ORDER_BYTES {
            (self.orders, self.order_bytes) = Default::default();
        }
        Ok(order)
    }
}
