//! Finds the server on which a checkpoint can be rewound.

use tailrace_core::start::{self, Footing, Gaps, Rewind, RewindTo};
use tailrace_model::Result;
use tailrace_state::Checkpoint;

use crate::mysql_source::Hosts;
use crate::settings::Settings;

/// It stores nothing.
pub fn rewind(settings: &Settings, mut checkpoint: Checkpoint, to: &RewindTo) -> Result<Rewind> {
    let chosen = Hosts::of(settings).choose(checkpoint.head.resume.as_ref(), Gaps::None);
    let (mut source, footing) = chosen.map_err(|none| none.error)?;
    if let Footing::Resumes(resume) = footing {
        checkpoint.head.resume = Some(*resume);
    }
    start::rewind(&mut source, checkpoint, to)
}
