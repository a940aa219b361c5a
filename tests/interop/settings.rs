//! Each of Debezium's settings that `import` carries over, in real Debezium and in Tailrace, on the same changes.

use serde_json::{Value, json};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::servers::{Debezium, GTIDS, Kafka, Mysql, Record, Registry};
use tailrace_tests::{Result, ensure};

use crate::takeover::{catch_up, import};

const TABLES: &str = "CREATE DATABASE d; USE d;
    CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(99), code CHAR(12), note TEXT, age INT, born DATE, is_new TINYINT(1) NOT NULL DEFAULT 1,
      stars TINYINT, price DECIMAL(9,2), big BIGINT UNSIGNED, seen DATETIME(6), photo VARBINARY(9));
    CREATE TABLE orders_1 (id INT PRIMARY KEY, n INT); CREATE TABLE orders_2 LIKE orders_1;
    CREATE TABLE outbox (id INT PRIMARY KEY, kind VARCHAR(9), owner VARCHAR(9), type VARCHAR(9), payload JSON);
    INSERT INTO orders_1 VALUES (100, 0), (101, 1); INSERT INTO orders_2 VALUES (100, 0); INSERT INTO people (id) VALUES (100)";

const CHANGES: &str = r#"USE d;
    INSERT INTO people VALUES (1, '张三 😀', 'abcdefgh', 'a note', 36, '1990-02-03', 1, 4, 12.5, 7, '2024-03-01 08:00:00.123456', x'01ff'),
      (2, '', NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL);
    UPDATE people SET age = 37, is_new = 0 WHERE id = 1; UPDATE people SET id = 3 WHERE id = 2; DELETE FROM people WHERE id = 1;
    INSERT INTO orders_1 VALUES (1, 1), (2, 2), (3, 3); INSERT INTO orders_2 VALUES (1, 5); DELETE FROM orders_2 WHERE id = 1;
    INSERT INTO outbox VALUES (1, 'order', 'a', 'Made', '{"n": 1}'), (2, 'order', 'b', 'Paid', '{"n": [2]}'); DELETE FROM outbox"#;

