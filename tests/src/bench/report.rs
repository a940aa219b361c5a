//! Medians and their spread, as Markdown tables and as a chart.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

pub(super) const BASELINE: &str = "the baseline";
pub(super) const TAILRACE: &str = "Tailrace";
pub(super) const PLUGIN: &str = "Tailrace in Connect";
pub(super) const DEBEZIUM: &str = "Debezium";

/// One run, or one window of a run.
pub(super) struct Cost {
    pub rows: u64,
    pub seconds: f64,
    pub cpu: f64,
    pub broker_cpu: f64,
    /// The peak, in MiB.
    pub memory: u64,
    /// CPU seconds by the threads' names, where they were watched.
    pub threads: BTreeMap<String, f64>,
}

/// Sorted measurements of one thing.
struct Spread(Vec<f64>);

impl Spread {
    fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut figures: Vec<_> = figures.into_iter().collect();
        figures.sort_by(f64::total_cmp);
        Self(figures)
    }

    fn median(&self) -> f64 {
        f64::midpoint(self.0[(self.0.len() - 1) / 2], self.0[self.0.len() / 2])
    }
}

/// Three significant digits.
fn rounded(figure: f64) -> String {
    format!("{figure:.*}", [100.0, 10.0].iter().filter(|&&limit| figure < limit).count())
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median(), self.0[0], self.0[self.0.len() - 1]].map(rounded);
        write!(f, "{median} ({least}–{most})")
    }
}

struct Throughput {
    workload: &'static str,
    program: &'static str,
    /// Thousands of rows a second.
    rate: Spread,
    /// Seconds for a million rows.
    cpu: Spread,
    broker_cpu: Spread,
    memory: u64,
}

impl fmt::Display for Throughput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, program, rate, cpu, broker_cpu, memory } = self;
        write!(f, "| {workload} | {program} | {rate} | {cpu} | {broker_cpu} | {memory} |")
    }
}

#[derive(Default)]
pub(super) struct Report {
    throughputs: Vec<Throughput>,
    figures: Vec<(&'static str, String)>,
    threads: Vec<String>,
}

impl Report {
    pub fn costs(&mut self, workload: &'static str, program: &'static str, costs: &[Cost]) {
        if costs.is_empty() {
            return;
        }
        let throughput = Throughput {
            workload,
            program,
            rate: Spread::of(costs.iter().map(|cost| cost.rows as f64 / cost.seconds / 1000.0)),
            cpu: Spread::of(costs.iter().map(|cost| cost.cpu / cost.rows as f64 * 1e6)),
            broker_cpu: Spread::of(costs.iter().map(|cost| cost.broker_cpu / cost.rows as f64 * 1e6)),
            memory: costs.iter().map(|cost| cost.memory).max().unwrap_or(0),
        };
        eprintln!("{throughput}");
        let first =
            self.throughputs.iter().position(|other| other.workload == workload && program == TAILRACE);
        self.throughputs.insert(first.unwrap_or(self.throughputs.len()), throughput);
    }

    /// The threads that have a twentieth of the CPU or more.
    pub fn threads(&mut self, workload: &'static str, costs: &[Cost]) {
        let (cpu, rows) = costs.iter().fold((0.0, 0), |(cpu, rows), cost| (cpu + cost.cpu, rows + cost.rows));
        let mut threads = std::collections::BTreeMap::<&str, f64>::new();
        for (name, seconds) in costs.iter().flat_map(|cost| &cost.threads) {
            *threads.entry(name).or_default() += seconds;
        }
        // Threads that compress end between two samples.
        threads.retain(|name, seconds| *seconds >= cpu / 20.0 && *name != "compress");
        let others = cpu - threads.values().sum::<f64>();
        for (name, seconds) in threads.into_iter().chain([("all others", others)]) {
            let (share, each) = (100.0 * seconds / cpu, seconds / rows as f64 * 1e6);
            self.threads.push(format!("| {workload} | {name} | {share:.0} | {each:.2} |"));
        }
    }

    pub fn figures(&mut self, name: &'static str, program: &str, figures: Vec<f64>) {
        let line = format!("| {name} | {program} | {} |", Spread::of(figures));
        eprintln!("{line}");
        let after = self.figures.iter().rposition(|(other, _)| *other == name);
        self.figures.insert(after.map_or(self.figures.len(), |at| at + 1), (name, line));
    }

    pub fn tables(&self) -> String {
        let mut text =
            "| workload | program | thousand rows a second | CPU seconds for a million | the broker's | peak MiB |\n\
            |---|---|---|---|---|---|\n"
                .to_owned();
        text.extend(self.throughputs.iter().map(|line| format!("{line}\n")));
        text += "\n| measure | program | figure |\n|---|---|---|\n";
        text.extend(self.figures.iter().map(|(_, line)| format!("{line}\n")));
        text += "\n| workload | thread | % of the CPU | CPU seconds for a million |\n|---|---|---|---|\n";
        text.extend(self.threads.iter().map(|line| format!("{line}\n")));
        text
    }

    /// For each workload that both ran, Tailrace's CPU beside Debezium's. Where the plug-in ran, it is the plug-in's.
    pub fn chart(&self) -> String {
        let of = |program| self.throughputs.iter().filter(move |line| line.program == program);
        let pairs = of(DEBEZIUM).filter_map(|theirs| {
            let ours = of(PLUGIN).chain(of(TAILRACE)).find(|ours| ours.workload == theirs.workload)?;
            Some((ours.workload, ours.cpu.median(), theirs.cpu.median()))
        });
        let pairs: Vec<_> = pairs.collect();
        let scale = 400.0 / pairs.iter().map(|(_, ours, theirs)| ours.max(*theirs)).fold(0.0, f64::max);
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='820' height='{}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='12' y='24' font-weight='bold'>CPU seconds for a million rows (less is better)</text>\n",
            48 + 48 * pairs.len()
        );
        for ((workload, ours, theirs), top) in pairs.into_iter().zip((44..).step_by(48)) {
            let _ = writeln!(svg, "<text x='12' y='{}'>{workload}</text>", top + 22);
            for (y, program, cpu, colour) in
                [(top, TAILRACE, ours, "#0b6bcb"), (top + 18, DEBEZIUM, theirs, "#9aa3ad")]
            {
                let width = cpu * scale;
                let _ = writeln!(
                    svg,
                    "<rect x='280' y='{y}' width='{width:.1}' height='16' fill='{colour}'/>\
                     <text x='{:.1}' y='{}'>{program} {}</text>",
                    286.0 + width,
                    y + 13,
                    rounded(cpu)
                );
            }
        }
        svg + "</svg>\n"
    }
}
