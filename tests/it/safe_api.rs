//! What is particular to the safe Rust API. `python/tests` compares the code behind it with NumPy.

#![forbid(unsafe_code)]

use ggml::{
    Attention, Border, Cache, DType, Device, ErrorKind, Graph, Index, Interpolation, Keep, LoadOptions, Optimizer,
    Result, Rope, Sampling, Sliding, Tensor, Update, Weights, Window,
};

fn floats(tensor: Result<Tensor>) -> Vec<f32> {
    tensor.unwrap().to_vec().unwrap()
}

fn counting(shape: &[usize]) -> Result<Tensor> {
    Tensor::arange(0..shape.iter().product())?.astype(DType::F32)?.reshape(shape.iter().copied())
}

#[test]
fn operators_take_tensors_results_and_numbers_and_pass_errors_on() -> Result<()> {
    let x = counting(&[2])?;
    assert_eq!(floats(1.0 - &x + (&x * 2).unwrap() - x.clone()), [1.0, 1.0]);
    assert_eq!(floats((-&x)? / (&x + 1.0)), [0.0, -0.5]);
    assert_eq!(floats(x.greater(0)?.select(f32::NEG_INFINITY, &x)), [0.0, f32::NEG_INFINITY]);
    assert_eq!((x.sum(3) + &x).unwrap_err().to_string(), "f32 [2] has no axis 3");
    assert_eq!((Tensor::new(&[1i64 << 60], &[])? + 1)?.item::<i64>()?, (1 << 60) + 1);
    assert_eq!(x.slice(2).unwrap_err().kind(), ErrorKind::OutOfRange);
    Ok(())
}

#[test]
fn axes_and_indices_come_in_every_form() -> Result<()> {
    let x = counting(&[2, 3])?;
    assert_eq!(
        [floats(x.sum(0)), floats(x.max([-1])), floats(x.mean(..))],
        [&[3.0, 5.0, 7.0][..], &[2.0, 5.0], &[2.5]]
    );
    assert_eq!(x.argmin(Keep(..))?.shape(), [1, 1]);
    assert_eq!(floats(x.slice((Index::Ellipsis, -2..))), [1.0, 2.0, 4.0, 5.0]);
    assert_eq!(floats(x.with_slice((1, ..x.len(1)? - 1), 9.0)), [0.0, 1.0, 2.0, 9.0, 9.0, 5.0]);
    assert_eq!((x.to_string(), x.as_slice::<f32>()?[4]), ("[[0. 1. 2.]\n [3. 4. 5.]]".into(), 4.0));
    assert!(x.as_slice::<i32>().is_err() && x.parameter()?.as_slice::<f32>().is_err());
    Ok(())
}

#[test]
fn results_outlive_all_that_they_came_from() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.gguf");
    Weights::from_iter([("weight", Tensor::full(&[16, 32], 127.0)?)]).save(&path)?;
    let weights =
        Weights::load_with(&path, LoadOptions::default().quantize("Q8_0".parse()?).device(Device::named("cpu")?))?;
    let x = Tensor::full(&[32], 127.0)?;
    let (lazy, mut graph) = (x.linear(&weights)?, Graph::new(&[&x], |inputs| Ok(vec![inputs[0].linear(&weights)?]))?);
    assert_eq!(weights.get("weight")?.dtype(), DType::Q8_0);
    assert!(graph.run(&[&lazy]).is_err() && graph.run(&[]).is_err());
    drop((weights, folder));
    let outputs = std::thread::spawn(move || graph.run(&[&x])).join().unwrap()?;
    assert_eq!([outputs[0].to_vec::<f32>()?, lazy.to_vec()?], [[32.0 * 127.0 * 127.0; 16]; 2]);
    Ok(())
}

#[test]
fn one_graph_decodes_a_whole_sequence_through_a_cache() -> Result<()> {
    let (x, weight) = (Tensor::normal(&[1, 40, 16], 1)?, Tensor::normal(&[16, 16], 2)?);
    let layer = |x: &Tensor, position: &Tensor, how: Attention| {
        let keys = x.linear(&weight)?.rope_with(position, &Rope::new(2, 100.0))?;
        x.attention(&keys, x, &how.causal())
    };
    let (cache, start) = (Cache::new(DType::F32)?, Tensor::new(&[0], &[])?);
    let whole = layer(&x, &start, Attention::heads(2))?;
    let mut step = Graph::new(&[&x.narrow(1, 0..1)?, &start], |inputs| {
        Ok(vec![layer(&inputs[0], &inputs[1], Attention::heads(2).cache(&cache, &inputs[1]))?])
    })?;
    for at in 0..40 {
        let found = step.run(&[&x.narrow(1, at..at + 1)?, &Tensor::new(&[at as i32], &[])?])?.remove(0);
        assert!((found - whole.narrow(1, at..at + 1))?.abs()?.max(..)?.item::<f32>()? < 1e-5, "token {at}");
    }
    assert_eq!(cache.tokens(), 40);
    Ok(())
}

#[test]
fn a_stand_in_that_escapes_its_graph_has_no_values() -> Result<()> {
    let (x, mut escaped) = (counting(&[2])?, None);
    let mut first = Graph::new(&[&x], |inputs| Ok(vec![escaped.insert(inputs[0].clone()).exp()?]))?;
    let escaped = escaped.unwrap();
    assert!(escaped.to_vec::<f32>().is_err() && first.run(&[&escaped]).is_err());
    assert!(Graph::new(&[&x], |inputs| Ok(vec![(&inputs[0] + &escaped)?])).is_err());
    Ok(())
}

