//! The schemas of a run that must leave the registry as it is.

use std::sync::{Arc, Mutex, PoisonError};

/// Those that the registry lacks. Their ids count down from the largest. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Unregistered(Arc<Mutex<Vec<String>>>);

impl Unregistered {
    pub(super) fn id(&self, schema: &str) -> u32 {
        let mut schemas = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let at = schemas.iter().position(|known| known == schema).unwrap_or_else(|| {
            schemas.push(schema.to_owned());
            schemas.len() - 1
        });
        u32::MAX - at as u32
    }

    pub fn schema(&self, id: u32) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get((u32::MAX - id) as usize).cloned()
    }
}
