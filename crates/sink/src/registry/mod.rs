//! Schema registries.

mod confluent;
pub(crate) mod http;
mod unregistered;

use tailrace_model::{Registry, Result};

use confluent::Confluent;
use http::Http;
pub use http::{RegistryLogin, RegistryOptions};
pub use unregistered::Unregistered;

impl RegistryOptions {
    pub fn client(&self) -> Result<Box<dyn Registry>> {
        let http = Http::new(self)?;
        #[cfg(feature = "pravega")]
        if let Some(groups) = &self.groups {
            return Ok(Box::new(crate::pravega::groups::Groups(http, groups.clone())));
        }
        Ok(Box::new(Confluent::new(http, self.unregistered.clone())))
    }
}
