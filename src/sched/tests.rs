use std::cell::Cell;
use std::rc::Rc;

use super::*;
use crate::backend::mock::{Mock, Program};
use crate::backend::{Usage, copy_tensor, host};
use crate::failure::Status;

fn scheduler(devices: &[&Mock], pipeline: bool, offload: bool) -> Scheduler {
    let backends: Vec<_> = devices.iter().map(|device| device.backend()).collect();
    Scheduler::new(&backends, None, Options { pipeline, offload }).unwrap()
}

fn start(sched: &Scheduler, program: &Program) {
    sched.ensure_allocated(program.graph).unwrap();
    program.fill_leafs();
    assert_eq!(sched.run().unwrap(), Status::Success);
}

fn computes_rightly(sched: &Scheduler, program: &Program) -> bool {
    start(sched, program);
    sched.synchronize();
    program.outputs_are_right()
}

/// Pins a third of the ops to backends that support them.
fn scatter(sched: &Scheduler, program: &Program, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for node in program.graph.nodes().filter(|node| node.op() != Op::Sqr) {
        if rng.u8(..3) == 0 {
            sched.set_tensor_backend(node, sched.backend(rng.i32(0..sched.backend_count() as i32)).unwrap()).unwrap();
        }
    }
}

#[test]
fn any_assignment_gives_the_same_results() {
    let devices = [Mock::accelerator(), Mock::accelerator(), Mock::cpu()];
    for (first, pipeline) in [(0, false), (0, true), (1, false), (2, false), (2, true)] {
        let sched = scheduler(&devices[first..], pipeline, false);
        for seed in 0..100 {
            let program = Program::random(seed, 6, 1 + seed as usize % 40);
            sched.reset().unwrap();
            scatter(&sched, &program, seed);
            assert!(computes_rightly(&sched, &program), "seed {seed}");
            assert!(computes_rightly(&sched, &program), "seed {seed}, again");
        }
    }
    assert!(devices[0].downloads.get() > 0, "no download went ahead of its split");
}

#[test]
fn a_pipeline_keeps_its_reservation_and_its_inputs_apart() {
    let devices = [Mock::accelerator(), Mock::cpu()];
    let (sched, reallocations) = (scheduler(&devices, true, false), Rc::new(Cell::new(0)));
    let counter = reallocations.clone();
    sched.change_callbacks(|all| all.reallocation = Some(Rc::new(move |_, _, _| counter.update(|count| count + 1))));
    let mut results = Vec::new();
    let mut build = |seed, len| {
        let mut program = Program::new(len, 8);
        let (input, result) = (program.input(seed), program.leaf(0));
        results.push(devices[0].buffer_type().alloc_tensors(&[result]).unwrap());
        let rolled = program.op(Op::Roll, &[input, input]);
        let sum = program.add_in_place(result, rolled);
        program.output(sum);
        program
    };
    sched.reserve(build(0, 16).graph).unwrap();
    let programs: Vec<_> = (1..10).map(|seed| build(seed, 8)).collect();
    for program in &programs {
        sched.reset().unwrap();
        start(&sched, program);
    }
    assert!(!programs[8].outputs_are_right(), "the last graph did not stay in flight");
    sched.synchronize();
    assert!(programs.iter().all(Program::outputs_are_right));
    assert_eq!(reallocations.get(), 0);

    sched.reset().unwrap();
    assert!(computes_rightly(&sched, &build(1, 64)));
    assert_eq!(reallocations.get(), 1);
}

#[test]
fn a_graph_can_be_measured_reserved_and_split_before_it_is_computed() {
    let devices = [Mock::accelerator(), Mock::cpu()];
    let (sched, program) = (scheduler(&devices, false, false), Program::random(4, 8, 30));
    scatter(&sched, &program, 1);
    let sizes = sched.measure(program.graph).unwrap();
    sched.reserve(program.graph).unwrap();
    assert_eq!(sizes, devices.map(|device| sched.buffer_size(device.backend()).unwrap()));
    scatter(&sched, &program, 2);
    sched.split(program.graph).unwrap();
    assert!(sched.split_count().unwrap() > 2);
    assert!(computes_rightly(&sched, &program));
    assert!(sched.ensure_allocated(Program::random(5, 8, 30).graph).unwrap_err().to_string().contains("reset"));
}

