//! The config's JSON Schema and its reference page, both made from the structs in `file.rs`.

use schemars::generate::SchemaSettings;
use serde_json::Value;

const INTRODUCTION: &str = "# Config

One TOML file is one pipeline, or one for each of its `[[shards]]`.
`${NAME}` in a string reads the environment, `${file:/PATH:KEY}` a Java properties file, and `$${` stands for `${`. A
user or password that comes from the environment needs no escaping. Paths are relative to the file. In a
glob, `*` is any text and `?` is one character. In the place of a glob, `/…/` is a regular expression for
the whole name, in any case.

`tailrace init --reference` prints this page, and `tailrace init --schema` a JSON Schema for editors.
";

pub(crate) fn json_schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<super::file::Config>().to_value()
}

pub(crate) fn reference_page() -> String {
    let mut page = INTRODUCTION.to_owned();
    section(&mut page, "", &json_schema());
    page
}

/// The words that a key takes, wherever the schema keeps them.
fn choices(schema: &Value) -> Vec<String> {
    let list = |name: &str| schema[name].as_array().into_iter().flatten();
    let own =
        list("enum").chain([&schema["const"]]).filter_map(Value::as_str).map(|word| format!("`{word}`"));
    own.chain(list("anyOf").chain(list("oneOf")).chain(schema.get("items")).flat_map(choices)).collect()
}

fn section(page: &mut String, path: &str, schema: &Value) {
    let keys = schema["properties"].as_object().into_iter().flatten();
    let (sections, keys): (Vec<_>, Vec<_>) =
        keys.partition(|(_, key)| key.get("items").unwrap_or(key).get("properties").is_some());
    if !path.is_empty() {
        page.push_str(&format!("\n## `[{path}]`\n"));
    }
    page.push_str("\n| key | default | meaning |\n|---|---|---|\n");
    for (name, key) in keys {
        let is_required =
            schema["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into()));
        let default = match &key["default"] {
            _ if is_required => "required".to_owned(),
            Value::Null => String::new(),
            value => format!("`{value}`"),
        };
        let mut meaning = key["description"].as_str().unwrap_or_default().replace('\n', " ");
        let choices = choices(key);
        if !choices.is_empty() {
            let some = if key.get("items").is_some() { "Any" } else { "One" };
            meaning.push_str(&format!(" {some} of {}.", choices.join(", ")));
        }
        page.push_str(&format!("| `{name}` | {default} | {meaning} |\n"));
    }
    for (name, inner) in sections {
        match inner.get("items") {
            Some(item) => section(page, &format!("[{name}]"), item),
            None => {
                let parent = path.trim_matches(['[', ']']);
                section(page, format!("{parent}.{name}").trim_start_matches('.'), inner);
            }
        }
    }
}
