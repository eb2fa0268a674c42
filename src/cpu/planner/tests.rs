use fastrand::Rng;

use super::*;
use crate::alloc::GraphAllocator;
use crate::backend::{Buffer, host, read_tensor, write_tensor};
use crate::cpu::CpuBackend;
use crate::cpu::execute::{follow, options_for};
use crate::dtype::Type;
use crate::graph::Graph;
use crate::ops::glu::{Glu, glu};
use crate::ops::sliding::Slide;
use crate::ops::{Placement, binary, conv, copy, generate, matmul, norm, reduce, unary, view};
use crate::sched::{self, Scheduler};
use crate::tensor::{Context, GluOp, Op, Shape, UnaryOp};

struct Program {
    ctx: Context,
    random: Rng,
    leafs: Vec<(TensorRef, Vec<u8>)>,
    /// How far fused results, which are then F32, may lie from the others.
    tolerance: Option<f32>,
}

impl Program {
    fn new(seed: u64) -> Self {
        Self { ctx: Context::growing(true).unwrap(), random: Rng::with_seed(seed), leafs: Vec::new(), tolerance: None }
    }

    fn holding(&mut self, dtype: Type, shape: Shape, bytes: Vec<u8>) -> TensorRef {
        let leaf = self.ctx.new_tensor(dtype, shape).unwrap();
        leaf.mark(TensorFlag::Input);
        self.leafs.push((leaf, bytes));
        leaf
    }

    fn leaf(&mut self, dtype: Type, shape: Shape) -> TensorRef {
        let values: Vec<_> = (0..shape.iter().product()).map(|_: usize| self.random.f32() - 0.5).collect();
        let mut bytes = vec![0; dtype.row_bytes(values.len())];
        dtype.encoder().unwrap()(&values, &mut bytes);
        self.holding(dtype, shape, bytes)
    }

    fn graph_of(&self, results: &[TensorRef]) -> GraphRef {
        let graph = GraphRef::new(&self.ctx, 256, false).unwrap();
        for &result in results {
            result.mark(TensorFlag::Output);
            graph.expand(result, true).unwrap();
        }
        graph
    }

    /// Runs the nodes as the scheduler hands them over.
    fn steps_saved(&self, results: &[TensorRef]) -> usize {
        let graph = self.graph_of(results);
        self.steps_saved_in(graph, &[split(graph, 0..graph.n_nodes()).handle()], results)
    }

    /// Checks that fusing keeps the bits of the results, under the allocator's reuse of memory. Returns the steps saved.
    fn steps_saved_in(&self, allocated: GraphRef, computed: &[GraphRef], results: &[TensorRef]) -> usize {
        let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
        assert!(allocator.allocate(allocated).unwrap());
        Buffer::of(results[0]).unwrap().clear(0).unwrap();
        let [fused, apart] = [(true, 3), (false, 1)].map(|(fuses, threads)| {
            let placed = self.leafs.iter().filter(|(leaf, _)| !leaf.data().is_null());
            placed.for_each(|(leaf, bytes)| write_tensor(*leaf, 0, bytes).unwrap());
            let (exec, mut steps) = (Exec::exactly(threads, false), 0);
            for &graph in computed {
                let mut plan = Plan::new(graph, Options { fuses, ..options_for(&exec, false) }).unwrap();
                let mut count = |_: &Step| {
                    steps += 1;
                    false
                };
                follow(&mut plan, graph, &exec, false, &mut count).unwrap();
            }
            let read = |&result: &TensorRef| {
                let mut bytes = vec![0; result.nbytes()];
                read_tensor(result, 0, &mut bytes).unwrap();
                bytes
            };
            (results.iter().map(read).collect::<Vec<_>>(), steps)
        });
        match self.tolerance {
            None => assert!(fused.0 == apart.0),
            Some(tolerance) => {
                let [a, b] = [&fused, &apart]
                    .map(|run| run.0.concat().as_chunks().0.to_vec().into_iter().map(f32::from_ne_bytes));
                a.zip(b).for_each(|(a, b)| assert!((a - b).abs() <= tolerance, "{a} for {b}"));
            }
        }
        apart.1 - fused.1
    }
}

