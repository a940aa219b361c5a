use tailrace_tests::Result;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::servers::Flavor;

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
