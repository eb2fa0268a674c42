use bytemuck::cast_slice;
use fastrand::Rng;
use half::f16;

use super::*;
use crate::dtype::Type;
use crate::kernel::sliding::Slide;
use crate::kernel::{Activation, Term};
use crate::simd::Level;
use crate::tensor::Layout;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Dense,
    Depthwise,
    Largest,
}

struct Case {
    kind: Kind,
    window: Window,
    /// Channels, filters and images.
    sizes: [usize; 3],
    planes: Vec<f32>,
    weights: Vec<f32>,
    is_half: bool,
    bias: Option<Vec<f32>>,
    addend: Option<Vec<f32>>,
    activation: Option<Activation<'static>>,
}

fn window_of(steps: &[Slide], input: [usize; 3], taps: [usize; 3]) -> Option<Window> {
    let places: Result<Vec<_>> = (0..steps.len()).map(|dim| steps[dim].places(input[dim], taps[dim])).collect();
    Window::new(steps, &input, &taps, &places.ok()?).ok()
}

fn random_window(random: &mut Rng, dims: usize) -> Window {
    let widest = [1500, 45, 10][dims - 1];
    let mut draw = || {
        let (is_plain, tap) = (random.bool(), random.usize(..3));
        let mut step = || Slide::new(random.i32(1..4), random.i32(-1..4), random.i32(1..3));
        let steps = [(); 3].map(|()| if is_plain { Slide::new(1, tap as i32, 1) } else { step() });
        let taps = [(); 3].map(|()| if is_plain { 2 * tap + 1 } else { random.usize(1..5) });
        window_of(&steps[..dims], [(); 3].map(|()| random.usize(1..widest)), taps)
    };
    std::iter::repeat_with(&mut draw).flatten().next().unwrap()
}

fn three_by_three(random: &mut Rng) -> Window {
    let input = [[14, 14, 1], [70, 9, 1], [17, 23, 1], [8, 40, 1]][random.usize(..4)];
    window_of(&[(); 2].map(|()| Slide::new(1, random.i32(0..3), 1)), input, [3; 3]).unwrap()
}

impl Case {
    fn new(random: &mut Rng, kind: Kind, window: Window, sizes @ [channels, filters, images]: [usize; 3]) -> Self {
        let [is_half, has_bias, has_addend] = [(); 3].map(|()| kind != Kind::Largest && random.bool());
        let negate = &|[x]: [&[f32]; 1], y: &mut [f32]| y.iter_mut().zip(x).for_each(|(y, x)| *y = -x);
        let activations = [None, Some(Activation::Clamp([-0.5, 2.0])), Some(Activation::Function(negate))];
        let activation = activations[if kind == Kind::Largest { 0 } else { random.usize(..3) }];
        let mut draw = |len: usize| (0..len).map(|_| 2.0 * random.f32() - 1.0).collect::<Vec<_>>();
        let weights = draw(window.taps() * filters * if kind == Kind::Dense { channels } else { 1 });
        Self {
            planes: draw(window.elements() * channels * images),
            weights: weights.into_iter().map(|weight| f16::from_f32(weight).to_f32()).collect(),
            bias: has_bias.then(|| draw(filters)),
            addend: has_addend.then(|| draw(window.places() * filters * images)),
            kind,
            window,
            sizes,
            is_half,
            activation,
        }
    }

    /// The element under each tap of a place, if it is not on the padding.
    fn seen(&self, place: usize) -> Vec<Option<usize>> {
        let under = |tap: usize| {
            let (mut place, mut tap, mut element, mut pitch) = (place, tap, 0, 1);
            for axis in [self.window.x, self.window.y, self.window.z] {
                let at = usize::try_from(axis.offset(place % axis.places, tap % axis.taps)).ok();
                element += pitch * at.filter(|&at| at < axis.input)?;
                (place, tap, pitch) = (place / axis.places, tap / axis.taps, pitch * axis.input);
            }
            Some(element)
        };
        (0..self.window.taps()).map(under).collect()
    }

