//! Chooses a key's partition among as many as the checkpoint has, which may be fewer than the topic has now.

use tailrace_model::{Code, Error, Result, Route, Secret};

use super::KafkaOptions;

/// The values of librdkafka's `partitioner` that go by the key.
#[derive(Clone, Copy)]
pub enum Partitioner {
    Murmur2,
    Consistent,
    Fnv1a,
}

impl Partitioner {
    /// The `_random` ones differ only for messages with no key, which never get here.
    fn named(name: &str) -> Option<Self> {
        match name.trim_end_matches("_random") {
            "murmur2" => Some(Self::Murmur2),
            "consistent" => Some(Self::Consistent),
            "fnv1a" => Some(Self::Fnv1a),
            _ => None,
        }
    }

    pub fn of(options: &KafkaOptions) -> Result<Self> {
        Self::named(options.properties.get("partitioner").map_or("murmur2", Secret::expose)).ok_or_else(
            || {
                Error::new(Code::Config, "that `partitioner` would scatter a key's messages")
                    .fix("remove it from `[sink.properties]`")
            },
        )
    }

    /// The partition of a message that goes to just one.
    #[inline]
    pub fn place(self, route: Route, key: Option<&[u8]>, partitions: usize) -> usize {
        match (route, key) {
            (Route::Hash(hash), _) => hash.unsigned_abs() as usize % partitions,
            (_, Some(key)) => self.partition(key, partitions),
            (_, None) => 0,
        }
    }

    #[inline]
    fn partition(self, key: &[u8], partitions: usize) -> usize {
        if partitions == 1 {
            return 0;
        }
        let hash = match self {
            Self::Murmur2 => murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff,
            Self::Consistent => crc32fast::hash(key),
            Self::Fnv1a => {
                let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
                key.iter().fold(0x811c_9dc5, step).cast_signed().unsigned_abs()
            }
        };
        (hash % partitions as u32) as usize
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::{null, null_mut};

    use rdkafka::bindings::*;

    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn each_agrees_with_librdkafkas() {
        let theirs = [
            rd_kafka_msg_partitioner_murmur2,
            rd_kafka_msg_partitioner_consistent,
            rd_kafka_msg_partitioner_fnv1a,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (name, theirs) in ["murmur2_random", "consistent", "fnv1a"].into_iter().zip(theirs) {
            for length in 0..300 {
                let (key, count) =
                    (Vec::from_iter((0..length % 40).map(|_| random.u8(..))), random.i32(1..50));
                // SAFETY: these three only hash the key's bytes.
                let expected =
                    unsafe { theirs(null(), key.as_ptr().cast(), key.len(), count, null_mut(), null_mut()) };
                assert_eq!(
                    Partitioner::named(name).unwrap().partition(&key, count as usize),
                    expected as usize
                );
            }
        }
    }
}
