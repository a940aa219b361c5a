// Prints each change of the config that it is given, and ends once it has caught up.

use tailrace::Pipeline;

fn main() -> Result<(), tailrace::Error> {
    let config = std::env::args().nth(1).unwrap_or("tailrace.toml".into());
    let mut changes = Pipeline::load(config)?.until_caught_up().changes()?;
    while let Some(batch) = changes.next_batch()? {
        for change in batch.iter() {
            let row = change.after.as_ref().or(change.before.as_ref());
            let values: Vec<_> = row.into_iter().flat_map(|row| row.iter()).collect();
            println!("{:?} {} {values:?}", change.operation, change.table);
        }
        // Without this, the batch comes again.
        batch.ack();
    }
    Ok(())
}
