use std::fs;

use super::*;
use crate::tensor::Number;

fn file(tensors: &[(&str, &str, &[usize], &[u8])], padding: &str) -> Vec<u8> {
    let (mut entries, mut data) = (Vec::new(), Vec::new());
    for (name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        entries.push(format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}}}"#));
        data.extend_from_slice(bytes);
    }
    let header = format!("{{{}}}{padding}", entries.join(","));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

fn load_folder(files: &[(&str, &[u8])], rename: &mut Rename) -> Result<Context> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    Ok(load(folder.path(), None, rename)?.0)
}

fn keep(name: &str, _: Option<&Error>) -> Option<Vec<u8>> {
    Some(name.into())
}

fn refusal(files: &[(&str, &[u8])]) -> String {
    load_folder(files, &mut keep).err().expect("a refusal").to_string()
}

fn names(context: &Context) -> Vec<String> {
    context.tensors().map(|tensor| tensor.name().to_string()).collect()
}

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[test]
fn scalars_empty_tensors_and_any_padding_load() {
    for padding in ["", " ", "   \n", "\0\0\0"] {
        let tensors = [
            ("matrix", "I8", &[2, 3][..], &[1, 2, 3, 4, 5, 6][..]),
            ("empty", "F32", &[0, 7], &[]),
            ("scalar", "F8_E4M3", &[], &[0x7e]),
        ];
        let context = load_folder(&[(SINGLE, &file(&tensors, padding))], &mut keep).unwrap();
        let [matrix, empty, scalar] = context.tensors().collect::<Vec<_>>()[..] else { panic!("three tensors") };
        assert_eq!([matrix.shape(), empty.shape(), scalar.shape()], [[3, 2, 1, 1], [7, 0, 1, 1], [1; 4]]);
        assert_eq!(matrix.element([0, 1, 0, 0]).unwrap(), Number::Int(4));
        assert_eq!(scalar.element([0; 4]).unwrap(), Number::Float(448.0));
    }
}

#[test]
fn what_ggml_cannot_hold_is_named_and_can_be_renamed_or_skipped() {
    let long = "n".repeat(64);
    let odd = [(&*long, "I8", &[1][..], &[1][..]), ("hash", "U64", &[1], &[1; 8]), ("video", "I8", &[1; 5], &[1])];
    for (tensor, cause) in odd.into_iter().zip(["64 bytes", "dtype U64", "5 dimensions"]) {
        let message = refusal(&[(SINGLE, &file(&[tensor], ""))]);
        assert!(message.contains(tensor.0) && message.contains(cause), "{message}");
    }
    let mut mend = |name: &str, problem: Option<&Error>| {
        assert!(problem.is_some());
        (name == long).then(|| b"short".into())
    };
    assert_eq!(names(&load_folder(&[(SINGLE, &file(&odd, ""))], &mut mend).unwrap()), ["short"]);
}

#[test]
fn an_index_joins_shards_and_is_held_to_them() {
    let (a, b) = (file(&[("x", "I8", &[1], &[1])], ""), file(&[("y", "I8", &[1], &[2])], ""));
    let with = |index: &'static str| [(INDEX, index.as_bytes()), ("a", &a), ("b", &b)];
    assert_eq!(names(&load_folder(&with(r#"{"weight_map":{"y":"b","x":"a"}}"#), &mut keep).unwrap()), ["x", "y"]);
    assert!(refusal(&with(r#"{"weight_map":{"y":"a"}}"#)).contains("lacks the tensor \"y\""));
    assert!(refusal(&with(r#"{"weight_map":{"x":"../a"}}"#)).contains("not a plain file name"));
    assert!(refusal(&with("[]")).contains("weight_map"));
    let clash = load_folder(&with(r#"{"weight_map":{"y":"b","x":"a"}}"#), &mut |_, _| Some(b"z".into()));
    assert!(clash.err().unwrap().to_string().contains("already called 'z'"));
}

#[test]
fn a_stale_index_does_not_hide_the_single_file() {
    let [old, new, other] = ["old", "new", "other"].map(|name| file(&[(name, "I8", &[1], &[1])], ""));
    let loaded = |single: &[u8], map: &str| {
        let index = format!(r#"{{"weight_map":{map}}}"#);
        let files = [(SINGLE, single), (INDEX, index.as_bytes()), ("old", &old), ("other", &other)];
        names(&load_folder(&files, &mut keep).unwrap())
    };
    for stale in [r#"{"old":"missing"}"#, r#"{"old":"old"}"#, r#"{"old":"model.safetensors"}"#, "damaged"] {
        assert_eq!(loaded(&new, stale), ["new"], "{stale}");
    }
    assert_eq!(loaded(&new, r#"{"new":"model.safetensors","other":"other"}"#), ["new", "other"]);
    assert_eq!(loaded(b"damaged", r#"{"old":"old"}"#), ["old"]);
}

#[test]
fn a_pipe_is_read_past_skipped_tensors_and_may_end_early() {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    let whole = file(&[("skipped", "I8", &[100], &[1; 100]), ("kept", "I8", &[2], &[7, 8])], "");
    let through_pipe = |bytes: &[u8]| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(bytes).unwrap();
        drop(writer);
        let path = format!("/dev/fd/{}", reader.as_raw_fd());
        load(Path::new(&path), None, &mut |name, _| (name == "kept").then(|| name.into()))
    };
    let context = through_pipe(&whole).unwrap().0;
    assert_eq!(context.tensors().next().unwrap().element([1, 0, 0, 0]).unwrap(), Number::Int(8));
    assert!(through_pipe(&whole[..whole.len() - 1]).err().unwrap().to_string().contains("ends early"));
}

#[test]
fn damaged_and_foreign_files_are_refused() {
    let whole = file(&[("x", "F32", &[2], &[0; 8])], "");
    for len in 0..whole.len() {
        assert!(refusal(&[(SINGLE, &whole[..len])]).contains(SINGLE));
    }
    assert!(refusal(&[(SINGLE, &file(&[("x", "F32", &[1 << 40], &[0; 8])], ""))]).contains("damaged"));
    assert!(refusal(&[(SINGLE, b"GGUF\x03\0\0\0\x01\0")]).contains("a GGUF file"));
    assert!(refusal(&[(SINGLE, b"version https://git-lfs.github.com/spec/v1")]).contains("Git LFS"));
    assert!(refusal(&[]).contains("holds neither"));
}
