//! One file for each envelope, and the trait that they share.

pub(crate) mod append;
pub(crate) mod canal;
pub(crate) mod changelog;
pub(crate) mod debezium;
pub(crate) mod flat;
pub(crate) mod maxwell;
pub(crate) mod notices;
pub(crate) mod ogg;
pub(crate) mod records;
pub(crate) mod source_block;
pub(crate) mod writer;