/// In these, `@` is the connector's name, and words between `<` and `>` stand for what `spelt` has.
const SETTINGS: [&str; 17] = [
    "decimal.handling.mode=string; binary.handling.mode=hex; time.precision.mode=connect; bigint.unsigned.handling.mode=precise; \
     tombstones.on.delete=false; provide.transaction.metadata=true; heartbeat.interval.ms=1000; include.query=true",
    "key.converter=<json>; value.converter=<json>; value.converter.schemas.enable=false; skipped.operations=u,t; topic.delimiter=_",
    r"column.mask.hash.SHA-256.with.salt.pepper=d.people.name; column.mask.hash.v2.MD5.with.salt.pepper=d.people.code,d.people.note",
    r"column.mask.hash.v2.SHA-512.with.salt.pepper=d.people.name; column.truncate.to.3.chars=d.people.code; column.mask.with.5.chars=d.people.note",
    r"column.exclude.list=d.people.age; message.key.columns=d.orders_1:n",
    "converters=b; b.type=io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter",
    r"converters=b; b.type=io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter; b.length.checker=false; b.selector=d.people.stars",
    r"transforms=r; transforms.r.type=io.debezium.transforms.ByLogicalTableRouter; transforms.r.topic.regex=(.*)\\.orders_.; \
      transforms.r.topic.replacement=$1.orders; transforms.r.key.field.name=shard; transforms.r.key.field.regex=.*orders_(.); transforms.r.key.field.replacement=s$1",
    "<unwrap>; transforms.u.add.fields=op,table,source.ts_ms,source.file,source.pos,row,source.server_id,name; transforms.u.add.headers=op,source.db,pos; \
     transforms.u.delete.tombstone.handling.mode=rewrite-with-tombstone; <text headers>",
    "<unwrap>; transforms.u.add.headers=op,table; transforms.u.delete.tombstone.handling.mode=tombstone; <text headers>; key.converter=<json>; value.converter=<json>",
    "<unwrap>; transforms.u.add.fields=op,source.ts_ms; transforms.u.delete.tombstone.handling.mode=rewrite; value.converter=<json>",
    r"<unwrap>; transforms.u.delete.tombstone.handling.mode=drop; transforms.u.predicate=p; <topics>=@\\.d\\..*",
    "<unwrap>; transforms.u.delete.tombstone.handling.mode=rewrite; transforms=u,m,n,x; transforms.m.type=<connect>.MaskField$Value; transforms.m.fields=name,age,born; transforms.n.type=<connect>.MaskField$Value; \
     transforms.n.fields=code; transforms.n.replacement=***; transforms.x.type=<connect>.ReplaceField$Value; transforms.x.exclude=note,n; \
     transforms.x.renames=id:number,code:label",
    "transforms=k; transforms.k.type=<connect>.ExtractField$Key; transforms.k.field=id; key.converter=org.apache.kafka.connect.storage.StringConverter",
    r"transforms=k; transforms.k.type=<connect>.ExtractField$Key; transforms.k.field=id; transforms.k.predicate=p; <topics>=.*\\.orders_1",
    r"transforms=o; transforms.o.type=io.debezium.transforms.outbox.EventRouter; transforms.o.predicate=p; <topics>=@.d.outbox; <text headers>; \
      transforms.o.route.by.field=kind; transforms.o.table.field.event.key=owner; transforms.o.route.topic.replacement=@.events.${routedByValue}; \
      transforms.o.table.expand.json.payload=true; transforms.o.table.fields.additional.placement=type:header:eventType",
    "snapshot.select.statement.overrides=d.orders_1; snapshot.select.statement.overrides.d.orders_1=SELECT * FROM d.orders_1 WHERE n > 0 ORDER BY id; \
     snapshot.include.collection.list=d.orders_1,d.people; topic.creation.default.min.insync.replicas=1; topic.creation.groups=g; \
     topic.creation.g.include=.*people; topic.creation.g.partitions=5; topic.creation.g.retention.ms=86400000",
];

/// `import` lists a difference for each of these, which no change here brings out.
const DIFFERING: [&str; 3] = [
    r"transforms=f; transforms.f.type=io.debezium.transforms.Filter; transforms.f.language=jsr223.groovy; \
      transforms.f.topic.regex=.*orders_1; transforms.f.condition=value.after?.n >= 2 && value.after.id != 3",
    r"<unwrap>; transforms.u.delete.tombstone.handling.mode=tombstone; transforms=u,k; transforms.k.type=<connect>.ValueToKey; \
      transforms.k.fields=n; transforms.k.predicate=p; <topics>=.*orders_1",
    "key.converter=<avro>; value.converter=<avro>; <apicurio>",
];

fn spelt(settings: &str) -> String {
    let url = format!("url=http://127.0.0.1:{}/apis/registry/v2", Registry::shared().port);
    let own = [&url, "auto-register=true", "as-confluent=true", "use-id=contentId", "headers.enabled=false"];
    let apicurio = ["key", "value"]
        .map(|side| own.map(|own| format!("{side}.converter.apicurio.registry.{own}")).join("; "));
    let words = [
        ("<apicurio>", &*apicurio.join("; ")),
        ("<avro>", "io.apicurio.registry.utils.converter.AvroConverter"),
        ("<json>", "org.apache.kafka.connect.json.JsonConverter"),
        ("<connect>", "org.apache.kafka.connect.transforms"),
        ("<unwrap>", "transforms=u; transforms.u.type=io.debezium.transforms.ExtractNewRecordState"),
        ("<text headers>", "header.converter=org.apache.kafka.connect.storage.SimpleHeaderConverter"),
        (
            "<topics>",
            "predicates=p; predicates.p.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches; predicates.p.pattern",
        ),
        ("\\\n", ""),
        ("; ", "\n"),
    ];
    let common = "database.include.list=d; topic.creation.default.partitions=3; topic.creation.default.replication.factor=1; ";
    words.iter().fold(format!("{common}{settings}"), |text, (word, meaning)| text.replace(word, meaning))
}

