use tailrace_tests::Result;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::servers::{Flavor, Kafka};

use crate::{outline, with_table};

#[test]
fn a_start_inside_a_transaction_sends_just_the_rest() -> Result<()> {
    for compression in ["", "/*!80020 , binlog_transaction_compression = ON */"] {
        let mysql = with_table(&["--loose-binlog-annotate-row-events=OFF"], 0)?;
        let mut session = mysql.session()?;
        let start = session.head()?;
        session.execute(&format!(
            "SET @any = 1 {compression}; BEGIN; INSERT INTO d.t VALUES (1, ''), (2, ''), (3, ''); DELETE FROM d.t WHERE id < 3; COMMIT;
             INSERT INTO d.t VALUES (9, '')"
        ))?;
        let events =
            session.texts(&format!("SHOW BINLOG EVENTS IN '{}' FROM {}", start.file, start.offset))?;
        // Debezium counts from BEGIN, which MariaDB has in its GTID event.
        let begin = &events[usize::from(Flavor::chosen() != Flavor::MariaDb)][1];
        let from = |place: String| {
            let startup = format!("source.startup = {{ file = '{}', {place} }}", start.file);
            Ok::<_, anyhow::Error>(Pipeline::new(&mysql)?.with(&startup).with("sink.schema_topic = '{name}'"))
        };
        for (events, rows, expected) in [
            (0, 0, "c1 c2 c3 d1 d2 c9"),
            (2, 1, "c2 c3 d1 d2 c9"),
            (2, 3, "d1 d2 c9"),
            (3, 0, "d1 d2 c9"),
            (4, 1, "d2 c9"),
            (4, 2, "c9"),
            (5, 0, "c9"),
        ] {
            let pipeline = from(format!("position = {begin}, events = {events}, rows = {rows}"))?;
            pipeline.catch_up()?;
            assert!(pipeline.records()?.iter().all(|record| record.topic != pipeline.name));
            assert_eq!(
                outline(&pipeline.records()?),
                expected,
                "{events} events and {rows} rows {compression}"
            );
        }
        from(format!("position = {}, events = 0", start.offset + 1))?
            .fails(&["no event begins", "another server"])?;
        let foreign = "gtid = '3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5'";
        from(format!("position = {begin}, events = 0, {foreign}"))?.fails(&["does not come before"])?;
        session.execute("ALTER TABLE d.t ADD w INT")?;
        from(format!("position = {begin}, events = 2, rows = 1"))?
            .fails(&["among rows of `d.t`", "import its position again"])?;
    }
    Ok(())
}

#[test]
fn a_row_of_several_messages_is_finished_from_what_its_topic_has() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&["--loose-binlog-annotate-row-events=OFF"], 2)?);
    let mut session = mysql.session()?;
    let start = session.head()?;
    session.execute(
        "BEGIN; DELETE FROM d.t WHERE id = 0; UPDATE d.t SET id = 5; INSERT INTO d.t VALUES (9, ''); COMMIT",
    )?;
    let events = session.texts(&format!("SHOW BINLOG EVENTS IN '{}' FROM {}", start.file, start.offset))?;
    let begin = &events[usize::from(Flavor::chosen() != Flavor::MariaDb)][1];
    let from = |events: u32, rows: u32| {
        let startup = format!(
            "source.startup = {{ file = '{}', position = {begin}, events = {events}, rows = {rows} }}",
            start.file
        );
        Ok::<_, anyhow::Error>(Pipeline::new(&mysql)?.with(&startup))
    };
    let whole = from(0, 0)?;
    whole.catch_up()?;
    let mut records = whole.records()?;
    let shapes = |all: &[tailrace_tests::servers::Record]| {
        Vec::from_iter(all.iter().map(|own| (own.key.clone(), own.value["op"].clone())))
    };
    // A delete and its tombstone share one offset, and the three messages of a change of key another.
    for (sent, events) in [(1, 2), (2, 2), (3, 4), (4, 4), (5, 4)] {
        let pipeline = from(events, 1)?.to_kafka(kafka);
        let topic = format!("{}.d.t", pipeline.name);
        records.iter_mut().for_each(|record| record.topic.clone_from(&topic));
        kafka.create_topic(&topic, &[])?;
        kafka.write_records(&records[..sent])?;
        pipeline.catch_up()?;
        assert_eq!(shapes(&kafka.read(&topic)?), shapes(&records), "after {sent}");
    }
    Ok(())
}
