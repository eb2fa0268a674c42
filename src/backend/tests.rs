use super::mock::{Mock, Program, values};
use super::*;
use crate::dtype::Type;
use crate::error::ErrorKind;
use crate::failure::Status;
use crate::tensor::{Context, Layout, Number, TensorRef};

/// Vectors of 12 integers in one buffer, the first holding 0 to 11 and the others zeros.
fn vectors<const N: usize>(ctx: &Context, buft: BufferType) -> ([TensorRef; N], OwnedBuffer) {
    let tensors = [(); N].map(|()| ctx.new_tensor(Type::I32, [12, 1, 1, 1]).unwrap());
    let buffer = buft.alloc_tensors(&tensors).unwrap().unwrap();
    buffer.clear(0).unwrap();
    write_tensor(tensors[0], 0, bytemuck::cast_slice(&(0..12).collect::<Vec<u32>>())).unwrap();
    (tensors, buffer)
}

#[test]
fn a_range_outside_the_tensor_is_refused_with_its_numbers() {
    let ctx = Context::growing(true).unwrap();
    let ([tensor], _buffer) = vectors(&ctx, host::buffer_type());
    let error = write_tensor(tensor, 40, &[0; 9]).unwrap_err();
    assert_eq!(error.to_string(), "cannot write 9 bytes at offset 40: i32 [12] has 48 bytes");
    assert_eq!(read_tensor(tensor, usize::MAX, &mut [0; 2]).unwrap_err().kind(), ErrorKind::OutOfRange);
    let wrapping = Span { offset: 0, size: 4, count: 3, tensor_stride: 1 << 63, data_stride: 4 };
    assert!(wrapping.check(Direction::Get, tensor).is_err());
    assert!(fill_tensor(ctx.new_tensor(Type::I32, [1; 4]).unwrap(), 0, 0, 4).is_err());
}

#[test]
fn copies_cross_devices_and_reach_tensors_without_a_buffer() {
    let (ctx, with_data) = (Context::growing(true).unwrap(), Context::growing(false).unwrap());
    let ([first], _a) = vectors(&ctx, Mock::accelerator().buffer_type());
    let ([_, second], _b) = vectors(&ctx, Mock::accelerator().buffer_type());
    let plain = with_data.new_tensor(Type::I32, [12, 1, 1, 1]).unwrap();
    copy_tensors(&[(first, second), (second, plain)]).unwrap();
    fill_tensor(plain, 0, 8, 36).unwrap();
    assert_eq!(values(plain), [0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 11]);
}

#[test]
fn a_copy_into_a_strided_view_keeps_what_lies_between() {
    let ctx = Context::growing(true).unwrap();
    let ([source, target], _buffer) = vectors(&ctx, Mock::accelerator().buffer_type());
    let layout = Layout { dtype: Type::I32, shape: [2, 3, 1, 1], strides: [4, 16, 48, 48] };
    copy_tensor(ctx.new_view(source, layout, 4).unwrap(), ctx.new_view(target, layout, 0).unwrap()).unwrap();
    assert_eq!(values(target), [1, 2, 0, 0, 5, 6, 0, 0, 9, 10, 0, 0]);
}

#[test]
fn pieces_arrive_whether_or_not_they_are_evenly_spaced() {
    let ctx = Context::growing(true).unwrap();
    let ([tensor], _buffer) = vectors(&ctx, host::buffer_type());
    for picks in [[1, 4, 7], [9, 2, 2]] {
        let mut read = [0u32; 3];
        let data = read.as_mut_ptr();
        let pieces =
            [0, 1, 2].map(|i| Piece { tensor, data: data.wrapping_add(i).cast(), offset: 4 * picks[i], size: 4 });
        // SAFETY: each piece has its element of `read`.
        unsafe { transfer_pieces(Direction::Get, &pieces) }.unwrap();
        assert_eq!(read, picks.map(|pick| pick as u32));
    }
}

#[test]
fn tensors_past_the_largest_buffer_go_in_several_or_in_none() {
    let (ctx, device) = (Context::growing(true).unwrap(), Mock::accelerator());
    device.max_size.set(Some(100));
    let (tensors, buffer) = vectors::<5>(&ctx, device.buffer_type());
    buffer.set_usage(Usage::Weights);
    assert_eq!(buffer.parts().unwrap().iter().map(|part| part.size()).collect::<Vec<_>>(), [96, 96, 48]);
    assert!(tensors.iter().all(|&tensor| Buffer::of(tensor).unwrap().usage() == Usage::Weights));

    device.allowance.set(Some(2));
    let tensors = [(); 5].map(|()| ctx.new_tensor(Type::I32, [12, 1, 1, 1]).unwrap());
    assert_eq!(device.buffer_type().alloc_tensors(&tensors).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert!(!tensors.into_iter().any(is_placed));
}

#[test]
fn a_graph_and_its_copy_agree_node_by_node() {
    let program = Program::random(1, 5, 40);
    let _buffer = host::buffer_type().alloc_tensors(&program.ctx.tensors().collect::<Vec<_>>()).unwrap();
    program.fill_leafs();
    let mut shown = 0;
    let status =
        compare_backends([Mock::cpu().backend(), Mock::cpu().backend()], program.graph, &[], |_, own, twin| {
            shown += 1;
            own.data() != twin.data() && program.is_right(own) && values(own) == values(twin)
        });
    assert_eq!(status.unwrap(), Status::Success);
    assert_eq!(shown, program.graph.nodes().filter(|node| !node.op().is_empty()).count());
}

#[test]
fn single_elements_are_reached_on_a_device() {
    let ctx = Context::growing(true).unwrap();
    let ([tensor], _buffer) = vectors(&ctx, Mock::accelerator().buffer_type());
    let even = Layout { dtype: Type::I32, shape: [6, 1, 1, 1], strides: [8, 48, 48, 48] };
    let even = ctx.new_view(tensor, even, 0).unwrap();
    fill_elements(even, Number::Int(70)).unwrap();
    write_element(even, [2, 0, 0, 0], Number::Float(9.5)).unwrap();
    assert_eq!(values(tensor), [70, 1, 70, 3, 9, 5, 70, 7, 70, 9, 70, 11]);
    assert_eq!(read_element(tensor, [7, 0, 0, 0]).unwrap(), Number::Int(7));
}
