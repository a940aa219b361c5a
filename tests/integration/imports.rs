//! An imported config hides what its original did, whether its tables exist yet or not.

use serde_json::json;
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Kafka, Mysql, PASSWORD};

const TABLES: &str = "CREATE DATABASE shop; USE shop; CREATE TABLE orders (id INT PRIMARY KEY, total INT, note TEXT);
    CREATE TABLE people (id INT PRIMARY KEY, password VARCHAR(9)); CREATE TABLE Salaries (staff INT PRIMARY KEY, pay INT);
    CREATE TABLE 订单 (id INT PRIMARY KEY); INSERT INTO orders VALUES (1, 5, 'fragile'); INSERT INTO people VALUES (1, 'secret');
    INSERT INTO Salaries VALUES (1, 1927384650); INSERT INTO 订单 VALUES (1)";

fn original(program: &str, name: &str, port: u16) -> String {
    match program {
        "debezium" => format!(
            "name={name}\nconnector.class=io.debezium.connector.mysql.MySqlConnector\ndatabase.hostname=127.0.0.1\n\
             database.port={port}\ndatabase.user=cdc\ndatabase.password=x\ntopic.prefix={name}\ndatabase.include.list=shop\n"
        ),
        "maxwell" => format!(
            "host=127.0.0.1\nport={port}\nuser=cdc\npassword=x\nproducer=kafka\nclient_id={name}\nkafka_topic={name}\n"
        ),
        _ => format!(
            "canal.instance.master.address=127.0.0.1:{port}\ncanal.instance.dbUsername=cdc\ncanal.instance.dbPassword=x\n\
             canal.mq.topic={name}\ncanal.instance.filter.regex=shop\\\\..*\n"
        ),
    }
}

/// Returns its exit code and all that it prints.
fn import(
    pipeline: &Pipeline,
    mysql: &Mysql,
    program: &str,
    settings: &str,
) -> Result<(Option<i32>, String, String)> {
    std::fs::write(
        pipeline.folder.path.join("old.properties"),
        original(program, &pipeline.name, mysql.port) + settings,
    )?;
    let output = pipeline.output(&[
        "import",
        program,
        "old.properties",
        "--brokers",
        &Kafka::shared().brokers(),
        "--allow-differences",
    ])?;
    Ok((output.status.code(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

#[test]
fn kafka_gets_nothing_that_the_original_hid() -> Result<()> {
    let (mysql, mut runs) = (Mysql::start(&[])?, Vec::new());
    for (program, settings, shown, hidden) in [
        ("debezium", "column.mask.with.8.chars=shop.people.*", "********", &["secret"][..]),
        ("debezium", "table.exclude.list=shop.salaries", "secret", &["1927384650"]),
        (
            "debezium",
            "column.include.list=shop.orders.id,shop.orders.total",
            "total",
            &["fragile", "secret", "1927384650"],
        ),
        (
            "debezium",
            "column.exclude.list=.*pass.*\ncolumn.mask.hash.MD2.with.salt.x=shop.orders.note",
            "1927384650",
            &["fragile", "secret"],
        ),
        ("maxwell", "filter=exclude: *.*, include: shop.*\nexclude_columns=password", "fragile", &["secret"]),
        ("maxwell", "filter=exclude: *.*, include: shop.`订单`", "订单", &["secret"]),
        ("canal", "canal.mq.partitionsNum=3\ncanal.mq.partitionHash=.*\\\\..*:id", "1927384650", &[]),
    ] {
        let pipeline = Pipeline::new(&mysql)?;
        let (code, config, log) = import(&pipeline, &mysql, program, settings)?;
        assert_eq!(code, Some(0), "{log}");
        let config =
            config.replace(&format!("name = \"{program}\""), &format!("name = {}", json!(pipeline.name)));
        std::fs::write(pipeline.folder.path.join("new.toml"), config)?;
        runs.push((pipeline, shown, hidden));
    }
    let catch_up = |pipeline: &Pipeline| pipeline.exits(0, "run new.toml --until-caught-up");
    runs.iter().try_for_each(|(pipeline, ..)| catch_up(pipeline).map(drop))?;
    mysql.execute(TABLES)?;
    for (pipeline, shown, hidden) in &runs {
        catch_up(pipeline)?;
        pipeline.exits(0, "state reset new.toml --snapshot")?;
        catch_up(pipeline)?;
        let text = format!("{:?}", Kafka::shared().read(&pipeline.name)?);
        assert!(text.contains(shown) && !hidden.iter().any(|value| text.contains(value)), "{shown}: {text}");
        assert!(!text.contains(PASSWORD));
    }
    Ok(())
}

#[test]
fn a_kafka_connect_filter_that_cannot_be_carried_over_ends_the_import() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    for (program, settings) in [
        (
            "debezium",
            "transforms=f\ntransforms.f.type=io.debezium.transforms.Filter\ntransforms.f.condition=value.op == 'c'",
        ),
        ("maxwell", "filter=exclude: shop.orders.total = *"),
    ] {
        let (code, config, log) = import(&Pipeline::new(&mysql)?, &mysql, program, settings)?;
        assert_eq!((code, &*config), (Some(1), ""), "{log}");
        mentions(&log, &["error[import-unsafe]"])?;
    }
    Ok(())
}

#[test]
fn maxwells_position_is_that_of_the_server_it_follows() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let pipeline = Pipeline::new(&mysql)?;
    mysql.execute(&format!(
        "CREATE DATABASE maxwell; CREATE TABLE maxwell.positions (server_id INT, client_id TEXT, binlog_file TEXT, binlog_position INT);
         INSERT INTO maxwell.positions VALUES (7, '{0}', 'other.000009', 4), (1, '{0}', 'binlog.000001', 4)",
        pipeline.name
    ))?;
    let settings = original("maxwell", &pipeline.name, mysql.port).replace("=x", &format!("={PASSWORD}"));
    std::fs::write(pipeline.folder.path.join("old.properties"), settings)?;
    let config = pipeline.exits(0, "import maxwell old.properties --brokers k --stored-position")?;
    mentions(&config, &["binlog.000001"])
}

#[test]
fn a_difference_is_listed_and_needs_consent() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let pipeline = Pipeline::new(&mysql)?;
    let filter = "transforms=f\ntransforms.f.type=io.debezium.transforms.Filter\ntransforms.f.condition=value.after.total > 5\n\
                  transforms.f.topic.regex=.*orders\nvalue.converter=x.JsonSchemaConverter";
    let (code, config, log) = import(&pipeline, &mysql, "debezium", filter)?;
    assert_eq!(code, Some(0), "{log}");
    mentions(&config, &["where = \"`total` > 5\"", "CONSUMERS WILL SEE"])?;
    let refused = pipeline.output(&["import", "debezium", "old.properties", "--brokers", "k"])?;
    assert_eq!((refused.status.code(), refused.stdout.len()), (Some(1), 0));
    mentions(
        &String::from_utf8(refused.stderr)?,
        &["error[import-differs]", "transforms.f.condition", "value.converter", "--allow-differences"],
    )
}