/// Some nodes as a scheduler's split, whose use counts are trusted.
fn split(graph: GraphRef, nodes: std::ops::Range<usize>) -> Graph {
    let mut split = graph.slice(nodes);
    split.handle().vouch_for_use_counts();
    split
}

fn random_row_op(program: &mut Program, x: TensorRef, earlier: TensorRef) -> Result<TensorRef> {
    let ([len, rows, ..], choice) = (x.shape(), program.random.usize(..12));
    let placement = if program.random.usize(..4) == 0 { Placement::InPlace } else { Placement::New };
    let row = program.leaf(Type::F16, [len, 1, 1, 1]);
    let ctx = &program.ctx;
    match choice {
        0 => binary::mul(ctx, x, row, placement),
        1 | 2 => binary::add(ctx, x, view::reshape(ctx, earlier, x.shape())?, placement),
        3 => unary::unary(ctx, x, UnaryOp::Tanh, placement),
        4 => norm::rms_norm(ctx, x, 1e-5, placement),
        5 => norm::norm(ctx, x, 1e-5, placement),
        6 => binary::sub(ctx, x, reduce::mean(ctx, x)?, placement),
        7 => glu(ctx, x, Some(generate::fill(ctx, x, 2.0, Placement::New)?), Glu::new(GluOp::Swiglu, false)),
        8 if rows % 2 == 0 => view::reshape(ctx, x, [2 * len, rows / 2, 1, 1]),
        9 if len % 2 == 0 => view::reshape(ctx, x, [len / 2, 2 * rows, 1, 1]),
        // These read rows that belong to other slabs.
        10 => binary::add(ctx, x, view::view(ctx, x, [len, 1, 1, 1], &[], (rows - 1) * x.strides()[1])?, placement),
        _ => {
            let shifted = |first: usize| view::view(ctx, x, [len, rows - 1, 1, 1], &x.strides()[1..2], first * 4 * len);
            let sums = binary::add(ctx, shifted(1)?, shifted(0)?, Placement::InPlace)?;
            binary::mul(ctx, x, view::view(ctx, sums, [len, 1, 1, 1], &[], 0)?, Placement::New)
        }
    }
}

#[test]
fn chains_keep_the_bits_whatever_memory_they_share() {
    let saved = (0..60).map(|seed| {
        let mut program = Program::new(seed);
        let mut tensors = vec![program.leaf(Type::F32, [192, 176, 1, 1])];
        for _ in 0..8 {
            let earlier = tensors[program.random.usize(..tensors.len())];
            tensors.push(random_row_op(&mut program, tensors[tensors.len() - 1], earlier).unwrap());
        }
        program.steps_saved(&tensors[8..])
    });
    assert!(saved.sum::<usize>() > 100);
}

