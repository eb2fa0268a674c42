use super::*;
use crate::backend::mock::{Mock, Program};
use crate::backend::{host, is_placed};
use crate::dtype::Type;
use crate::error::ErrorKind;
use crate::ops::copy::cast;
use crate::tensor::Op;

fn computes_rightly(allocator: &mut GraphAllocator, program: &Program) -> bool {
    assert!(allocator.allocate(program.graph).unwrap());
    program.fill_leafs();
    Mock::cpu().backend().compute(program.graph).unwrap();
    program.outputs_are_right()
}

#[test]
fn reused_memory_never_changes_a_result() {
    let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
    for seed in 0..200 {
        // The second of each pair is smaller, and takes over the plan of the first.
        for len in [40, 1 + seed as usize % 40] {
            assert!(
                computes_rightly(&mut allocator, &Program::random(seed, len, 1 + seed as usize % 50)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_plan_is_not_reused_for_equal_sizes_with_other_lifetimes() {
    let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
    for (reads_first_late, keeps_first) in [(false, false), (false, true), (true, false)] {
        let mut program = Program::new(8, 8);
        let mut chain = vec![program.input(7)];
        (0..4).for_each(|i| chain.push(program.op(Op::Roll, &[chain[i], chain[i]])));
        let last = program.op(Op::Roll, &[chain[4], chain[if reads_first_late { 1 } else { 4 }]]);
        program.output(last);
        if keeps_first {
            program.output(chain[1]);
        }
        assert!(computes_rightly(&mut allocator, &program));
    }
}

#[test]
fn a_long_chain_needs_two_tensors_of_memory() {
    let mut program = Program::new(8, 20_000);
    let input = program.input(3);
    let last = (0..20_000).fold(input, |x, _| program.op(Op::Roll, &[x, x]));
    program.output(last);
    let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
    assert_eq!(allocator.measure(program.graph, (None, None)).unwrap(), [64]);
    assert_eq!(allocator.buffer_size(0).unwrap(), 0);
    assert!(computes_rightly(&mut allocator, &program));
    assert_eq!(allocator.buffer_size(0).unwrap(), 64);
}

#[test]
fn allocating_a_graph_again_leaves_it_where_it_is() {
    let (mut allocator, program) = (GraphAllocator::new(&[host::buffer_type()]).unwrap(), Program::random(5, 8, 30));
    assert!(computes_rightly(&mut allocator, &program));
    assert!(allocator.allocate(program.graph).unwrap() && program.outputs_are_right());
}

#[test]
fn several_buffer_types_need_a_reservation_that_is_large_enough() {
    let mut allocator = GraphAllocator::new(&[host::buffer_type(), Mock::accelerator().buffer_type()]).unwrap();
    let [small, reserved, large] = [4, 8, 64].map(|len| Program::random(2, len, 10));
    assert!(!allocator.allocate(small.graph).unwrap());
    let mut nodes = vec![2; reserved.graph.n_nodes()];
    assert_eq!(allocator.reserve(reserved.graph, (Some(&nodes), None)).unwrap_err().kind(), ErrorKind::OutOfRange);
    nodes.fill(1);
    allocator.reserve(reserved.graph, (Some(&nodes), None)).unwrap();
    assert!(!allocator.allocate(large.graph).unwrap() && allocator.allocate(small.graph).unwrap());
}

#[test]
fn a_refused_buffer_fails_only_that_call() {
    let (device, program) = (Mock::accelerator(), Program::random(3, 8, 10));
    let mut allocator = GraphAllocator::new(&[device.buffer_type()]).unwrap();
    device.allowance.set(Some(0));
    assert_eq!(allocator.allocate(program.graph).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert!(!program.graph.nodes().any(is_placed));
    device.allowance.set(None);
    assert!(allocator.allocate(program.graph).unwrap() && program.graph.nodes().all(is_placed));
}

#[test]
fn a_cast_lives_only_from_its_own_step() {
    let mut program = Program::new(8, 128);
    let input = program.input(3);
    let last = (0..100).fold(input, |x, _| cast(&program.ctx, x, Type::F32).unwrap());
    program.graph.expand(last, true).unwrap();
    let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
    assert_eq!(allocator.measure(program.graph, (None, None)).unwrap(), [64]);
}

#[test]
fn a_graph_that_grows_is_right_or_refused() {
    let mut refusals = 0;
    for seed in 0..200 {
        let (mut random, mut program) = (fastrand::Rng::with_seed(seed), Program::new(8, 64));
        let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
        let mut known = vec![program.input(5), program.input(9)];
        // Tensors that are outputs keep their memory, so later nodes may read them.
        let reads_only_outputs = seed % 2 == 0;
        for _ in 0..4 {
            for _ in 0..random.usize(1..8) {
                let sources = [known[known.len() - 1], known[random.usize(..known.len())]];
                known.push(program.op(if random.bool() { Op::Add } else { Op::Roll }, &sources));
            }
            program.output(known[known.len() - 1]);
            if let Err(error) = allocator.allocate(program.graph) {
                assert!(!reads_only_outputs && error.to_string().contains("the same memory"), "seed {seed}: {error}");
                refusals += 1;
                break;
            }
            assert!(computes_rightly(&mut allocator, &program), "seed {seed}");
            if reads_only_outputs {
                known.clone_from(&program.outputs);
            }
        }
    }
    assert!(refusals > 0);
}

#[test]
fn graphs_that_read_the_result_before_them_take_turns_in_two_buffers() {
    let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
    let mut program = Program::new(8, 8);
    let mut state = program.input(3);
    for round in 0..20 {
        let next = program.op(Op::Roll, &[state, state]);
        program.outputs.clear();
        program.output(next);
        assert!(allocator.allocate(program.graph).unwrap());
        if round == 0 {
            program.fill_leafs();
        }
        Mock::cpu().backend().compute(program.graph).unwrap();
        assert!(program.outputs_are_right(), "round {round}");
        next.set_op(Op::None);
        (0..2).for_each(|index| next.set_src(index, None));
        program.graph.clear();
        state = next;
    }
    assert_eq!(allocator.buffer_size(0).unwrap(), 64 + 32);
}
