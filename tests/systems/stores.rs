//! The printed SQL in real Flink, into each real store, and `infer --from` and `schema diff` on what that leaves there.

use serde_json::{Value, json};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Kafka, Mysql, PASSWORD, StoreServer};
use tailrace_tests::{Result, ensure};

use crate::flink;

const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
const TABLES: &str = "CREATE DATABASE d;
    CREATE TABLE d.t (v VARCHAR(20), id INT PRIMARY KEY, u BIGINT UNSIGNED, n DECIMAL(20,4), f DOUBLE, b BLOB, day DATE,
        clock TIME(6), at DATETIME(3), stamp TIMESTAMP(3) NULL);
    CREATE TABLE d.pair (a VARCHAR(9), b VARCHAR(9), n INT, PRIMARY KEY (a, b))";
/// With no escapes, the two keys would be one row's.
const ROWS: &str = "INSERT INTO d.t (id, v) VALUES (1, 'gone'), (2, 'old'), (3, 'moves');
    INSERT INTO d.pair VALUES ('x|_', 'y', 1), ('x', '_|y', 2), ('x', '|_y', 3), ('x_', '|y', 4)";
const CHANGES: &str = "UPDATE d.t SET v = '汉 null', u = 18446744073709551615, n = -1234567890123456.7891, f = 0.1, b = 'bytes',
        day = '1901-02-03', clock = '-838:00:01.000002', at = '2024-03-01 08:00:00.123', stamp = '2024-03-01 09:00:00.456' WHERE id = 2;
    DELETE FROM d.t WHERE id = 1; UPDATE d.t SET id = 4, v = 'null' WHERE id = 3; DELETE FROM d.pair WHERE n = 3";
const PAIRS: [&str; 3] = ["1", "2", "4"];

struct Source {
    mysql: Mysql,
    pipeline: Pipeline,
    url: String,
}

impl Source {
    /// Its topics have had a snapshot, and then updates, deletes and a change of key.
    fn new(url: &str, keys: &str) -> Result<Self> {
        let mysql = Mysql::start(&[])?;
        mysql.execute(&format!("{TABLES}; {ROWS}"))?;
        let pipeline = Pipeline::new(&mysql)?
            .to_kafka(Kafka::shared())
            .with("format.values =; sink.partitions = 2")
            .with(keys);
        pipeline.catch_up()?;
        mysql.execute(CHANGES)?;
        pipeline.catch_up().map(|_| Self { mysql, pipeline, url: url.to_owned() })
    }

    fn copy(&self, connector: &str) -> Result<()> {
        let script = self.pipeline.exits(0, &format!("ddl flink t.toml --bounded --into {}", self.url))?;
        flink::run(Some(connector), &script.replace("******", PASSWORD))?;
        self.pipeline.exits(0, &format!("schema diff t.toml --into {}", self.url)).map(drop)
    }

    fn infer(&self, arguments: &str) -> Result<String> {
        self.pipeline.exits(0, &format!("infer --from {} {arguments}", self.url))
    }

    /// The rows of `d.t` and the numbers in `d.pair`, through the tables that `infer` prints.
    fn read(&self, connector: &str, [columns, number]: [&str; 2]) -> Result<Vec<String>> {
        let tables = [self.infer("d.t --create")?, self.infer("d.pair --create")?]
            .concat()
            .replace("******", PASSWORD);
        let found = flink::run(
            Some(connector),
            &format!("{tables}SELECT {columns} FROM t;\nSELECT {number} FROM pair;\n"),
        )?;
        assert_eq!(flink::texts(&found[1]), PAIRS);
        Ok(flink::texts(&found[0]))
    }

    /// What `schema diff` finds once the source has had this DDL.
    fn drift(&self, sql: &str) -> Result<Value> {
        self.mysql.execute(sql)?;
        let missing = self.pipeline.says(1, &["infer", "--from", &self.url, "d.none"])?;
        mentions(&missing, &["error[store]", "has no table `d.none`"])?;
        Ok(self.pipeline.json(1, &format!("schema diff t.toml --into {}", self.url))?["drift"].take())
    }
}

const COLUMNS: [&str; 2] = ["id, v, u, n, f, b, `day`, clock, `at`, stamp", "n"];
const NULLS: &str = "4|null|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL";
const DDL: &str = "ALTER TABLE d.t ADD more INT, DROP f; ALTER TABLE d.pair MODIFY n TEXT; CREATE TABLE d.fresh (id INT PRIMARY KEY)";

/// The changed row, up to its two times.
fn row(bytes: &str, times: &str) -> String {
    format!(
        "2|汉 null|18446744073709551615|-1234567890123456.7891|0.1|{bytes}|1901-02-03|-838:00:01.000002|{times}"
    )
}