#[test]
fn ops_follow_their_weights_unless_they_are_offloaded() {
    let devices = [Mock::accelerator(), Mock::cpu()];
    for offload in [false, true] {
        let (sched, mut program) = (scheduler(&devices, false, offload), Program::new(8, 8));
        let (input, weight) = (program.input(1), program.leaf(2));
        weight.set_name(b"w");
        let weights = host::buffer_type().alloc_tensors(&[weight]).unwrap().unwrap();
        weights.set_usage(Usage::Weights);
        let sum = program.op(Op::Add, &[input, weight]);
        program.output(sum);
        let uploads = Rc::new(Cell::new(0));
        let counter = uploads.clone();
        let upload =
            move |_, source, target, _| copy_tensor(source, target).map(|()| counter.update(|n| n + 1)).is_ok();
        sched.change_callbacks(|all| all.upload = Some(Rc::new(upload)));

        assert!(computes_rightly(&sched, &program));
        assert_eq!(sched.tensor_backend(sum).unwrap(), Some(devices[usize::from(!offload)].backend()));
        assert_eq!(uploads.get(), usize::from(offload));
        assert_eq!(sum.src(1).unwrap().name().to_string(), if offload { "Mock#w#0" } else { "w" });
    }
}

#[test]
fn an_observer_sees_each_result_and_can_stop_all_splits() {
    let sched = Rc::new(scheduler(&[Mock::accelerator(), Mock::cpu()], false, false));
    let (program, shown) = (Rc::new(Program::random(6, 8, 40)), Rc::new(Cell::new(0)));
    scatter(&sched, &program, 3);
    let (own, known, counter) = (Rc::downgrade(&sched), program.clone(), shown.clone());
    let observe = move |node: TensorRef, ask: bool| {
        if !ask {
            let sched = own.upgrade().unwrap();
            assert!(known.is_right(node) && sched.tensor_backend(node).unwrap().is_some());
            counter.update(|count| count + 1);
        }
        if ask { node.op() == Op::Roll } else { counter.get() < 3 }
    };
    sched.change_callbacks(|all| all.observe = Some(Rc::new(observe)));
    start(&sched, &program);
    assert_eq!(shown.get(), 3);
}

#[test]
fn a_callback_that_allocates_another_graph_ends_the_run_with_an_error() {
    for when_asked in [true, false] {
        let sched = Rc::new(scheduler(&[Mock::accelerator(), Mock::cpu()], false, false));
        let (program, larger) = (Program::random(6, 8, 40), Program::random(7, 4096, 40));
        let (own, other) = (Rc::downgrade(&sched), larger.graph);
        let observe = move |_, ask: bool| {
            let sched = own.upgrade().unwrap();
            if ask == when_asked && !sched.holds(other) {
                sched.reset().and_then(|()| sched.allocate(other)).unwrap();
            }
            true
        };
        sched.change_callbacks(|all| all.observe = Some(Rc::new(observe)));
        sched.ensure_allocated(program.graph).unwrap();
        program.fill_leafs();
        assert!(sched.run().unwrap_err().to_string().contains("from one of its own callbacks"));
        assert!(computes_rightly(&sched, &larger));
    }
}

#[test]
fn memory_that_no_backend_reaches_is_named() {
    let mut program = Program::new(8, 8);
    let leaf = program.leaf(1);
    let _buffer = Mock::accelerator().buffer_type().alloc_tensors(&[leaf]).unwrap();
    program.op(Op::Sqr, &[leaf]);
    for devices in [&[Mock::cpu()][..], &[Mock::accelerator(), Mock::cpu()]] {
        let error = scheduler(devices, false, false).allocate(program.graph).unwrap_err();
        assert!(error.to_string().contains("'leaf_0' i32 [8] is already in a Mock buffer"), "{error}");
    }
}
