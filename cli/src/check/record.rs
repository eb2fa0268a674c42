//! What the guests have noted during one run of a program. `guest/src/trial/` writes it.

use std::collections::BTreeSet;

/// The CPU's graphs of one kind.
#[derive(Clone, Copy, Default)]
pub struct Graphs {
    pub count: u64,
    pub work: f64,
    pub seconds: f64,
    /// Of those, in the host's own CPU and BLAS kernels.
    pub host_seconds: f64,
}

impl Graphs {
    /// Work per second.
    pub fn speed(&self) -> Option<f64> {
        (self.work > 0.0 && self.seconds > 0.0).then(|| self.work / self.seconds)
    }
}

/// How far the result of a node lay from the host's, as a share of its size.
#[derive(Clone, Default)]
pub struct Difference {
    pub distance: f64,
    pub node: String,
}

#[derive(Default)]
pub struct Record {
    pub has_met_ggml: bool,
    /// The status lines: of hosts whose graphs we compute, and of the others.
    pub served: BTreeSet<String>,
    pub unserved: BTreeSet<String>,
    /// For single tokens, and for batches.
    pub graphs: [Graphs; 2],
    /// Of the largest process that computed a graph.
    pub peak_bytes: u64,
    pub compared_nodes: u64,
    /// Of the nodes that agree.
    pub farthest: Difference,
    pub first_wrong: Option<Difference>,
}

impl Record {
    pub fn parse(text: &str) -> Self {
        let mut record = Self::default();
        // A process that is killed may leave half a line.
        text.lines().for_each(|line| _ = record.add(&line.split('\t').collect::<Vec<_>>()));
        record
    }

    fn add(&mut self, fields: &[&str]) -> Option<()> {
        let number = |text: &str| text.parse::<f64>().ok();
        match *fields {
            ["met"] => self.has_met_ggml = true,
            ["serves", line] => _ = self.served.insert(line.into()),
            ["aside", line] => _ = self.unserved.insert(line.into()),
            ["quantizes", line] => _ = self.unserved.insert(format!("{line}, which this check does not judge")),
            ["graph", kind, work, seconds, host_seconds, peak_bytes] => {
                let sum = &mut self.graphs[usize::from(kind == "batch")];
                self.peak_bytes = self.peak_bytes.max(peak_bytes.parse().ok()?);
                *sum = Graphs {
                    count: sum.count + 1,
                    work: sum.work + number(work)?,
                    seconds: sum.seconds + number(seconds)?,
                    host_seconds: sum.host_seconds + number(host_seconds)?,
                };
            }
            ["compared", nodes, distance, node] => {
                self.compared_nodes += nodes.parse::<u64>().ok()?;
                if number(distance)? > self.farthest.distance {
                    self.farthest = Difference { distance: number(distance)?, node: node.into() };
                }
            }
            ["differs", distance, node] => {
                self.first_wrong.get_or_insert(Difference { distance: number(distance)?, node: node.into() });
            }
            _ => (),
        }
        Some(())
    }

    pub fn has_graphs(&self) -> bool {
        self.graphs.iter().any(|graphs| graphs.count > 0)
    }

    pub fn seconds(&self) -> f64 {
        self.graphs.iter().map(|graphs| graphs.seconds).sum()
    }

    /// The share of the time that stayed with the host's kernels.
    pub fn host_share(&self) -> f64 {
        self.graphs.iter().map(|graphs| graphs.host_seconds).sum::<f64>() / self.seconds().max(f64::MIN_POSITIVE)
    }
}