#[test]
fn iceberg_ends_equal_to_mysql() -> Result<()> {
    let catalog = StoreServer::iceberg()?;
    // Its updates can change a key.
    let source = Source::new(&catalog.url, "format.envelope = 'canal-json'; format.invalid_dates = 'null'")?;
    source.copy("iceberg")?;
    assert_eq!(
        source.read("iceberg", COLUMNS)?,
        [&row("bytes", "2024-03-01 08:00:00.123000|@1709254800456000"), NULLS]
    );
    assert_eq!(
        source.infer("d.pair")?,
        "a STRING NOT NULL\nb STRING NOT NULL\nn INT\nPRIMARY KEY (`a`, `b`) NOT ENFORCED\n"
    );
    let drift = [
        "`d.fresh`: Iceberg has no such table",
        "`d.pair`: `n` is int, and must hold STRING",
        "`d.t`: it lacks the column `more` INT",
        "`d.t`: the messages have no column `f`",
    ];
    assert_eq!(source.drift(DDL)?, json!(drift));

    let field =
        |id: u8, ty: Value| json!({"id": id, "name": format!("c{id}"), "required": false, "type": ty});
    let list = json!({"type": "list", "element-id": 9, "element": "uuid", "element-required": false});
    let map = json!({"type": "map", "key-id": 7, "key": "string", "value-id": 8, "value": list, "value-required": false});
    let fields = [
        field(1, json!({"type": "struct", "fields": [field(6, map)]})),
        field(2, json!("fixed[3]")),
        field(3, json!("time")),
    ];
    let table = json!({"name": "nested", "schema": {"type": "struct", "fields": fields}});
    Http(catalog.port).call("POST /v1/namespaces/d/tables", &JSON, &table.to_string())?;
    assert_eq!(
        source.infer("d.nested")?,
        "c1 ROW<`c6` MAP<STRING, ARRAY<BINARY(16)>>>\nc2 BINARY(3)\nc3 TIME(3)\n"
    );
    Ok(())
}

#[test]
fn mysql_ends_equal_to_mysql() -> Result<()> {
    let store = Mysql::start(&[])?;
    store.execute(&format!(
        "{TABLES}; CREATE USER copier IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON d.* TO copier"
    ))?;
    let url = format!("mysql://copier:{PASSWORD}@127.0.0.1:{}", store.port);
    for keys in
        ["format.envelope = 'maxwell-json'; format.bootstrap = false; format.invalid_dates = 'null'", ""]
    {
        store.execute("DELETE FROM d.t; DELETE FROM d.pair")?;
        let source = Source::new(&url, keys)?;
        source.copy("mysql")?;
        for select in ["SELECT * FROM d.t ORDER BY id", "SELECT * FROM d.pair ORDER BY n"] {
            assert_eq!(store.session()?.texts(select)?, source.mysql.session()?.texts(select)?, "{keys}");
        }
        if keys.is_empty() {
            let columns = COLUMNS[0].replace("clock", "'-838:00:01.000002'");
            assert_eq!(
                source.read("mysql", [&columns, "n"])?[0],
                row("bytes", "2024-03-01 08:00:00.123000|2024-03-01 01:00:00.456000")
            );
            ensure!(!source.infer("d.t --create")?.contains(PASSWORD), "the password is printed");
            let drift = [
                "`d.pair`: `n` is int, and must hold BIGINT",
                "`d.pair`: its key is (a, b), and must be (n)",
                "`d.t`: `v` has a size of 20, and must have 30",
                "`d.t`: `at` has a size of 3, and must have 6",
            ];
            let ddl = "ALTER TABLE d.t MODIFY v VARCHAR(30), MODIFY at DATETIME(6); \
                       ALTER TABLE d.pair MODIFY n BIGINT, DROP PRIMARY KEY, ADD PRIMARY KEY (n)";
            assert_eq!(source.drift(ddl)?, json!(drift));
            store.execute("ALTER TABLE d.pair MODIFY n INT UNSIGNED")?;
            mentions(
                &source.drift("ALTER TABLE d.t MODIFY v TEXT")?.to_string(),
                &[
                    "`n` is int unsigned, and must hold -9223372036854775808 to",
                    "a size of 20, and must have 65535",
                ],
            )?;
        }
    }
    Ok(())
}

#[test]
fn kudu_ends_equal_to_mysql() -> Result<()> {
    let kudu = StoreServer::kudu()?;
    let source = Source::new(&kudu.url, "")?;
    source.copy("kudu")?;
    // The connector writes bytes, and fails to read them.
    let columns = COLUMNS[0].replace(" b,", " CASE WHEN id = 2 THEN 'unread' END,");
    let expected = [&row("unread", "2024-03-01 08:00:00.123000|2024-03-01 01:00:00.456000"), NULLS];
    assert_eq!(source.read("kudu", [&columns, "n"])?, expected);
    let table: Value = serde_json::from_str(&source.infer("d.t --json")?)?;
    assert_eq!(
        json!([table["primary_key"], table["fields"][3]]),
        json!([["id"], {"name": "n", "type": "DECIMAL(20,4)", "nullable": true}])
    );
    assert_eq!(source.drift(DDL)?[1], "`d.pair`: `n` is int32, and must hold STRING");
    Ok(())
}

