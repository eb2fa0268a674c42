//! Counts a file's entries before it is decoded. Two bytes can decode to hundreds, so a file's size does not bound its cost.

use super::{MOST_ENTRIES, MOST_NESTING};
use crate::error::Result;

/// The messages of `proto` that have lists in them, or lead to some.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    Declaration,
    Type,
    TensorType,
    Shape,
}

impl Message {
    fn field(self, tag: u64) -> Option<Self> {
        use Message::*;
        Some(match (self, tag) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Graph | Attribute, 5) => Tensor,
            (Graph, 11 | 12) => Declaration,
            (Node, 5) | (Function, 11) => Attribute,
            (Declaration, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            _ => return None,
        })
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let len = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..len)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// The next field's tag, and its bytes if they have a length.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Option<&'a [u8]>)> {
    let key = varint(bytes)?;
    let len = match key & 7 {
        0 => varint(bytes).map(|_| 0)?,
        1 => 8,
        2 => varint(bytes)?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    let content = bytes.split_off(..len)?;
    Some((key >> 3, (key & 7 == 2).then_some(content)))
}

fn count(message: Message, mut bytes: &[u8], graphs: usize, entries: &mut usize) -> Result<()> {
    ensure!(graphs <= MOST_NESTING, Unsupported: "graphs are nested more than {MOST_NESTING} deep");
    while !bytes.is_empty() {
        let (tag, content) =
            field(&mut bytes).ok_or_else(|| error!(BadFile: "it is cut short, or is no ONNX model"))?;
        *entries += usize::from(content.is_some());
        ensure!(*entries <= MOST_ENTRIES, Unsupported: "it has more than {MOST_ENTRIES} nodes, attributes and names");
        if let Some((inner, content)) = message.field(tag).zip(content) {
            count(inner, content, graphs + usize::from(inner == Message::Graph), entries)?;
        }
    }
    Ok(())
}

/// Refuses a file that is past the limits, or whose messages do not end where they say.
pub fn check(file: &[u8]) -> Result<()> {
    count(Message::Model, file, 0, &mut 0)
}
