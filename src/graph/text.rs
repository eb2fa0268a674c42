//! Graphs for people: a listing, and a Graphviz drawing. The caller names the ops, which this layer cannot.

use std::ffi::CStr;
use std::io::Write;

use super::GraphRef;
use crate::error::Result;
use crate::sys::memory::try_collect;
use crate::tensor::{MAX_SRC, TensorFlag, TensorRef};

type Describe = fn(TensorRef) -> &'static CStr;

impl GraphRef {
    /// A heading and one line for each node, then the same for the leafs.
    pub fn listing(self, describe: Describe) -> impl Iterator<Item = String> {
        let line = move |(index, tensor): (usize, TensorRef)| {
            let role = match (tensor.has(TensorFlag::Param), self.grad(tensor)) {
                (true, _) => " (parameter)",
                (false, Some(_)) => " (has a gradient)",
                (false, None) => "",
            };
            let (op, name) = (describe(tensor).to_string_lossy(), tensor.name().to_string());
            format!("{index:6}  {op:<16} {name:?} {}{role}", tensor.layout())
        };
        std::iter::once(format!("n_nodes = {}", self.n_nodes()))
            .chain(self.nodes().enumerate().map(line))
            .chain([format!("n_leafs = {}", self.n_leafs())])
            .chain(self.leafs().enumerate().map(line))
    }

    /// Draws every tensor. Nodes that `forward` lacks belong to the backward pass and get another colour.
    pub fn write_dot(self, forward: Option<GraphRef>, describe: Describe, out: &mut dyn Write) -> Result<()> {
        let mut forward = forward.map(|forward| try_collect(forward.nodes())).transpose()?;
        forward.iter_mut().for_each(|nodes| nodes.sort_unstable());
        let node_colour = |node: TensorRef| match &forward {
            _ if node.has(TensorFlag::Param) => "yellow",
            Some(forward) if forward.binary_search(&node).is_err() => "lightblue",
            _ if self.grad(node).is_some() => "green",
            _ => "white",
        };
        writeln!(out, "digraph G {{\n  node [shape = box, style = filled];")?;
        let nodes = self.nodes().map(|node| (node, node_colour(node)));
        for (tensor, colour) in self.leafs().map(|leaf| (leaf, "pink")).chain(nodes) {
            let (id, name, op) = (tensor.as_ptr(), escaped(tensor), describe(tensor).to_string_lossy());
            writeln!(out, r#"  "{id:p}" [fillcolor = {colour}, label = "{name}\n{op}\n{}"];"#, tensor.layout())?;
            for (slot, source) in (0..MAX_SRC).filter_map(|slot| Some((slot, tensor.src(slot)?))) {
                writeln!(out, r#"  "{:p}" -> "{id:p}" [label = "src {slot}"];"#, source.as_ptr())?;
            }
            if let Some(grad) = self.grad(tensor) {
                let edge = r#"label = "gradient", style = dashed, constraint = false"#;
                writeln!(out, r#"  "{:p}" -> "{id:p}" [{edge}];"#, grad.as_ptr())?;
            }
        }
        Ok(writeln!(out, "}}")?)
    }
}

/// The name as it must stand in a quoted label, where Graphviz expands both backslashes and HTML entities.
fn escaped(tensor: TensorRef) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '&' => "&amp;".into(),
        _ if letter.is_control() => format!("\\{}", letter.escape_default()),
        _ => letter.into(),
    };
    tensor.name().to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Type;
    use crate::tensor::Context;

    #[test]
    fn a_name_stays_text() {
        let ctx = Context::growing(true).unwrap();
        let leaf = ctx.new_tensor(Type::F32, [3, 2, 1, 1]).unwrap();
        leaf.set_name(b"a\"];\n\\N&lt;");
        let graph = GraphRef::new(&ctx, 4, false).unwrap();
        graph.expand(leaf, true).unwrap();
        let mut dot = Vec::new();
        graph.write_dot(None, |_| c"NONE", &mut dot).unwrap();
        assert!(String::from_utf8(dot).unwrap().contains(r#"label = "a\"];\\n\\N&amp;lt;\nNONE\nf32 [3, 2]"];"#));
        assert!(graph.listing(|_| c"NONE").all(|line| !line.contains('\n')));
    }
}
