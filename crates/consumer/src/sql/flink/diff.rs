//! Holds a user's Flink tables against the source, and corrects them. What is right keeps the user's own text.

use tailrace_format::{Envelope, PublishedTable};
use tailrace_model::{pattern, quote_name};

use super::clauses::{UTC, key_clause, with_clause};
use super::fit::{holds, outline};
use super::options::FlinkOptions;
use super::parse::{Element, Table, parse};
use super::secrets::{STARS, star_secrets};
use super::table::Definition;
use crate::sql::lexer::{self, Cursor, Token, are_alike, source};
use crate::sql::schema::{PublishedSchema, Topic};
use crate::sql::script::{Drift, Script, list};

struct Review<'a> {
    text: &'a str,
    table: &'a Table<'a>,
    right: Definition<'a>,
    findings: Vec<String>,
}

impl Review<'_> {
    fn find(&mut self, what: impl std::fmt::Display) {
        self.findings.push(format!("`{}`: {what}", self.table.path.join(".")));
    }

    fn elements(&mut self, schema: &PublishedSchema) -> Result<Vec<String>, String> {
        let mut lines = Vec::new();
        let mut gone = Vec::new();
        let mut changed = Vec::new();
        let table = self.table;
        let is_added = |name: &str| {
            *name == *schema.options.shard_field
                || schema.options.envelope == Envelope::FlatJson && name.starts_with("__")
        };
        let keeps_key = self.right.key.is_empty()
            || table.key.is_empty()
            || table.key.len() == self.right.key.len()
                && table.key.iter().all(|name| self.right.key.contains(name));
        for (element, tokens) in &table.elements {
            let Element::Column { name, ty } = element else { continue };
            let needed =
                self.right.physical.iter().find(|(other, _)| other == name).map(|(_, ty)| ty.clone());
            match needed {
                None if is_added(name) || self.right.members.iter().any(|member| member.name == *name) => {}
                None => {
                    self.find(format_args!("the messages have no column `{name}`"));
                    gone.push(*name);
                    continue;
                }
                Some(needed) if !holds(ty, &lexer::tokens(&needed, false)?) => {
                    self.find(format_args!("`{name}` is {}, and must be {needed}", source(self.text, ty)));
                    lines.push(format!(
                        "{} {needed}{}",
                        quote_name(name),
                        &self.text[ty[ty.len() - 1].end..tokens[tokens.len() - 1].end]
                    ));
                    changed.push(*name);
                    continue;
                }
                Some(_) => {}
            }
            lines.push(source(self.text, tokens).to_owned());
        }
        let is_declared = |wanted: &str| {
            table
                .elements
                .iter()
                .any(|(element, _)| matches!(element, Element::Column { name, .. } if *name == wanted))
        };
        let missing: Vec<_> =
            self.right.physical.iter().filter(|(name, _)| !is_declared(name)).cloned().collect();
        let is_row_column = |name: &String| self.right.members.iter().any(|member| member.name == name);
        let missing: Vec<_> = missing.into_iter().filter(|(name, _)| is_row_column(name)).collect();
        for (name, ty) in &missing {
            self.find(format_args!("it lacks the column `{name}` {ty}"));
            lines.push(format!("{} {ty}", quote_name(name)));
        }
        let mut defined = Vec::new();
        for (element, tokens) in &table.elements {
            match element {
                Element::Column { .. } => continue,
                Element::Key if !keeps_key => continue,
                Element::Derived { name, expression } => {
                    let uses = |names: &[&str]| {
                        expression.iter().any(|token| token.is_name() && names.contains(&&*token.value))
                    };
                    if uses(&gone) {
                        gone.extend(*name);
                        continue;
                    }
                    let own = self.right.computed.iter().find(|(other, _)| Some(&**other) == *name).cloned();
                    defined.extend(*name);
                    // A count's unit can change while its type does not.
                    let is_stale = |right: &[Token]| {
                        uses(&changed)
                            || expression.len() == right.len()
                                && expression.first().zip(right.first()).is_some_and(|(a, b)| a.is(&b.value))
                    };
                    if let Some((name, right)) = own {
                        let tokens = lexer::tokens(&right, false)?;
                        if !are_alike(expression, &tokens) && (is_stale(&tokens) || name.ends_with("_label"))
                        {
                            self.find(format_args!("`{name}` must be computed as {right}"));
                            lines.push(format!("{} AS {right}", quote_name(&name)));
                            continue;
                        }
                    }
                }
                Element::Metadata | Element::Key => {}
            }
            lines.push(source(self.text, tokens).to_owned());
        }
        let is_new = |name: &str| changed.contains(&name) || missing.iter().any(|(other, _)| other == name);
        for (name, expression) in self.right.computed.iter().filter(|(name, _)| !defined.contains(&&**name)) {
            let serves = self.right.members.iter().any(|member| member.typed == *name && is_new(member.name));
            lines.extend(serves.then(|| format!("{} AS {expression}", quote_name(name))));
        }
        if !keeps_key {
            self.find(format_args!(
                "its key is ({}), and must be ({})",
                table.key.join(", "),
                self.right.key.join(", ")
            ));
            lines.iter_mut().for_each(|line| {
                *line = line.replace(" PRIMARY KEY NOT ENFORCED", "").replace(" primary key not enforced", "")
            });
            lines.extend(key_clause(&self.right.key));
        }
        Ok(lines)
    }

    fn options(&mut self, schema: &PublishedSchema) -> Vec<(String, String)> {
        let mut options = self.table.options.clone();
        // Flink takes `format` for `value.format`, and then its options without that prefix.
        let prefix = if options.iter().any(|(key, _)| key == "format") { "value." } else { "" };
        let has_times = self.table.elements.iter().any(|(element, _)| matches!(element, Element::Column { ty, .. } if outline(ty).0.starts_with("TIMESTAMP")));
        for (key, value) in self.right.options.clone() {
            let (key, default) = match key.strip_prefix(prefix).unwrap_or(&key) {
                key @ ("connector" | "format" | "value.format") => (key, ""),
                key if key.ends_with("isolation.level") && schema.is_exact => (key, "read_uncommitted"),
                key if key.ends_with("schema-include") => (key, "false"),
                key if key.ends_with("timestamp-format.standard")
                    && (has_times || !self.findings.is_empty()) =>
                {
                    (key, "SQL")
                }
                _ => continue,
            };
            let at = options.iter().position(|(other, _)| other == key);
            if !at.map_or(default, |at| &options[at].1).eq_ignore_ascii_case(&value) {
                self.find(format_args!("'{key}' must be '{value}'"));
                match at {
                    Some(at) => options[at].1 = value,
                    None => options.push((key.to_owned(), value)),
                }
            }
        }
        if options
            .extract_if(.., |(key, value)| {
                key.ends_with("schema-include") && value == "true" && !schema.options.schemas
            })
            .count()
            > 0
        {
            self.find("the messages have no schema around them");
        }
        star_secrets(&mut options);
        options
    }
}