#[test]
fn products_absorb_a_gate_or_an_addition_unless_they_can_be_read() {
    for seed in 0..36 {
        let (mut program, round) = (Program::new(seed), seed as usize);
        let (dtype, columns) = ([Type::Q4_0, Type::F16, Type::Q8_0][round % 3], [1, 3, 70, 9][round % 4]);
        let (routed, watched, ends_early) = (round % 5 == 0, round % 7 == 3, round % 7 == 5);
        let (rows, experts) = (32 * program.random.usize(1..5), if routed { 3 } else { 1 });
        let x = program.leaf(Type::F32, [64, 1, columns, 1]);
        let [gate, up] = [(); 2].map(|()| program.leaf(dtype, [64, rows, experts, 1]));
        let (down, bias) = (program.leaf(dtype, [rows, 64, 1, 1]), program.leaf(Type::F32, [64, 1, 1, 1]));
        let ids = (0..columns).flat_map(|_| program.random.i32(-1..3).to_ne_bytes()).collect();
        let (ids, ctx) = (program.holding(Type::I32, [1, columns, 1, 1], ids), &program.ctx);

        let [gate, up] = [gate, up].map(|weights| {
            if routed { matmul::mul_mat_id(ctx, weights, x, ids) } else { matmul::mul_mat(ctx, weights, x) }.unwrap()
        });
        let hidden = glu(ctx, gate, Some(up), Glu::new(GluOp::Geglu, false)).unwrap();
        let projected = matmul::mul_mat(ctx, down, hidden).unwrap();
        let [a, b] = [[projected, x], [x, projected], [projected, bias]][round / 3 % 3];
        let sum = binary::add(ctx, a, b, Placement::New).unwrap();
        let last = if ends_early { sum } else { copy::cast(ctx, sum, Type::F16).unwrap() };
        let saved = program.steps_saved(&[last, if watched { up } else { last }]);
        // A callback may read the product after the last node, unless that has overwritten it.
        let adds = !ends_early || sum.data() == projected.data();
        assert_eq!(saved, 2 * usize::from(!watched) + usize::from(adds), "seed {seed}");
    }
}

#[test]
fn siblings_run_early_unless_their_operands_change_before_their_turn() {
    // A graph is allocated only once, so each check builds its own.
    let build = |seed: u64, columns: usize, overwritten: u64| {
        let mut program = Program::new(seed);
        let x = program.leaf(Type::F32, [256, columns, 1, 1]);
        let weights = [(Type::Q4_0, 400), (Type::Q8_0, 72), (Type::Q4_0, 72)];
        let [q, k, v] = weights.map(|(dtype, rows)| program.leaf(dtype, [256, rows, 1, 1]));
        let (other, ctx) = (program.leaf(Type::Q4_0, v.shape()), &program.ctx);
        let [first, second, third] = [q, k, v].map(|weights| matmul::mul_mat(ctx, weights, x).unwrap());
        let between = match overwritten {
            1 => unary::unary(ctx, x, UnaryOp::Tanh, Placement::InPlace).unwrap(),
            2 => copy::cpy(ctx, other, v).unwrap(),
            _ => unary::unary(ctx, first, UnaryOp::Tanh, Placement::New).unwrap(),
        };
        (program, [first, between, second, third])
    };
    for (seed, columns) in (0..12).zip([1, 3, 5].into_iter().cycle()) {
        let overwritten = seed % 4;
        let (program, results) = build(seed, columns, overwritten);
        program.steps_saved(&results);

        let (program, results @ [_, _, second, third]) = build(seed, columns, overwritten);
        let (graph, mut allocator) = (program.graph_of(&results), GraphAllocator::new(&[host::buffer_type()]).unwrap());
        assert!(allocator.allocate(graph).unwrap());
        program
            .leafs
            .iter()
            .filter(|(leaf, _)| !leaf.data().is_null())
            .for_each(|(leaf, bytes)| write_tensor(*leaf, 0, bytes).unwrap());
        let exec = Exec::exactly(3, false);
        let mut plan = Plan::new(graph, options_for(&exec, false)).unwrap();
        follow(&mut plan, graph, &exec, false, &mut |step| step.nodes.end == 2).unwrap();
        let are_early = [second, third].map(|product| exec.caches.take_early(product).is_some());
        let joined = columns <= 4 && overwritten != 1;
        assert_eq!(are_early, [joined, joined && overwritten != 2], "seed {seed}");
    }
}

