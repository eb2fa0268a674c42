use super::*;
use crate::dtype::Type;
use crate::error::{ErrorKind, Result};
use crate::tensor::{Context, Number, TensorRef};

fn key(text: &str) -> Key {
    Key::new(text.as_bytes()).unwrap()
}

fn counting(ctx: &Context, name: &str, dtype: Type, shape: [usize; 4]) -> TensorRef {
    let tensor = ctx.new_tensor(dtype, shape).unwrap();
    tensor.set_name(name.as_bytes());
    for flat in 0..tensor.elements() as i64 {
        tensor.set_element(tensor.unravel(flat).unwrap(), Number::Int(flat)).unwrap();
    }
    tensor
}

fn values(tensor: TensorRef) -> Vec<i32> {
    (0..tensor.elements() as i64).map(|flat| tensor.element(tensor.unravel(flat).unwrap()).unwrap().to_i32()).collect()
}

fn bytes_of(gguf: &Gguf, only_meta: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    gguf.write(&mut bytes, only_meta).unwrap();
    assert_eq!(bytes.len(), gguf.written_size(only_meta).unwrap());
    bytes
}

fn read(mut bytes: &[u8], wanted: TensorData) -> Result<Loaded> {
    let limit = bytes.len() as u64;
    Gguf::read(Input::new(&mut bytes, 0, limit), wanted)
}

fn refusal(bytes: &[u8]) -> String {
    let error = read(bytes, TensorData::Read).err().expect("the file was accepted");
    assert_eq!(error.kind(), ErrorKind::BadFile, "{error}");
    error.to_string()
}

/// Every kind of value, a transposed tensor, an empty one, and an alignment that is set last.
fn sample(ctx: &Context) -> Gguf {
    let mut gguf = Gguf::default();
    let words = [c"one", c"", c"three"];
    let entries = [
        ("ratio", Value::scalar(0.25f64)),
        ("title", Value::from_strings(false, 1, |_| Ok(c"tiny"))),
        ("words", Value::from_strings(true, 3, |index| Ok(words[index]))),
        ("flags", Value::numbers(ValueType::Bool, true, &[0, 7, 1])),
        ("nothing", Value::numbers(ValueType::Int16, true, &[])),
    ];
    entries.into_iter().for_each(|(name, value)| gguf.metadata.set(key(name), value.unwrap()).unwrap());
    let matrix = counting(ctx, "matrix", Type::F16, [3, 2, 1, 1]);
    let turned = ctx.new_view(matrix, matrix.layout().reordered([1, 0, 2, 3]), 0).unwrap().name_after(matrix, ".t");
    for tensor in [matrix, counting(ctx, "empty", Type::F32, [5, 0, 1, 1]), turned] {
        gguf.tensors.push(TensorInfo::of(tensor).unwrap()).unwrap();
    }
    assert_eq!(gguf.tensor_offset(2).unwrap(), 32);
    gguf.metadata.set(key("general.alignment"), Value::scalar(64u32).unwrap()).unwrap();
    gguf
}

#[test]
fn what_is_written_is_read_back() {
    let ctx = Context::growing(false).unwrap();
    let written = sample(&ctx);
    let (gguf, loaded) = read(&bytes_of(&written, false), TensorData::Read).unwrap();
    assert!(gguf.metadata.iter().eq(written.metadata.iter()));
    assert_eq!(gguf.metadata.read(3, Value::bytes).unwrap(), [0, 1, 1]);
    assert_eq!((gguf.data_offset, gguf.tensor_offset(2).unwrap()), (written.written_size(true).unwrap(), 64));
    let tensors: Vec<_> = loaded.as_ref().unwrap().tensors().skip(1).map(|t| (t.to_string(), values(t))).collect();
    let expected = [
        ("'matrix' f16 [3, 2]".into(), vec![0, 1, 2, 3, 4, 5]),
        ("'empty' f32 [5, 0]".into(), vec![]),
        ("'matrix.t' f16 [2, 3]".into(), vec![0, 3, 1, 4, 2, 5]),
    ];
    assert_eq!(tensors, expected);
    assert!(read(&bytes_of(&written, true), TensorData::Describe).is_ok());
    assert!(gguf.write(&mut Vec::new(), false).unwrap_err().to_string().contains("'matrix' f16 [3, 2] has no data"));
}

