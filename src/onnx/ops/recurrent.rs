//! Recurrent layers. Their steps are unrolled into one graph.

use super::activations::{elu, hard_sigmoid, leaky_relu, softsign, thresholded_relu};
use super::{Entry, plus};
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::call::{Call, Operator, several};
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] = &[
    ("RNN", 3..=6, |node| layer(node, Cell::Plain)),
    ("GRU", 3..=6, |node| {
        node.flag("linear_before_reset", false).and_then(|late| layer(node, Cell::Gru { resets_late: late }))
    }),
    ("LSTM", 3..=8, |node| {
        node.flag("input_forget", false).and_then(|tied| layer(node, Cell::Lstm { is_coupled: tied }))
    }),
];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { resets_late: bool },
    Lstm { is_coupled: bool },
}

impl Cell {
    /// How many gates and states it has, and its activations by default.
    fn anatomy(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Self::Plain => (1, 1, &["Tanh"]),
            Self::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

type Function = fn(&Tensor, f32, f32) -> Result<Tensor>;

/// Each with the defaults of the alpha and the beta that it takes.
const ACTIVATIONS: [(&str, &[f32], Function); 11] = [
    ("Sigmoid", &[], |x, _, _| x.sigmoid()),
    ("Tanh", &[], |x, _, _| x.tanh()),
    ("Relu", &[], |x, _, _| x.relu()),
    ("Softsign", &[], |x, _, _| softsign(x)),
    ("Softplus", &[], |x, _, _| x.softplus()),
    ("LeakyRelu", &[0.01], |x, alpha, _| leaky_relu(x, alpha)),
    ("ThresholdedRelu", &[1.0], |x, alpha, _| thresholded_relu(x, alpha)),
    ("Elu", &[1.0], |x, alpha, _| elu(x, alpha)),
    ("Affine", &[1.0, 0.0], |x, alpha, beta| (x * alpha)? + beta),
    ("ScaledTanh", &[1.0, 1.0], |x, alpha, beta| (x * beta)?.tanh()? * alpha),
    ("HardSigmoid", &[0.2, 0.5], hard_sigmoid),
];

struct Activation(Function, [f32; 2]);

impl Activation {
    fn of(&self, x: &Tensor) -> Result<Tensor> {
        self.0(x, self.1[0], self.1[1])
    }
}

fn activations(node: &mut Setup, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names = node
        .texts("activations")?
        .unwrap_or_else(|| defaults.repeat(directions).into_iter().map(String::from).collect());
    ensure!(names.len() >= defaults.len() * directions, BadFile: "it has too few activations");
    let mut numbers =
        [node.floats("activation_alpha")?, node.floats("activation_beta")?].map(|list| list.into_iter().flatten());
    let activation = |name: String| {
        let found = ACTIVATIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(&name));
        if found.is_none() {
            node.lacks(format_args!("the activation {name}"));
        }
        let (_, defaults, function) = found.unwrap_or(&ACTIVATIONS[0]);
        Activation(
            *function,
            [0, 1].map(|at| defaults.get(at).map_or(0.0, |&default| numbers[at].next().unwrap_or(default))),
        )
    };
    Ok(names.into_iter().map(activation).collect())
}

/// One direction of a layer.
struct Direction<'a> {
    cell: Cell,
    activations: &'a [Activation],
    bound: Option<f32>,
    width: usize,
    recurrence: Tensor,
    /// The bias of the recurrence, where it cannot be added to that of the inputs.
    late_bias: Option<Tensor>,
    peepholes: Option<Tensor>,
}

