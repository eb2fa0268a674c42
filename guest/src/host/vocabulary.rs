//! What a host's numbers for ops mean. They are matched with the core's by name.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use super::Functions;
use super::graphs::Sample;
use crate::abi::{Tensor, text};
use crate::core::Core;
use crate::generations::{Generation, NEWEST_REQUIRED_OP, RETIRED_OPS, Rule};

/// An op, or a function of the unary or the GLU op.
#[derive(Clone, Copy)]
struct Meaning {
    /// The core's number for it.
    number: c_int,
    rule: Option<&'static Rule>,
}

/// The functions of the unary or the GLU op. A host cannot say how many it has, so we ask only about those that occur.
struct Family {
    op: c_int,
    host_name: unsafe extern "C" fn(c_int) -> *const c_char,
    core_names: &'static [&'static str],
    members: [OnceLock<Option<Meaning>>; 64],
}

pub struct Vocabulary {
    history: &'static [Generation],
    ops: Vec<Option<Meaning>>,
    families: [Family; 2],
    names: Vec<&'static str>,
}

fn meaning(history: &'static [Generation], core_names: &[&str], name: &str) -> Option<Meaning> {
    let number = core_names.iter().position(|&own| own == name)? as c_int;
    Some(Meaning { number, rule: Rule::find(history, name) })
}

impl Vocabulary {
    /// # Safety
    /// The functions are those of the ggml that built `sample`.
    pub unsafe fn read(
        host: &Functions,
        core: &'static Core,
        history: &'static [Generation],
        sample: &Sample,
    ) -> Result<Self, String> {
        // The host's table of names has no count, so we read it only up to an op that it has used.
        let [.., (_, unary), (_, glu)] = sample.ops;
        // SAFETY: these are numbers of its ops.
        let names: Vec<_> = (0..=glu).map(|op| unsafe { text((host.op_name)(op)) }.unwrap_or_default()).collect();
        let mut expected = core.ops.iter();
        let mut kept = names.iter().filter(|name| !RETIRED_OPS.contains(name));
        if let Some(name) = kept.find(|&name| !expected.any(|own| own == name)) {
            return Err(format!("its table of ops has {name} where no known version does"));
        }
        if let Some((name, _)) = sample.ops.iter().find(|&(name, op)| names.get(*op as usize) != Some(name)) {
            return Err(format!("its number for {name} has another name in its table of ops"));
        }
        if !names.contains(&NEWEST_REQUIRED_OP) {
            return Err("it is older than August 2025".into());
        }
        let family =
            |op, host_name, core_names| Family { op, host_name, core_names, members: [const { OnceLock::new() }; _] };
        Ok(Self {
            history,
            ops: names.iter().map(|name| meaning(history, &core.ops, name)).collect(),
            families: [
                family(unary, host.unary_op_name, &core.unary_ops),
                family(glu, host.glu_op_name, &core.glu_ops),
            ],
            names,
        })
    }

    /// Gives `tensor`, a copy of the host's, the core's numbers for its op, and returns what we know of that op.
    pub fn renumber(&self, tensor: &mut Tensor) -> Option<&'static Rule> {
        let host_op = std::mem::take(&mut tensor.op);
        let op = (*self.ops.get(usize::try_from(host_op).ok()?)?)?;
        let mut rule = op.rule;
        if let Some(family) = self.families.iter().find(|family| family.op == host_op) {
            let member = family.members.get(usize::try_from(tensor.params[0]).ok()?)?.get_or_init(|| {
                // SAFETY: the host has used this number.
                meaning(self.history, family.core_names, unsafe { text((family.host_name)(tensor.params[0])) }?)
            });
            Meaning { number: tensor.params[0], rule } = (*member)?;
        }
        tensor.op = op.number;
        rule
    }

    /// Empty for a number beyond the ops that we have read.
    pub fn op_name(&self, op: c_int) -> &'static str {
        usize::try_from(op).ok().and_then(|op| self.names.get(op)).copied().unwrap_or_default()
    }
}
