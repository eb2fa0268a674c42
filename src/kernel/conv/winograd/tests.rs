use fastrand::Rng;

use super::*;
use crate::kernel::Epilogue;
use crate::kernel::ViewMut;
use crate::kernel::sliding::Slide;

/// Of the sum of the magnitudes of a result's terms.
const BOUND: f64 = 1e-4;

/// A function of the channel, the column and the row; or of the filter, the channel and the tap.
type Values<'a> = &'a mut dyn FnMut([usize; 3]) -> f32;

struct Case {
    window: Window,
    channels: usize,
    filters: usize,
    planes: Vec<f32>,
    weights: Vec<f32>,
}

fn noise(random: &mut Rng) -> f32 {
    2.0 * random.f32() - 1.0
}

impl Case {
    /// `sizes` are the width, the height, the channels and the filters.
    fn new(sizes: [usize; 4], pad: i32, element: Values, weight: Values) -> Self {
        let ([width, height, channels, filters], step) = (sizes, Slide::new(1, pad, 1));
        let places = [width, height].map(|len| step.places(len, 3).unwrap());
        let planes =
            (0..channels * height * width).map(|i| element([i / width / height, i % width, i / width % height]));
        let weights =
            (0..filters * channels * TAPS).map(|i| weight([i / TAPS / channels, i / TAPS % channels, i % TAPS]));
        let window = Window::new(&[step; 2], &[width, height], &[3, 3], &places).unwrap();
        Self { window, channels, filters, planes: planes.collect(), weights: weights.collect() }
    }

    fn compute<R>(&self, engine: impl FnOnce(Images, View, &Output) -> Result<R>) -> (Vec<f32>, R) {
        let shape = [self.window.places(), self.filters, 1, 1];
        let mut results = vec![777.0; shape.iter().product()];
        let images = Images { window: &self.window, planes: &self.planes, rounds: false };
        let kernel = View::over(&self.weights, [TAPS * self.channels, self.filters, 1, 1]);
        let outcome = engine(images, kernel, &Output::new(ViewMut::over(&mut results, shape), &Epilogue::default()));
        (results, outcome.unwrap())
    }

    /// Each result, and the sum of its terms' magnitudes.
    fn expected(&self) -> Vec<[f64; 2]> {
        let Window { x, y, .. } = self.window;
        let mut results = vec![[0.0; 2]; self.window.places() * self.filters];
        for (index, &weight) in self.weights.iter().enumerate() {
            let (filter, channel, tap) = (index / TAPS / self.channels, index / TAPS % self.channels, index % TAPS);
            for row in y.places_inside(tap / 3) {
                let line = &self.planes[(channel * y.input + y.element(row, tap / 3)) * x.input..];
                for column in x.places_inside(tap % 3) {
                    let term = f64::from(weight) * f64::from(line[x.element(column, tap % 3)]);
                    let [sum, size] = &mut results[(filter * y.places + row) * x.places + column];
                    (*sum, *size) = (*sum + term, *size + term.abs());
                }
            }
        }
        results
    }

    /// At every level, and for the same bits on several threads.
    fn check(&self, what: &str) {
        let expected = self.expected();
        for level in levels() {
            let [found, threaded] = [Exec::serial(false), Exec::exactly(3, false)].map(|exec| {
                let exec = exec.at_level(level);
                self.compute(|images, kernel, output| run(&exec, images, kernel, output)).0
            });
            for (index, (&found, &[sum, size])) in found.iter().zip(&expected).enumerate() {
                let error = (f64::from(found) - sum).abs();
                assert!(error <= BOUND * size, "{what} at {level:?}: {found} for {sum} of {size} at {index}");
            }
            assert!(found.iter().zip(&threaded).all(|(a, b)| a.to_bits() == b.to_bits()), "{what} at {level:?}");
        }
    }
}

fn levels() -> impl Iterator<Item = Level> {
    Level::ALL.iter().copied().filter(|level| level.is_supported())
}

const FILTERS: [&str; 7] = ["dense", "edges", "one tap", "groups", "opposed", "uneven", "blind to a channel"];

fn weights(kind: &str, seed: u64) -> impl FnMut([usize; 3]) -> f32 {
    let drawn = move |[f, c, tap]: [usize; 3]| noise(&mut Rng::with_seed(seed << 32 | (f << 16 | c << 4 | tap) as u64));
    move |at @ [filter, channel, tap]| match kind {
        "edges" => drawn([filter, channel, tap / 3]) * (1.0 - (tap % 3) as f32),
        "one tap" => f32::from(channel == filter % 16 && tap == filter % TAPS),
        "groups" => drawn(at) * f32::from(channel / 4 % 4 == filter % 4),
        "opposed" => drawn([filter, channel / 2, tap]) * [1.0, -1.0][channel % 2],
        "uneven" => drawn(at) * 100f32.powi(filter as i32 % 4 - 2),
        "blind to a channel" => drawn(at) * if channel == 1 { 1e-9 } else { 1.0 },
        _ => drawn(at),
    }
}