    /// The results, and the root mean square of the finite sums.
    fn expected(&self) -> (Vec<f32>, f32) {
        let ([channels, filters, images], window) = (self.sizes, &self.window);
        let round = |&x: &f32| f64::from(if self.is_half { f16::from_f32(x).to_f32() } else { x });
        let planes: Vec<_> = self.planes.iter().map(round).collect();
        let seen: Vec<_> = (0..window.places()).map(|place| self.seen(place)).collect();
        let mut results = Vec::new();
        for (image, filter) in (0..images).flat_map(|image| (0..filters).map(move |filter| (image, filter))) {
            let own = if self.kind == Kind::Dense { 0..channels } else { filter..filter + 1 };
            let weights = &self.weights[filter * own.len() * window.taps()..];
            for seen in &seen {
                let mut result = if self.kind == Kind::Largest { f64::NEG_INFINITY } else { 0.0 };
                for (channel, weights) in own.clone().zip(weights.chunks(window.taps())) {
                    let plane = &planes[(image * channels + channel) * window.elements()..];
                    for (x, weight) in seen.iter().zip(weights).filter_map(|(&at, &weight)| Some((plane[at?], weight)))
                    {
                        result = match self.kind {
                            Kind::Largest if x.is_nan() || x > result => x,
                            Kind::Largest => result,
                            _ => result + x * f64::from(weight),
                        };
                    }
                }
                let (bias, addend) = (self.bias.as_ref(), self.addend.as_ref());
                results.push(
                    result as f32 + bias.map_or(0.0, |all| all[filter]) + addend.map_or(0.0, |all| all[results.len()]),
                );
            }
        }
        let squares: f32 = results.iter().filter(|x| x.is_finite()).map(|x| x * x).sum();
        self.activation.inspect(|activation| activation.apply(&mut results));
        let size = (squares / results.len() as f32).sqrt().max(1.0);
        (results, size)
    }

    fn compute(&self, exec: &Exec) -> Vec<f32> {
        let [_, filters, count] = self.sizes;
        let (shape, rows) = ([self.window.places(), filters, count, 1], [self.weights.len() / filters, filters, 1, 1]);
        let halves: Vec<_> = self.weights.iter().map(|&weight| f16::from_f32(weight)).collect();
        let kernel = match self.is_half {
            true => View::over_bytes(cast_slice(&halves), Layout::packed(Type::F16, rows)),
            false => View::over(&self.weights, rows),
        };
        let bias = self.bias.as_ref().map(|bias| View::over(bias, [1, filters, 1, 1]).repeated_to(shape).unwrap());
        let addends =
            [bias, self.addend.as_ref().map(|addend| View::over(addend, shape))].map(|view| view.map(Term::View));
        let epilogue = Epilogue { scale: None, addends, activation: self.activation };
        let mut results = vec![777.0; shape.iter().product()];
        let images = Images { window: &self.window, planes: &self.planes, rounds: self.is_half };
        let output = ViewMut::over(&mut results, shape);
        match self.kind {
            Kind::Dense => convolve(exec, images, kernel, output, &epilogue),
            Kind::Depthwise => depthwise(exec, images, &self.weights, output, &epilogue),
            Kind::Largest => largest(exec, images, output),
        }
        .unwrap();
        results
    }

    /// At every level, and for the same bits at several thread counts.
    fn check(&self, tolerance: f32) {
        let ((expected, size), what) = (self.expected(), (self.kind, self.window, self.sizes));
        for &level in Level::ALL.iter().filter(|level| level.is_supported()) {
            let found = self.compute(&Exec::serial(false).at_level(level));
            for (index, (&found, &expected)) in found.iter().zip(&expected).enumerate() {
                let is_close = expected.is_finite() && (found - expected).abs() <= tolerance * size.max(expected.abs());
                let agrees = is_close || found == expected || (found.is_nan() && expected.is_nan());
                assert!(agrees, "{what:?} at {level:?}: {found} for {expected} at {index}");
            }
            for threads in [2, 7] {
                let threaded = self.compute(&Exec::exactly(threads, false).at_level(level));
                let is_same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
                assert!(threaded.iter().zip(&found).all(is_same), "{what:?} at {level:?} on {threads} threads");
            }
        }
    }