#[test]
fn hbase_ends_equal_to_mysql() -> Result<()> {
    let hbase = StoreServer::hbase()?;
    let put =
        |path: &str, body: Value| Http(hbase.port).call(&format!("PUT /{path}"), &JSON, &body.to_string());
    for table in ["d.t", "d.pair", "typed"] {
        put(&format!("{table}/schema"), json!({"ColumnSchema": [{"name": "cf"}, {"name": "unused"}]}))?;
    }
    let source = Source::new(&hbase.url, "")?;
    source.copy("hbase")?;
    let columns = format!("cf.{}", COLUMNS[0].replace(", ", ", cf."));
    let rows = source.read("hbase", [&columns, "cf.n"])?;
    assert_eq!(rows, [&row("Ynl0ZXM=", "2024-03-01 08:00:00.123|2024-03-01 01:00:00.456"), NULLS]);
    assert_eq!(
        source.drift(DDL)?,
        json!([
            "`d.fresh`: HBase has no such table",
            "`d.t`: it lacks the column `more` STRING",
            "`d.t`: the messages have no column `f`",
        ])
    );

    // In base64: the row 7 as a long, with cf:i as an int and cf:s as text.
    let cells = json!([{"column": "Y2Y6aQ==", "$": "AAAABw=="}, {"column": "Y2Y6cw==", "$": "c2V2ZW4="}]);
    put("typed/row", json!({"Row": [{"key": "AAAAAAAAAAc=", "Cell": cells}]}))?;
    assert_eq!(
        source.infer("typed")?,
        "rowkey BIGINT\ncf ROW<`i` INT, `s` STRING>\nPRIMARY KEY (`rowkey`) NOT ENFORCED\n"
    );
    mentions(
        &source.pipeline.says(0, &["infer", "--from", &hbase.url, "typed"])?,
        &["guessed from its first 1 rows", "`unused`"],
    )
}

fn search_ends_equal_to_mysql(kind: &str) -> Result<()> {
    let server = StoreServer::search(kind)?;
    let (source, http) = (Source::new(&server.url, "")?, Http(server.port));
    source.copy(kind)?;
    http.call("POST /_refresh", &JSON, "")?;
    let documents = |index: &str, order: &str| {
        let hits = http.json(&format!("/{index}/_search?sort={order}"))?["hits"]["hits"].take();
        Ok::<_, anyhow::Error>(Vec::from_iter(
            hits.as_array().into_iter().flatten().map(|hit| hit["_source"].clone()),
        ))
    };
    let line = |document: &Value| {
        let cell = |name: &str| match &document[name.trim_matches('`')] {
            Value::Null => "NULL".to_owned(),
            other => other.as_str().map_or(other.to_string(), str::to_owned),
        };
        Vec::from_iter(COLUMNS[0].split(", ").map(cell)).join("|")
    };
    let expected = [&row("Ynl0ZXM=", "2024-03-01T00:00:00.123Z|2024-03-01T01:00:00.456Z"), NULLS];
    assert_eq!(Vec::from_iter(documents("d.t", "id")?.iter().map(line)), expected);
    assert_eq!(Vec::from_iter(documents("d.pair", "n")?.iter().map(|own| own["n"].to_string())), PAIRS);
    let drift = source.drift(DDL)?;
    assert_eq!(
        drift.as_array().map(|all| &all[1..]),
        json!(["`d.pair`: `n` is long, and must hold STRING", "`d.t`: the messages have no column `f`"])
            .as_array()
            .map(|all| &all[..])
    );

    let fields = json!({
        "a": {"type": "alias", "path": "k"}, "g": {"type": "geo_point"}, "k": {"type": "keyword"}, "t": {"type": "date_nanos"},
        "n": {"type": "nested", "properties": {"o": {"properties": {"s": {"type": "short"}}}}},
    });
    http.call("PUT /typed", &JSON, &json!({"mappings": {"properties": fields}}).to_string())?;
    let expected = "g ROW<`lat` DOUBLE, `lon` DOUBLE>\nk STRING\nn ARRAY<ROW<`o` ROW<`s` SMALLINT>>>\nt TIMESTAMP_LTZ(9)\n\
                    PRIMARY KEY (`_id`) NOT ENFORCED\n";
    assert_eq!(source.infer("typed")?, expected);
    flink::run(
        Some(kind),
        &format!("{}INSERT INTO typed (k) VALUES ('from Flink');\n", source.infer("typed --create")?),
    )?;
    http.call("POST /_refresh", &JSON, "")?;
    assert_eq!(documents("typed", "k")?[0]["k"], "from Flink");
    Ok(())
}

#[test]
fn elasticsearch_ends_equal_to_mysql() -> Result<()> {
    search_ends_equal_to_mysql("elasticsearch")
}

#[test]
fn opensearch_ends_equal_to_mysql() -> Result<()> {
    search_ends_equal_to_mysql("opensearch")
}