#[test]
fn other_threads_see_whole_versions_of_a_parameter_that_is_being_trained() -> Result<()> {
    let parameter = Tensor::zeros(&[4096])?.parameter()?;
    let mut optimizer = Optimizer::sgd(&Weights::from_iter([("p", parameter.clone())]), 1.0)?;
    std::thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|_| assert_eq!(floats(parameter.var(..)), [0.0])));
        (0..200).try_for_each(|_| optimizer.step(&parameter.sum(..)?))
    })?;
    assert_eq!(parameter.mean(..)?.item::<f32>()?, -200.0);
    Ok(())
}

/// Whatever is accepted must compute without a panic, in the shape that was promised.
#[test]
fn random_calls_with_odd_arguments_give_values_or_errors() {
    let mut computed = 0;
    for seed in 0..200 * crate::it::rounds() {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut pool: Vec<_> = (0..5).filter_map(|_| odd_tensor(rng).ok()).collect();
        for _ in 0..30 {
            let Some(operands) = (0..3).map(|_| rng.choice(&pool).cloned()).collect::<Option<Vec<_>>>() else { break };
            let Ok(result) = odd_call(rng, &operands[0], &operands[1], &operands[2]) else { continue };
            if let Ok(values) = result.to_vec::<f32>() {
                assert_eq!(values.len(), result.shape().iter().product::<usize>(), "seed {seed}");
                computed += 1;
                pool.push(result);
            }
        }
    }
    assert!(computed > 1000, "{computed}");
}

fn odd_tensor(rng: &mut fastrand::Rng) -> Result<Tensor> {
    let shape: Vec<_> = (0..rng.usize(..5)).map(|_| [0, 1, 1, 2, 2, 2, 4, 4, 32][rng.usize(..9)]).collect();
    let dtype = [DType::F32, DType::F32, DType::BF16, DType::I32, DType::Q8_0, DType::I64, DType::BOOL, DType::U8]
        [rng.usize(..8)];
    let values = (Tensor::uniform(&shape, 0)? * 2.0)?.astype(dtype)?;
    if rng.bool() { values.to(Device::cpu()) } else { Ok(values) }
}

fn odd_call(rng: &mut fastrand::Rng, a: &Tensor, b: &Tensor, c: &Tensor) -> Result<Tensor> {
    let [m, n] = [(); 2].map(|()| [0, 1, 1, 1, 2, 2, 3, 1 << 31, usize::MAX][rng.usize(..9)]);
    let axis = [0, 1, -1, -2, 3, isize::MIN][rng.usize(..6)];
    let bound = [0, 1, -1, -2, i64::MIN, i64::MAX][rng.usize(..6)];
    let mut weights = Weights::from_iter(["weight", "running_mean", "running_var"].map(|name| (name, b.clone())));
    if rng.bool() {
        weights.insert("bias", c.clone());
    }
    let sliding = Sliding { dilation: n, ..Sliding::new(m, n % 4) };
    match rng.u8(..44) {
        0 => a - b,
        1 => a.maximum(b),
        2 => a.select(b, c),
        3 => a.matmul(b),
        4 => a.argmax(axis),
        5 => a.var(Keep(axis)),
        6 => a.log_softmax(axis)?.cumsum(axis)?.argsort(axis),
        7 => a.transpose(axis, 0),
        8 => a.reshape([m as isize, -1]),
        9 => a.slice((Index::Ellipsis, Index::Range(Some(bound), None, bound))),
        10 => a.slice((Index::At(bound), b)),
        11 => a.slice((b, c)),
        12 => a.with_slice(m.., b),
        13 => Tensor::concatenate(&[a, b, c], axis),
        14 => a.linear(&weights),
        15 => a.embedding(&weights),
        16 => a.layer_norm(&weights, 0.0)?.rms_norm(&weights, -1.0),
        17 => a.group_norm(&weights, m, 1.0),
        18 => a.batch_norm(&weights, 1.0),
        19 => a.attention(b, b, &Attention::heads(m).causal()),
        20 => a.attention(a, a, &Attention::heads(m).mask(b).bias(c)),
        21 => a.rope(m, 10.0, n),
        22 => a.conv2d(&weights, Window::new(m, n % 4)),
        23 => a.conv1d(&weights, Window { dilation: [n; 2], ..Window::new(m, 1) }),
        24 => a.max_pool2d([m, n], Window::new(n, m / 2 % 2)),
        25 => a.cross_entropy(b, 0),
        26 => a.take_along_axis(b, axis),
        27 => a.put_along_axis(b, c, axis, Update::Add),
        28 => a.updated((b, c), a, Update::Maximum),
        29 => a.pad(&[[m as isize % 8, -(n as isize % 4)]], b),
        30 => a.pad_by(&[[m as isize % 8, n as isize % 8]], Border::Reflect),
        31 => a.interpolate(&[m % 8, n % 8], Interpolation::CubicAntialiased, rng.bool()),
        32 => a.conv_transpose(b, &[Sliding::new(m % 8, n % 4)], n),
        33 => a.conv(b, &[sliding; 3]),
        34 => a.avg_pool(&[m], &[sliding]),
        35 => Tensor::einsum(["ab,bc", "...a,...a->...", "aa,b->ba", "a->aa"][rng.usize(..4)], &[a, b]),
        36 => a.experts(b, c),
        37 => a.top_k(m, axis).map(|(values, _)| values),
        38 => a.sample(Sampling { top_k: Some(m), ..Sampling::default() }, b),
        39 => a.stft(b, m)?.irfft(n % 8),
        40 => a.tril(bound)?.logsumexp(axis),
        41 => a.rope_with(b, &Rope::new(m, 10.0)),
        42 => a.attention(a, a, &Attention::heads(m).causal().cache(&Cache::new(c.dtype())?, b)),
        _ => a.parameter().and_then(|p| Ok((&p * b)?.max(..)?.gradients(&[&p])?.remove(0))),
    }
}
