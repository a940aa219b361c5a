//! Schema registries.

mod confluent;
pub(crate) mod http;

use tailrace_model::{Registry, Result};

use confluent::Confluent;
use http::Http;
pub use http::{RegistryLogin, RegistryOptions};

impl RegistryOptions {
    pub fn client(&self) -> Result<Box<dyn Registry>> {
        let http = Http::new(self)?;
        #[cfg(feature = "pravega")]
        if let Some(groups) = &self.groups {
            return Ok(Box::new(crate::pravega::groups::Groups(http, groups.clone())));
        }
        Ok(Box::new(Confluent::new(http)))
    }
}