impl Direction<'_> {
    fn gates(&self, all: &Tensor, axis: isize, gates: std::ops::Range<usize>) -> Result<Tensor> {
        all.narrow(axis, gates.start * self.width..gates.end * self.width)
    }

    fn activated(&self, which: usize, sum: Result<Tensor>) -> Result<Tensor> {
        let sum = sum?;
        self.activations[which].of(&self.bound.map_or(Ok(sum.clone()), |bound| sum.clip(-bound, bound))?)
    }

    /// The next states, from the inputs' share of the gates.
    fn step(&self, input: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
        let hidden = &states[0];
        let recurred = |x: &Tensor, gates| x.linear(&self.gates(&self.recurrence, 0, gates)?);
        Ok(match self.cell {
            Cell::Plain => vec![self.activated(0, recurred(hidden, 0..1) + input)?],
            Cell::Gru { resets_late } => {
                let both = self.activated(0, recurred(hidden, 0..2)? + self.gates(input, -1, 0..2))?;
                let (update, reset) = (self.gates(&both, -1, 0..1)?, self.gates(&both, -1, 1..2)?);
                let echo = match resets_late {
                    true => plus(recurred(hidden, 2..3)?, self.late_bias.as_ref()) * reset,
                    false => recurred(&(reset * hidden)?, 2..3),
                };
                let candidate = self.activated(1, echo? + self.gates(input, -1, 2..3))?;
                vec![(((1.0 - &update)? * candidate)? + update * hidden)?]
            }
            Cell::Lstm { is_coupled } => {
                let sums = (recurred(hidden, 0..4) + input)?;
                let gate = |at: usize, cell: &Tensor| {
                    let peek = self.peepholes.as_ref().map(|all| self.gates(all, 0, at..at + 1) * cell).transpose()?;
                    self.activated(0, plus(self.gates(&sums, -1, at..at + 1)?, peek.as_ref()))
                };
                let (entry, candidate) = (gate(0, &states[1])?, self.activated(1, self.gates(&sums, -1, 3..4))?);
                let kept = if is_coupled { 1.0 - &entry } else { gate(2, &states[1]) };
                let cell = ((kept * &states[1])? + entry * candidate)?;
                vec![(gate(1, &cell)? * self.activations[2].of(&cell))?, cell]
            }
        })
    }

    /// The inputs' share of the gates for all steps, with the biases.
    fn projected(&mut self, x: &Tensor, weight: &Tensor, biases: Option<Tensor>) -> Result<Tensor> {
        let Some(biases) = biases else { return x.linear(weight) };
        let halves = biases.reshape([2, weight.len(0)?])?;
        let mut second = halves.slice(1)?;
        if let Cell::Gru { resets_late: true } = self.cell {
            self.late_bias = Some(self.gates(&second, 0, 2..3)?);
            second = self.gates(&second, 0, 0..2)?.pad(&[[0, self.width as isize]], 0.0)?;
        }
        x.linear(&(weight, &(halves.slice(0) + second)?))
    }

    /// The hidden state of each step, and the last states. A sequence stands still beyond its length.
    fn run(
        &self,
        inputs: &Tensor,
        mut states: Vec<Tensor>,
        lengths: Option<&Tensor>,
        is_reversed: bool,
    ) -> Result<Vec<Tensor>> {
        let steps = inputs.len(0)?;
        let mut outputs = vec![Tensor::zeros(&[0, inputs.len(1)?, self.width])?; steps.max(1)];
        for step in (0..steps).map(|step| if is_reversed { steps - 1 - step } else { step }) {
            let mut next = self.step(&inputs.slice(step)?, &states)?;
            outputs[step] = next[0].expand_dims(0)?;
            if let Some(lengths) = lengths {
                let is_live = lengths.greater(step)?.expand_dims(1)?;
                outputs[step] = is_live.select(&outputs[step], 0.0)?;
                next = next.iter().zip(&states).map(|(new, old)| is_live.select(new, old)).collect::<Result<_>>()?;
            }
            states = next;
        }
        Ok([vec![Tensor::concatenate(&outputs.iter().collect::<Vec<_>>(), 0)?], states].concat())
    }
}

fn layer(node: &mut Setup, cell: Cell) -> Result<Operator> {
    let (gates, states, defaults) = cell.anatomy();
    let turns: &[bool] = node
        .choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let (activations, bound) = (activations(node, defaults, turns.len())?, node.maybe_float("clip")?);
    let (stated, is_batch_first) = (node.maybe_count("hidden_size")?, node.flag("layout", false)?);
    several(1 + states, move |call: &Call| {
        let laid_out = |x: &Tensor| if is_batch_first { x.transpose(0, 1) } else { Ok(x.clone()) };
        let (x, weights, recurrences) = (laid_out(call.tensor(0)?)?, call.tensor(1)?, call.tensor(2)?);
        let (&[steps, batch, depth], width) = (x.shape(), stated.unwrap_or(recurrences.len(-1)?)) else {
            bail!("{x:?} must have three axes")
        };
        let fits = weights.shape() == [turns.len(), gates * width, depth]
            && recurrences.shape() == [turns.len(), gates * width, width];
        ensure!(fits, "the weights {weights:?} and {recurrences:?} do not fit {x:?} and a hidden size of {width}");
        call.pass.iterate(steps)?;
        let mut results = Vec::new();
        for (index, &is_reversed) in turns.iter().enumerate() {
            let own = |input: usize| call.maybe_tensor(input)?.map(|all| all.slice(index)).transpose();
            let (activations, recurrence) = (&activations[index * defaults.len()..], recurrences.slice(index)?);
            let mut direction =
                Direction { cell, activations, bound, width, recurrence, late_bias: None, peepholes: own(7)? };
            let inputs = direction.projected(&x, &weights.slice(index)?, own(3)?)?;
            let first = |input: usize| match call.maybe_tensor(input)? {
                Some(all) => laid_out(all)?.slice(index)?.reshape([batch, width]),
                None => Tensor::zeros(&[batch, width]),
            };
            let first = (5..5 + states).map(first).collect::<Result<_>>()?;
            results.push(direction.run(&inputs, first, call.maybe_tensor(4)?, is_reversed)?);
        }
        let output = |index: usize| {
            let all =
                Tensor::stack(&results.iter().map(|each| &each[index]).collect::<Vec<_>>(), isize::from(index == 0))?;
            let all = if index == 0 && is_batch_first { all.permute(&[2, 0, 1, 3]) } else { laid_out(&all) };
            Value::typed(all?, call.value(0)?.dtype())
        };
        (0..=states).map(output).collect()
    })
}
