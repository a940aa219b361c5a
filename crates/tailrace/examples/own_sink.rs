//! Writes the messages of the config that it is given to standard output, each after its topic.

use std::io::{BufWriter, Stdout, Write};

use tailrace::{Message, Pipeline, Sink, SinkError};

struct Printer(BufWriter<Stdout>);

impl Sink for Printer {
    fn send(&mut self, message: Message<'_>) -> Result<(), SinkError> {
        let value = String::from_utf8_lossy(message.value.unwrap_or(b"null"));
        Ok(writeln!(self.0, "{} {value}", message.topic)?)
    }

    fn flush(&mut self) -> Result<(), SinkError> {
        Ok(self.0.flush()?)
    }
}

fn main() -> Result<(), tailrace::Error> {
    let config = std::env::args().nth(1).unwrap_or("tailrace.toml".into());
    Pipeline::load(config)?.until_caught_up().run_into(Printer(BufWriter::new(std::io::stdout())))
}