#[test]
fn each_setting_that_is_carried_over_gives_debeziums_messages() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&GTIDS)?);
    mysql.execute(TABLES)?;
    let peer = |settings: &&str| {
        let peer = Debezium::new(&mysql, kafka, &spelt(settings))?;
        let path = peer.folder.path.join("connector.properties");
        std::fs::write(&path, std::fs::read_to_string(&path)?.replace('@', &peer.name))?;
        Ok(peer)
    };
    let peers = DIFFERING.iter().chain(&SETTINGS).map(peer).collect::<Result<Vec<_>>>()?;
    let mut process = peers[0].spawn_with(&peers[1..])?;
    process.wait_until("every connector", |process| {
        Ok(process.log().matches("Connected to binlog at").count() >= peers.len())
    })?;

    let mut tools = Pipeline::new(&mysql)?;
    tools.environment.extend(["MASK_SALT_1", "MASK_SALT_2"].map(|name| (name, "pepper".to_owned())));
    let config = |peer: &Debezium| {
        let is_differing = peers[..DIFFERING.len()].iter().any(|other| other.name == peer.name);
        let flag = if is_differing { " --allow-differences" } else { "" };
        import(
            &tools,
            &format!(
                "debezium {0}/connector.properties --worker {0}/worker.properties{flag}",
                peer.folder.path.display()
            ),
        )
    };

    // The last of them limits its snapshot, and says how topics are made.
    let theirs = &peers[peers.len() - 1].name;
    catch_up(&tools, &config(&peers[peers.len() - 1])?.replace(theirs, &tools.name))?;
    let made = |name: &str| {
        let read = |record: Record| {
            json!([record.topic.strip_prefix(name), record.partition, record.value["after"]])
        };
        let mut rows = Vec::from_iter(kafka.read(&format!("{name}.d."))?.into_iter().map(read));
        rows.sort_by_key(Value::to_string);
        let setting = |key| kafka.topic_setting(&format!("{name}.d.people"), key).ok();
        Ok::<_, anyhow::Error>((rows, ["retention.ms", "min.insync.replicas"].map(setting)))
    };
    process.wait_until("its snapshot", |_| Ok(kafka.read(theirs)?.len() >= 2))?;
    assert_eq!(made(&tools.name)?, made(theirs)?);

    let start = mysql.session()?.head()?;
    mysql.execute(CHANGES)?;
    let mut failures = Vec::new();
    for (peer, settings) in peers.iter().zip(DIFFERING.iter().chain(&SETTINGS)) {
        let outcome = config(peer).and_then(|config| {
            std::fs::write(tools.folder.path.join("shadow.toml"), config)?;
            let found = tools.json(0, &format!("compare shadow.toml --from {start} --patience 5s"))?;
            let tables = Vec::from_iter(found["tables"].as_object().into_iter().flat_map(|all| all.values()));
            let equal: u64 = tables.iter().filter_map(|table| table["equal"].as_u64()).sum();
            let mut findings = tables.iter().flat_map(|table| table["findings"].as_array()).flatten();
            // Debezium spells JSON columns, and an unwrapped delete, in its own way.
            ensure!(
                equal >= 7 && findings.all(|own| own["name"] == "payload" || own["name"] == "tombstone"),
                "{found:#}"
            );
            Ok(())
        });
        failures.extend(outcome.err().map(|error| format!("{settings}\n{error}")));
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));

    // `compare` has only looked the schemas of Avro's keys up. A run that registers them must add none.
    let avro = &peers[DIFFERING.len() - 1];
    catch_up(&tools, &config(avro)?.replace(r#""kafka""#, "'stdout'"))?;
    let versions = format!("{}/subjects/{}.d.people-key/versions", Registry::PATH, avro.name);
    assert_eq!(Http(Registry::shared().port).json(&versions)?, json!([1]));
    Ok(())
}