/// Those of a shared topic's tables that a Flink table is for: the ones that its name or its views say, or all.
fn narrowed<'a>(topic: &Topic<'a>, table: &Table<'_>, views: &[Vec<&str>]) -> Topic<'a> {
    let own = table.path.last().copied().unwrap_or_default();
    let is_meant = |other: &&PublishedTable| {
        let name = other.name();
        [name.table.clone(), format!("{}_{}", name.db, name.table)]
            .iter()
            .any(|text| own.trim_end_matches("_changes") == text)
            || views.iter().any(|view| view.ends_with(&[&name.db, &name.table]))
    };
    let chosen: Vec<_> = topic.tables.iter().copied().filter(is_meant).collect();
    Topic {
        name: topic.name,
        tables: topic.tables.clone(),
        chosen: if chosen.is_empty() { topic.tables.clone() } else { chosen },
    }
}

/// Those of the pipeline's topics that a Flink table reads.
fn topics_of<'t, 'a>(
    schema: &PublishedSchema,
    topics: &'t [Topic<'a>],
    table: &Table<'_>,
    drift: &mut Drift,
) -> Vec<&'t Topic<'a>> {
    let option = |wanted: &str| table.options.iter().find(|(key, _)| key == wanted);
    let own = table.path.join(".");
    let (name, read): (_, Vec<_>) = match (option("topic").or(option("topics")), option("topic-pattern")) {
        (Some((_, list)), _) => {
            (list, topics.iter().filter(|topic| list.split(';').any(|name| name == topic.name)).collect())
        }
        (None, Some((_, expression))) => match pattern::whole(expression) {
            Ok(regex) => (expression, topics.iter().filter(|topic| regex.is_match(topic.name)).collect()),
            Err(reason) => {
                drift
                    .skipped
                    .push(format!("`{own}` is skipped, since its 'topic-pattern' cannot be read: {reason}"));
                return Vec::new();
            }
        },
        (None, None) => return Vec::new(),
    };
    // Any other topic is another pipeline's.
    if read.is_empty() && name.replace("\\.", ".").starts_with(&format!("{}.", schema.name)) {
        drift.compared += 1;
        drift.findings.push(format!("`{own}`: no captured table goes to the topic `{name}`"));
    }
    read
}