const INPUTS: [&str; 11] = [
    "spikes",
    "pixel",
    "columns",
    "rows",
    "hole",
    "channel",
    "channel and spike",
    "offset",
    "offsets",
    "slope",
    "even",
];

#[test]
fn errors_are_small_beside_the_terms_of_each_result() {
    let mut random = Rng::with_seed(1);
    let rounds = std::env::var("GGML_RS_TEST_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        for (inputs, filters) in INPUTS.into_iter().flat_map(|inputs| FILTERS.map(|filters| (inputs, filters))) {
            let sizes =
                [random.usize(7..20), random.usize(7..14), [16, 38, 70][random.usize(..3)], random.usize(9..35)];
            let large = [30.0, -1e2, 1e3, 1e4, 1e6, -1e9, 1e30][random.usize(..7)];
            // What lies beside the large values: noise, tiny values, zeros, or what a ReLU leaves.
            let (small, lowest) = [(1.0, -1.0), (1.0, -1.0), (1e-20, -1.0), (0.0, 0.0), (1.0, 0.8)][random.usize(..5)];
            let (pad, seed, [column, row]) =
                (random.i32(0..3), random.u64(..1000), [random.usize(..7), random.usize(..7)]);
            let element = &mut |[channel, x, y]: [usize; 3]| {
                let plain = small * Some(noise(&mut random)).filter(|&value| value >= lowest).unwrap_or(0.0);
                let is_large = match inputs {
                    "spikes" => random.usize(..200 * sizes[2]) < 2,
                    "pixel" => [x, y] == [column, row],
                    "columns" => x >= column,
                    "rows" => y == row,
                    "hole" => x.abs_diff(column) > 1 || y.abs_diff(row) > 1,
                    "channel" => return plain * if channel == 1 { large } else { 1.0 },
                    "channel and spike" => channel == 1 || [channel, x, y] == [2, column, row],
                    "offset" => return plain + large,
                    "offsets" => return plain + large * (channel % 5) as f32,
                    "slope" => return plain * large.abs().powf(x as f32 / 20.0),
                    _ => false,
                };
                if is_large { large } else { plain }
            };
            let what =
                format!("{inputs} of {large:e} beside {small:e} from {lowest}, {filters} filters, {sizes:?} {pad}");
            Case::new(sizes, pad, element, &mut weights(filters, seed)).check(&what);
        }
    }
}

#[test]
fn an_offset_that_cancels_costs_no_more_than_in_direct_sums() {
    let mut random = Rng::with_seed(2);
    for (offset, step, pad) in [(100.0, 0.0, 0), (100.0, 0.0, 1), (-1e4, 300.0, 1), (0.0, 10.0, 2)] {
        let element = &mut |[channel, ..]: [usize; 3]| offset + step * channel as f32 + noise(&mut random);
        let case = Case::new([18, 14, 64, 32], pad, element, &mut weights("edges", 0));
        let expected = case.expected();
        let worst = |found: Vec<f32>| {
            let error = |(found, [sum, _]): (f32, &[f64; 2])| (f64::from(found) - sum).abs() / sum.abs().max(10.0);
            found.into_iter().zip(&expected).map(error).fold(0.0, f64::max)
        };
        for exec in levels().map(|level| Exec::serial(false).at_level(level)) {
            let [own, directly] = [run, direct::run]
                .map(|engine| worst(case.compute(|images, kernel, output| engine(&exec, images, kernel, output)).0));
            assert!(own <= 2.0 * directly, "offset {offset} and {step} for each channel: {own} against {directly}");
        }
    }
}

#[test]
fn ordinary_activations_are_not_computed_again() {
    let mut random = Rng::with_seed(3);
    for kind in ["noise", "relu", "sparse", "silu", "flat", "zeros"] {
        for sizes in [[28, 28, 64, 64], [29, 30, 128, 33]] {
            let element = &mut |[channel, ..]: [usize; 3]| match (kind, noise(&mut random)) {
                ("relu", value) => value.max(0.0),
                ("sparse", value) => (value - 0.7).max(0.0),
                ("silu", value) => 3.0 * value / (1.0 + (-3.0 * value).exp()),
                ("flat", _) => (channel % 7) as f32,
                ("zeros", _) => 0.0,
                (_, value) => value,
            };
            let case = Case::new(sizes, 1, element, &mut weights("dense", 0));
            for exec in levels().map(|level| Exec::serial(false).at_level(level)) {
                let (_, marked) =
                    case.compute(|images, kernel, output| Ok(run_tiles(&exec, images, kernel, output)?.marked()));
                assert_eq!(marked, 0, "{kind} in {sizes:?}");
            }
        }
    }
}