#[test]
fn a_product_is_written_for_a_reader_that_the_use_counts_miss() {
    for reader in ["none", "added", "set by hand", "in another graph", "set by hand and recounted", "in a slice"] {
        let mut program = Program::new(1);
        let [weights, x, bias] = [8, 1, 1].map(|rows| program.leaf(Type::F32, [8, rows, 1, 1]));
        let ctx = &program.ctx;
        let product = matmul::mul_mat(ctx, weights, x).unwrap();
        let sum = binary::add(ctx, product, bias, Placement::New).unwrap();
        let tanh = unary::unary(ctx, sum, UnaryOp::Tanh, Placement::New).unwrap();
        let last = binary::mul(ctx, tanh, bias, Placement::New).unwrap();
        let (whole, head, tail) = (program.graph_of(&[last]), program.graph_of(&[tanh]), program.graph_of(&[]));
        if reader != "none" {
            last.set_src(1, Some(product));
        }
        let saved = match reader {
            "added" => {
                head.add_node(last).unwrap();
                program.steps_saved_in(head, &[split(head, 0..4).handle()], &[last])
            }
            "in another graph" => {
                tail.add_node(last).unwrap();
                program.steps_saved_in(whole, &[head, tail], &[last])
            }
            "set by hand and recounted" => {
                whole.recount_uses();
                program.steps_saved_in(whole, &[split(whole, 0..3).handle(), split(whole, 3..4).handle()], &[last])
            }
            "in a slice" => program.steps_saved_in(whole, &[whole.slice(0..4).handle()], &[last]),
            _ => program.steps_saved_in(whole, &[whole], &[last]),
        };
        assert_eq!(saved, if reader == "none" { 2 } else { 0 }, "{reader}");
    }
}

fn random_activation(program: &mut Program, x: TensorRef) -> TensorRef {
    match [None, Some(UnaryOp::Relu), Some(UnaryOp::Silu), Some(UnaryOp::GeluErf)][program.random.usize(..4)] {
        Some(op) => unary::unary(&program.ctx, x, op, Placement::New),
        None => unary::clamp(&program.ctx, x, -0.1, 0.2, Placement::InPlace),
    }
    .unwrap()
}

#[test]
fn products_absorb_an_activation() {
    for seed in 0..24 {
        let (mut program, round) = (Program::new(seed), seed as usize);
        let (dtype, columns, has_bias) =
            ([Type::F32, Type::Q8_0, Type::F16][round % 3], [1, 16, 70, 9][round % 4], round < 12);
        let rows = program.random.usize(1..200);
        let (weights, x) = (program.leaf(dtype, [64, rows, 1, 1]), program.leaf(Type::F32, [64, columns, 1, 1]));
        let (bias, mut y) =
            (program.leaf(Type::F32, [rows, 1, 1, 1]), matmul::mul_mat(&program.ctx, weights, x).unwrap());
        if has_bias {
            y = binary::add(&program.ctx, y, bias, Placement::New).unwrap();
        }
        let y = random_activation(&mut program, y);
        assert_eq!(program.steps_saved(&[y]), 1 + usize::from(has_bias), "seed {seed}");
    }
}

#[test]
fn group_norms_absorb_a_scale_a_bias_and_an_activation() {
    for seed in 0..12 {
        let mut program = Program::new(seed);
        let shape @ [_, _, channels, _] = [[5, 3, 12, 2], [70, 61, 7, 1], [150, 150, 6, 1]][seed as usize % 3];
        let (x, is_watched) = (program.leaf(Type::F32, shape), seed % 4 == 3);
        let [scale, bias] = [Type::F32, Type::F16].map(|dtype| program.leaf(dtype, [1, 1, channels, 1]));
        let normed = norm::group_norm(&program.ctx, x, 2, 1e-5, Placement::New).unwrap();
        let scaled = binary::mul(&program.ctx, normed, scale, Placement::New).unwrap();
        let shifted = binary::add(&program.ctx, scaled, bias, Placement::New).unwrap();
        let y = random_activation(&mut program, shifted);
        let saved = program.steps_saved(&[y, if is_watched { scaled } else { y }]);
        assert!(if is_watched { (1..3).contains(&saved) } else { saved == 3 }, "seed {seed}: {saved}");
    }
}