pub(crate) fn diff(schema: &PublishedSchema, text: &str) -> Result<Drift, String> {
    let tokens = lexer::tokens(text, false)?;
    let topics = schema.topics(&|_| true);
    let mut drift = Drift::default();
    let statements: Vec<_> = tokens.split(|token| token.is(";")).collect();
    let views: Vec<_> =
        statements.iter().filter_map(|statement| Cursor(statement).creation("VIEW")).collect();
    for statement in &statements {
        let Some(table) = parse(text, statement)? else {
            let is_copy = statement.iter().any(|token| token.is("LIKE"));
            let path = if is_copy { Cursor(statement).creation("TABLE") } else { None };
            let reason = "it is made LIKE another; `SHOW CREATE TABLE` in Flink spells it out";
            drift.skipped.extend(path.map(|path| format!("`{}` is skipped, since {reason}", path.join("."))));
            continue;
        };
        let read = topics_of(schema, &topics, &table, &mut drift);
        drift.compared += usize::from(!read.is_empty());
        let read: Vec<_> = read.into_iter().map(|topic| narrowed(topic, &table, &views)).collect();
        let mut first_fault = None;
        for topic in &read {
            let right = Definition::new(schema, topic, &FlinkOptions::default(), &mut Script::default());
            let mut review = Review { text, table: &table, right, findings: Vec::new() };
            let lines = review.elements(schema)?;
            let options = review.options(schema);
            if !review.findings.is_empty() {
                first_fault = Some((topic, review, lines, options));
                break;
            }
        }
        let Some((topic, review, lines, options)) = first_fault else { continue };
        let Review { mut right, findings, .. } = review;
        if right.needs_utc {
            drift.correction.once(UTC.to_owned());
        }
        if options.iter().any(|(_, value)| value.contains(STARS)) {
            drift.correction.warn("secrets are printed as ******; put them back");
        }
        let middle = format!("{} ", source(text, table.middle));
        drift.correction.statements.push(format!(
            "{} (\n{}\n) {}{}",
            source(text, table.head),
            list(&lines),
            middle.trim_start(),
            with_clause(&options)
        ));
        // Views that were generated with the table are generated again.
        if right.name == table.path {
            right.watermark = table.elements.iter().find_map(|(element, _)| match element {
                Element::Derived { name: None, expression } => {
                    Some((quote_name(&expression.first()?.value), String::new()))
                }
                _ => None,
            });
            let has_view = |other: &&&PublishedTable| {
                views.iter().any(|view| *view == [&other.name().db, &other.name().table])
            };
            drift
                .correction
                .statements
                .extend(topic.chosen.iter().filter(has_view).map(|other| right.view(schema, topic, other)));
        }
        drift.findings.extend(findings);
    }
    Ok(drift)
}