#[test]
fn copied_keys_leave_the_alignment_as_it_is() {
    let ctx = Context::growing(false).unwrap();
    let (source, mut copy) = (sample(&ctx).metadata, Metadata::default());
    copy.merge(&source).unwrap();
    assert!(copy.iter().map(|entry| entry.0).eq(source.iter().map(|entry| entry.0)));
    assert_eq!([source.alignment(), copy.alignment()], [64, 32]);
}

#[test]
fn a_replaced_key_moves_to_the_end() {
    let ctx = Context::growing(false).unwrap();
    let (mut metadata, mut other) = (sample(&ctx).metadata, Metadata::default());
    metadata.set(key("ratio"), Value::scalar(true).unwrap()).unwrap();
    other.set(key("words"), Value::scalar(-3i8).unwrap()).unwrap();
    metadata.merge(&other).unwrap();
    metadata.remove(1);
    let ids = [c"title", c"flags", c"nothing", c"ratio", c"words"].map(|key| metadata.find(key.to_bytes_with_nul()));
    assert_eq!(ids, [Some(0), None, Some(1), Some(3), Some(4)]);
    assert_eq!(metadata.read(4, Value::get::<i8>).unwrap(), -3);
    assert_eq!(
        metadata.read(0, Value::get::<u32>).unwrap_err().to_string(),
        "key 'title': it holds one str, not one u32"
    );
}

#[test]
fn offsets_follow_a_change_of_type() {
    let mut gguf = Gguf::default();
    for index in 0..20_000 {
        gguf.tensors.push(TensorInfo::new(format!("t{index}").as_bytes(), Type::F32, &[32]).unwrap()).unwrap();
    }
    assert_eq!(gguf.tensor_offset(19_999).unwrap(), 19_999 * 128);
    for index in 0..19_999 {
        gguf.tensors.set_type(gguf.tensors.id_of(format!("t{index}").as_bytes()).unwrap(), Type::Q8_0).unwrap();
        assert_eq!(gguf.tensor_offset(index + 1).unwrap(), (index as usize + 1) * 64);
    }
    assert!(gguf.tensors.set_type(0, Type::Q4_K).is_err());
}

#[test]
fn every_cut_is_refused_whether_or_not_the_size_is_known() {
    let bytes = bytes_of(&sample(&Context::growing(false).unwrap()), false);
    for len in 1..bytes.len() {
        let message = refusal(&bytes[..len]);
        assert!(
            message.contains("byte ") && (message.contains("ends early") || message.contains("remain")),
            "{message}"
        );
        assert!(Gguf::read(Input::new(&mut &bytes[..len], 0, u64::MAX), TensorData::Read).is_err());
    }
}

#[test]
fn a_mutated_file_is_refused_or_consistent() {
    let original = bytes_of(&sample(&Context::growing(false).unwrap()), false);
    let extremes = [0, 1, 9, 0xff, 1 << 31, u32::MAX as u64, 1 << 40, 1 << 62, i64::MAX as u64, 1 << 63, u64::MAX];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..10_000 {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len() - 8);
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] ^= 1 << random.u8(..8),
                2 => drop(bytes.remove(at)),
                _ => bytes[at..at + 8].copy_from_slice(&random.choice(extremes).unwrap().to_le_bytes()),
            }
        }
        // Without a known size, no claim can be checked in advance, yet none may be allocated.
        let streamed = Gguf::read(Input::new(&mut &bytes[..], 0, u64::MAX), TensorData::Describe);
        assert!(streamed.err().is_none_or(|error| error.kind() == ErrorKind::BadFile));
        let Ok((gguf, Some(context))) = read(&bytes, TensorData::Read) else {
            refusal(&bytes);
            continue;
        };
        assert!(context.size() <= bytes.len() + (gguf.tensors.all().len() + 1) * Context::TENSOR_OVERHEAD);
        let meta = bytes_of(&gguf, true);
        assert_eq!(bytes_of(&read(&meta, TensorData::Ignore).unwrap().0, true), meta);
        accepted += 1;
    }
    assert!((1000..9000).contains(&accepted), "{accepted}");
}

#[test]
fn foreign_files_are_named() {
    let files: [(&[u8], &str); 8] = [
        (b"\x40\x01\0\0\0\0\0\0{\"weight\":{", "safetensors"),
        (b"tjgg\x03\0\0\0", "old GGML"),
        (b"GGUF\0\0\0\x03", "big-endian"),
        (b"GGUF\x01\0\0\0", "version 1"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x7fELF\x02", r"'\x7fELF'"),
        (b"", "empty"),
    ];
    for (bytes, name) in files {
        assert!(refusal(bytes).contains(name), "{}", refusal(bytes));
    }
}
