use super::*;

const MINIMAL: &str =
    "name = 'shop'\n[source]\nurl = 'mysql://cdc:${PASSWORD}@db'\n[sink]\nkind = 'stdout'\n";
const SHARD: &str = "[[shards]]\nname = 'eu'\nurl = 'mysql://cdc:${PASSWORD}@eu'\n";
const PASSWORD: &str = "p@ss/#:%41?";

fn read(text: &str) -> Result<Vec<Settings>> {
    parse(Some("shop.toml"), text, Path::new("/etc"), &|name| {
        let is_secret = name.contains("PASSWORD") || name.contains("KEY");
        is_secret.then_some(PASSWORD).or(name.ends_with("PORT").then_some("1")).map(str::to_owned)
    })
}

pub(crate) fn password(settings: &Settings) -> String {
    let tailrace_mysql::Password::Secret(source) = &settings.endpoint.password else { panic!() };
    source.read().unwrap().expose().to_owned()
}

#[test]
fn defaults_are_those_of_the_interface() {
    let settings = read(&format!("\u{feff}{}", MINIMAL.replace('\n', "\r\n"))).and_then(one).unwrap();
    assert_eq!(password(&settings), PASSWORD);
    assert_eq!(settings.folder, Path::new("/etc/tailrace-state/shop"));
    assert_eq!((settings.snapshot.chunk_rows, settings.snapshot.parallelism), (50_000, 4));
    assert_eq!(
        (settings.startup.clone(), settings.topic.as_str()),
        (Startup::Initial, "{name}.{db}.{table}")
    );
}

#[test]
fn a_mistake_gives_its_line_and_the_nearest_word_and_no_secret() {
    let source = |line: &str| MINIMAL.replace("[sink]", &format!("{line}\n[sink]"));
    let kafka = |lines: &str| MINIMAL.replace("'stdout'", &format!("'kafka'\nbrokers = 'k'\n{lines}"));
    for (text, expected) in [
        (source("tabels = []"), ["line 4", "`source.tabels`", "did you mean `tables`"]),
        (source("time_zone = 'Asia/Shangai'"), ["line 4", "unknown zone", "`Asia/Shanghai`"]),
        (source("startup = 'lastest'"), ["line 4", "`lastest`", "`latest`?"]),
        (source("startup = { file = 'b.1', pos = 4 }"), ["line 4", "`pos`", "`position`?"]),
        (source("tables = '${PASSWORD}'"), ["line 4", "`source.tables`", "a sequence"]),
        (source("tables = ['${MISSING}']"), ["line 4", "MISSING", "not set"]),
        (source("tables = [ # p@ss"), ["line", "shop.toml", "syntax"]),
        (MINIMAL.replace("stdout", "kafak"), ["line 5", "`sink.kind`", "`kafka`?"]),
        (MINIMAL.replace("stdout", "kafka"), ["line 4", "`sink.brokers`", "missing"]),
        (MINIMAL.replace("@db", "@db:x"), ["line 3", "`source.url`", "port"]),
        (kafka("topic = '{database}'"), ["line 7", "`sink.topic`", "{db}"]),
        (kafka("topic = 'all'\ncompact = true"), ["line 8", "`sink.compact`", "lose rows"]),
        (kafka("[sink.properties]\nacks = 1"), ["line 8", "acks", "lose or reorder"]),
        (kafka("[sink.properties]\nsasl.pasword = '${PASSWORD}'"), ["line 8", "sasl.pasword", "librdkafka"]),
        (
            kafka("[[rules]]\ntables = ['d.t']\ntopik = 't'\n[[rules]]\ntables = ['d.u']"),
            ["line 9", "`rules[0].topik`", "`topic`?"],
        ),
        (kafka("[[rules]]\ntables = ['d.t']\nmask.a = 'hash'"), ["line 9", "`rules[0].mask`", "`hash_key`"]),
        (kafka("[format]\nenvelope = 'avro'"), ["line 8", "`format.envelope`", "[registry]"]),
        (
            kafka("[format]\nenvelope = 'avro'\n[registry]\nurl = 'http://u:${PASSWORD}@r'"),
            ["line 10", "`registry.url`", "`password`"],
        ),
        (kafka("[snapshot]\nchunk_rows = 0"), ["line 8", "`snapshot.chunk_rows`", "above 0"]),
        (source("tables = ['/d.(t/']"), ["line 4", "regular expression", "unclosed group"]),
        (source("startup = { file = 'b.1', rows = 4 }"), ["line 4", "`rows`", "`position`"]),
        (kafka("topic = '{shard}'"), ["line 7", "`sink.topic`", "{name}, {db}"]),
        (kafka("[[renames]]\nfrom = 'a(.*)'\nto = '$2'"), ["line 9", "`renames[0].to`", "no group"]),
        (kafka(&SHARD.repeat(2)), ["line 11", "`shards[1].name`", "earlier"]),
        (kafka(&format!("{SHARD}time_zone = 'Europe/Pari'")), ["line 10", "`shards[0].time_zone`", "Paris"]),
        (kafka(&format!("{SHARD}[format]\ntruncates = true")), ["line 11", "TRUNCATE", "shards share"]),
        (source("startup = { file = 'b.1' }") + SHARD, ["line 4", "one server's", "`[[shards]]`"]),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(expected.iter().all(|part| error.contains(part)) && !error.contains("p@ss"), "{error}");
    }
}

#[test]
fn a_shard_is_a_pipeline_with_the_shared_settings() {
    let text = format!(
        "name = 'shop'\nsink.kind = 'stdout'\n{SHARD}startup = 'latest'\n{}",
        SHARD.replace("eu", "us")
    );
    let all = read(&text).unwrap();
    let outline =
        |one: &Settings| format!("{} {} {:?}", one.folder.display(), one.endpoint.hosts[0], one.startup);
    assert_eq!(
        Vec::from_iter(all.iter().map(outline)),
        ["/etc/tailrace-state/shop.eu eu:3306 Latest", "/etc/tailrace-state/shop.us us:3306 Initial"]
    );
    assert_eq!(password(&all[1]), PASSWORD);
    assert!(choose(all.clone(), Some("uss")).unwrap_err().to_string().contains("did you mean `us`"));
    assert!(one(all).unwrap_err().to_string().contains("`--shard`: eu, us"));
}

#[test]
fn every_example_loads() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let paths = std::fs::read_dir(examples).unwrap().map(|entry| entry.unwrap().path());
    let mut texts: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "toml"))
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    assert!(texts.len() >= 3);
    texts.push(include_str!("../../../../docker/tailrace.toml").to_owned());
    texts.push(crate::commands::init::TEMPLATE.to_owned());
    for text in texts {
        match read(&text) {
            Err(error) if !cfg!(feature = "pravega") && text.contains("pravega") => {
                assert!(error.to_string().contains("--features pravega"))
            }
            other => drop(other.unwrap()),
        }
    }
}

#[test]
fn the_reference_page_is_current() {
    let page = include_str!("../../../../docs/config.md");
    assert!(page == reference_page(), "run `tailrace init --reference > docs/config.md`");
}

#[test]
fn only_a_near_key_is_suggested() {
    let guess =
        |text| super::document::nearest(text, ["ca", "mode", "shard_key", "parallelism", "chunk_rows"]);
    assert_eq!(["where", "url", "cert"].map(guess), [None, None, None]);
    for (slip, key) in [
        ("paralelism", "parallelism"),
        ("Chunk-Rows", "chunk_rows"),
        ("shard", "shard_key"),
        ("mdoe", "mode"),
    ] {
        assert_eq!(guess(slip), Some(format!("did you mean `{key}`?")));
    }
}