#[test]
fn convolutions_need_no_patches_and_absorb_what_follows() {
    type Build = fn(&Context, TensorRef, TensorRef) -> Result<TensorRef>;
    const STEP: Slide = Slide::new(1, 1, 1);
    // The kernel, the images, the bias, and the nodes that the convolution has beyond one.
    let forms: [(Build, Shape, Shape, Shape, usize); 7] = [
        (|ctx, k, x| conv::conv_2d_direct(ctx, k, x, [STEP; 2]), [3, 3, 5, 5], [9, 11, 5, 2], [1, 1, 5, 1], 0),
        (|ctx, k, x| conv::conv_2d(ctx, k, x, [STEP; 2]), [3, 3, 5, 5], [9, 11, 5, 2], [1, 1, 5, 1], 2),
        (|ctx, k, x| conv::conv_2d(ctx, k, x, [STEP; 2]), [3, 3, 32, 32], [16, 16, 32, 1], [1, 1, 32, 1], 2),
        (|ctx, k, x| conv::conv_1d(ctx, k, x, STEP), [3, 6, 6, 1], [50, 6, 2, 1], [1, 6, 1, 1], 2),
        (|ctx, k, x| conv::conv_3d(ctx, k, x, 2, [STEP; 3]), [3, 3, 3, 4], [5, 6, 7, 2], [1, 1, 1, 2], 2),
        (|ctx, k, x| conv::conv_2d_dw(ctx, k, x, [STEP; 2]), [3, 3, 1, 5], [9, 11, 5, 2], [1, 1, 5, 1], 1),
        (|ctx, k, x| conv::conv_1d_dw(ctx, k, x, STEP), [3, 1, 6, 1], [50, 6, 1, 1], [1, 6, 1, 1], 1),
    ];
    for (seed, (build, kernel, images, bias, inner)) in (0..).zip(forms.into_iter().cycle().take(21)) {
        let mut program = Program { tolerance: Some(1e-4), ..Program::new(seed) };
        let (kernel, x) = (program.leaf(Type::F16, kernel), program.leaf(Type::F32, images));
        let (bias, residual) = (program.leaf(Type::F32, bias), program.leaf(Type::F32, images));
        // The images are then free for the allocator to put the result on.
        let x = if seed % 2 == 0 { x } else { copy::cont(&program.ctx, x).unwrap() };
        let mut y = build(&program.ctx, kernel, x).unwrap();
        let is_scaled = seed % 3 == 0;
        if is_scaled {
            y = binary::mul(&program.ctx, y, bias, Placement::InPlace).unwrap();
        }
        for term in [bias, residual] {
            y = binary::add(&program.ctx, y, term, Placement::InPlace).unwrap();
        }
        let y = unary::unary(&program.ctx, y, UnaryOp::Silu, Placement::InPlace).unwrap();
        let graph = program.graph_of(&[y]);
        assert_eq!(program.steps_saved_in(graph, &[graph], &[y]), inner + 3 + usize::from(is_scaled), "seed {seed}");
    }
}

#[test]
fn patches_are_written_if_a_program_asks_for_them() {
    let mut program = Program::new(1);
    let (kernel, x) = (program.leaf(Type::F16, [3, 3, 2, 4]), program.leaf(Type::F32, [9, 9, 2, 1]));
    let y = conv::conv_2d(&program.ctx, kernel, x, [Slide::UNIT; 2]).unwrap();
    let patches = computed_from(program.graph_of(&[y]), 0).next().unwrap().1;
    assert_eq!((patches.op(), program.steps_saved(&[y, patches])), (Op::Im2col, 0));
}

