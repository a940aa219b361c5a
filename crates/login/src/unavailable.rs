/// Why there is no password or token.
#[derive(Clone, Debug)]
pub enum Unavailable {
    /// Whatever gives it out has refused, or is set up wrongly.
    Refused(String),
    /// That does not answer.
    Outage(String),
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Refused(reason) | Self::Outage(reason)) = self;
        f.write_str(reason)
    }
}
