//! The one format that NumPy would choose for a set of numbers.

use half::f16;

use crate::dtype::Type;
use crate::tensor::Number;

/// NumPy's default for the most digits after the point.
const PRECISION: usize = 8;

/// Writes numbers at one width, with their points aligned.
pub struct Format {
    dtype: Type,
    scientific: bool,
    /// Characters before the point, digits after it, and digits of the exponent.
    widths: [usize; 3],
}

impl Format {
    pub fn fitting(dtype: Type, numbers: &[Number]) -> Self {
        let floats = || numbers.iter().filter_map(|number| if let Number::Float(x) = number { Some(*x) } else { None });
        let sizes = floats().filter(|x| x.is_finite() && *x != 0.0).map(f64::abs);
        let (least, most) = sizes.fold((f64::INFINITY, 0f64), |(least, most), x| (least.min(x), most.max(x)));
        let mut format = Self { dtype, scientific: false, widths: [0; 3] };
        let large = match dtype {
            Type::F16 => 1e3,
            Type::F64 => 1e8,
            _ => 1e6,
        };
        format.scientific = most >= large || least < format.narrow(1e-4) || format.narrow(most / least) > 1e3;

        for &number in numbers {
            let widths = match number {
                Number::Int(value) => [value.to_string().len(), 0, 0],
                Number::Float(x) if x.is_finite() => {
                    format.parts(x, 0).map(|part| part.trim_start_matches("e+").trim_start_matches("e-").len())
                }
                Number::Float(_) => [0; 3],
            };
            format.widths = std::array::from_fn(|part| format.widths[part].max(widths[part]));
        }
        let longest_name = floats().filter(|x| !x.is_finite()).map(|x| name(x).len()).max().unwrap_or(0);
        format.widths[0] += longest_name.saturating_sub(format.float_width());
        format
    }

    pub fn write(&self, number: Number) -> String {
        let [before, after, power] = self.widths;
        match number {
            Number::Int(value) => format!("{value:>before$}"),
            Number::Float(x) if !x.is_finite() => format!("{:>1$}", name(x), self.float_width()),
            Number::Float(x) => {
                let [whole, fraction, exponent] = self.parts(x, after);
                let (sign, digits) = exponent.split_at(exponent.len().min(2));
                format!("{whole:>before$}.{fraction:<after$}{sign}{digits:0>power$}")
            }
        }
    }

    fn float_width(&self) -> usize {
        let [before, after, power] = self.widths;
        before + 1 + after + if self.scientific { 2 + power } else { 0 }
    }

    /// Rounds to the type that NumPy would hold the value in, which is F32 for those that it lacks.
    fn narrow(&self, x: f64) -> f64 {
        match self.dtype {
            Type::F64 => x,
            Type::F16 => f16::from_f64(x).into(),
            _ => (x as f32).into(),
        }
    }

    /// The shortest decimal that narrows back to `x`.
    fn shortest(&self, x: f64) -> f64 {
        let mut rounded = (0..9).filter_map(|digits| format!("{x:.digits$e}").parse().ok());
        rounded.find(|&decimal| self.narrow(decimal) == x).unwrap_or(x)
    }

    /// The text before the point, after it, and from the `e` on. The scientific form has at least `least` decimals.
    fn parts(&self, x: f64, least: usize) -> [String; 3] {
        let split = |text: String| {
            let (mantissa, power) = text.split_once('e').unwrap_or((&text, ""));
            let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            [whole.into(), fraction.into(), power.parse::<i32>().map_or(String::new(), |power| format!("e{power:+03}"))]
        };
        let exact =
            |digits: usize| split(if self.scientific { format!("{x:.digits$e}") } else { format!("{x:.digits$}") });
        let short = self.shortest(x);
        let mut parts: [String; 3] = split(if self.scientific { format!("{short:e}") } else { format!("{short}") });
        if parts[1].len() > PRECISION {
            parts = exact(PRECISION);
            parts[1].truncate(parts[1].trim_end_matches('0').len());
        }
        if self.scientific && parts[1].len() < least { exact(least) } else { parts }
    }
}

fn name(x: f64) -> &'static str {
    match x {
        f64::INFINITY => "inf",
        f64::NEG_INFINITY => "-inf",
        _ => "nan",
    }
}