    fn spoil(&mut self, random: &mut Rng) {
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let at = random.usize(..self.planes.len());
            self.planes[at] = value;
        }
    }
}

#[test]
fn dense_windows_match_the_definition() {
    let mut random = Rng::with_seed(1);
    for round in 0..60 {
        let window = random_window(&mut random, 1 + round % 3);
        // Some have several parts of the depth, and some of the filters.
        let [channels, filters] =
            [[random.usize(1..5), random.usize(1..30)], [300 / window.taps() + 1, 3], [2, 400]][round / 3 % 3];
        let images = random.usize(1..3);
        if window.places() * window.taps() * channels * filters * images < 2_000_000 {
            let mut case = Case::new(&mut random, Kind::Dense, window, [channels, filters, images]);
            if round % 4 == 0 {
                case.spoil(&mut random);
            }
            case.check(1e-5);
        }
    }
}

#[test]
fn windows_of_one_tap_read_planes_of_any_length() {
    let mut random = Rng::with_seed(5);
    for (round, [width, height]) in [[7, 7], [14, 14], [8, 4], [33, 9], [32, 32], [28, 28]].into_iter().enumerate() {
        let window = window_of(&[Slide::UNIT; 2], [width, height, 1], [1; 3]).unwrap();
        for sizes in [[300, 7, 1], [5, 30, 2], [70, 26, 1]] {
            let mut case = Case::new(&mut random, Kind::Dense, window, sizes);
            case.is_half = false;
            if round % 2 == 0 {
                case.spoil(&mut random);
            }
            case.check(1e-5);
        }
    }
}

#[test]
fn single_planes_match_the_definition() {
    let mut random = Rng::with_seed(2);
    for round in 0..80 {
        let (window, kind) =
            (random_window(&mut random, 1 + round % 2), [Kind::Depthwise, Kind::Largest][round / 2 % 2]);
        let (channels, images) = (random.usize(1..24), random.usize(1..3));
        let mut case = Case::new(&mut random, kind, window, [channels, channels, images]);
        if round % 3 == 0 {
            case.spoil(&mut random);
        }
        case.check(if kind == Kind::Largest { 0.0 } else { 1e-5 });
    }
}

#[test]
fn the_usual_depthwise_windows_see_nothing_beyond_their_edges() {
    let mut random = Rng::with_seed(4);
    let sizes = [[1, 1], [1, 40], [40, 1], [2, 2], [7, 7], [14, 14], [16, 3], [17, 5], [33, 35], [150, 120]];
    for (round, [width, height]) in sizes.into_iter().cycle().take(60).enumerate() {
        let window = window_of(&[Slide::new(1 + round as i32 / 30, 1, 1); 2], [width, height, 1], [3, 3, 1]).unwrap();
        let (channels, images) = (random.usize(1..if width > 100 { 3 } else { 20 }), random.usize(1..3));
        let mut case = Case::new(&mut random, Kind::Depthwise, window, [channels, channels, images]);
        case.is_half = false;
        if round % 3 == 0 {
            case.spoil(&mut random);
        }
        case.check(1e-5);
    }
}

#[test]
fn winograd_keeps_its_bound_and_spreads_no_nan() {
    let mut random = Rng::with_seed(3);
    for (round, sizes @ [channels, filters, images]) in
        [[32, 32, 1], [37, 45, 2], [70, 30, 1], [24, 140, 1], [48, 32, 1], [33, 48, 1]].into_iter().enumerate()
    {
        let mut windows = std::iter::repeat_with(|| three_by_three(&mut random)).take(100);
        let window = windows.find(|window| winograd::pays(window, channels, filters, images)).unwrap();
        let mut case = Case::new(&mut random, Kind::Dense, window, sizes);
        if round >= 4 {
            case.spoil(&mut random);
        }
        case.check(5e-5);
    }
}