#[test]
fn a_callback_may_edit_the_nodes_of_later_steps() {
    let mut program = Program::new(2);
    let [weights, x] = [8, 1].map(|rows| program.leaf(Type::F32, [8, rows, 1, 1]));
    let [old, new] = [1f32, 100.0].map(|bias| program.holding(Type::F32, [1; 4], bias.to_ne_bytes().into()));
    let (ctx, mut sums) = (&program.ctx, Vec::new());
    let scaled = unary::scale(ctx, x, 0.0, Placement::New).unwrap();
    for _ in 0..3 {
        sums.push(binary::add(ctx, matmul::mul_mat(ctx, weights, scaled).unwrap(), old, Placement::InPlace).unwrap());
    }
    let (graph, mut allocator) = (program.graph_of(&sums), GraphAllocator::new(&[host::buffer_type()]).unwrap());
    let _buffer = host::buffer_type().alloc_tensors(&[old, new]).unwrap();
    assert!(allocator.allocate(graph).unwrap());
    program.leafs.iter().for_each(|(leaf, bytes)| write_tensor(*leaf, 0, bytes).unwrap());

    let (exec, mut coming) = (Exec::serial(false), sums.iter());
    let mut plan = Plan::new(graph, options_for(&exec, true)).unwrap();
    let mut edit = |_: &Step| {
        coming.next().inspect(|sum| sum.set_src(1, Some(new)));
        false
    };
    follow(&mut plan, graph, &exec, false, &mut edit).unwrap();
    for sum in sums {
        let mut first = [0; 4];
        read_tensor(sum, 0, &mut first).unwrap();
        assert_eq!(f32::from_ne_bytes(first), 100.0);
    }
}

/// `a` is a gated product's first factor, and gets a second reader that the graph's use counts do not know of.
fn with_hidden_reader(program: &mut Program) -> (GraphRef, TensorRef) {
    let mut ones = |rows| program.holding(Type::F32, [32, rows, 1, 1], 1f32.to_ne_bytes().repeat(32 * rows));
    let [gate, up, x] = [32, 32, 8].map(&mut ones);
    let [a, b] = [gate, up].map(|weights| matmul::mul_mat(&program.ctx, weights, x).unwrap());
    let gated = glu(&program.ctx, a, Some(b), Glu::new(GluOp::Swiglu, false)).unwrap();
    let total = reduce::sum(&program.ctx, gated).unwrap();
    let graph = program.graph_of(&[gated, total]);
    total.set_src(0, Some(a));
    (graph, total)
}

#[test]
fn a_scheduler_does_not_trust_the_use_counts_of_a_slice() {
    let mut program = Program::new(0);
    let ((graph, total), backend) = (with_hidden_reader(&mut program), CpuBackend::create());
    let _buffer = host::buffer_type().alloc_tensors(&graph.leafs().collect::<Vec<_>>()).unwrap();
    let scheduler = Scheduler::new(&[backend.backend()], None, sched::Options::default()).unwrap();
    let mut slice = graph.slice(0..graph.n_nodes());
    scheduler.allocate(slice.handle()).unwrap();
    Buffer::of(total).unwrap().clear(0).unwrap();
    program.leafs.iter().for_each(|(leaf, bytes)| write_tensor(*leaf, 0, bytes).unwrap());
    scheduler.run().unwrap();
    let mut bytes = [0; 4];
    read_tensor(total, 0, &mut bytes).unwrap();
    assert_eq!(f32::from_ne_bytes(bytes), 32.0 * 32.0 * 8.0);
    assert!(!slice.handle().has_exact_use_counts());
    drop(scheduler);
    // SAFETY: nothing uses the backend any more.
    unsafe { backend.backend().free() };
}

#[test]
fn the_check_finds_a_reader_of_a_result_that_is_left_unwritten() {
    let mut program = Program::new(0);
    let (graph, mut allocator) =
        (with_hidden_reader(&mut program).0, GraphAllocator::new(&[host::buffer_type()]).unwrap());
    assert!(allocator.allocate(graph).unwrap());
    let (exec, mut wrongly_counted) = (Exec::serial(false), split(graph, 0..graph.n_nodes()));
    let mut plan = Plan::new(wrongly_counted.handle(), options_for(&exec, false)).unwrap();
    let error = follow(&mut plan, wrongly_counted.handle(), &exec, true, &mut |_| false).err().unwrap();
    assert!(error.to_string().contains("unwritten, which"), "{error}");
}
