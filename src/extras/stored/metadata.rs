//! A file's metadata as JSON values.

use serde_json::Value as Json;

use crate::error::Result;
use crate::gguf::{Key, Metadata, Value, ValueType};

fn find<'a>(metadata: &'a Metadata, key: &str) -> Option<(usize, &'a Value)> {
    let id = metadata.find(&[key.as_bytes(), b"\0"].concat())?;
    Some((id, metadata.get(id as i64).ok()?.1))
}

pub fn keys(metadata: &Metadata) -> impl Iterator<Item = String> {
    metadata.iter().map(|(key, _)| String::from_utf8_lossy(key.text()).into_owned())
}

/// The value, and the type of its items. A float that is not finite is null.
pub fn get(metadata: &Metadata, key: &str) -> Option<(Json, ValueType)> {
    let (_, value) = find(metadata, key)?;
    let (item_type, size) = (value.item_type(), value.item_type().size());
    let item = |index: usize| {
        if item_type == ValueType::String {
            return Some(String::from_utf8_lossy(value.string(index).ok()?.split_last()?.1).into());
        }
        let mut word = [0; 8];
        word[..size].copy_from_slice(&value.bytes().ok()?[index * size..][..size]);
        let (bits, unused) = (u64::from_le_bytes(word), 64 - 8 * size);
        Some(match item_type {
            ValueType::Bool => (bits != 0).into(),
            ValueType::Float32 => f64::from(f32::from_bits(bits as u32)).into(),
            ValueType::Float64 => f64::from_bits(bits).into(),
            ValueType::Int8 | ValueType::Int16 | ValueType::Int32 | ValueType::Int64 => {
                ((bits as i64) << unused >> unused).into()
            }
            _ => bits.into(),
        })
    };
    let json = if value.value_type() == ValueType::Array {
        (0..value.count()).map(item).collect::<Option<Vec<Json>>>()?.into()
    } else {
        item(0)?
    };
    Some((json, item_type))
}

/// [`get`] that removes the key.
pub fn take(metadata: &mut Metadata, key: &str) -> Option<Json> {
    let (json, _) = get(metadata, key)?;
    metadata.remove(find(metadata, key)?.0);
    Some(json)
}

/// `None` unless every item has that type.
fn encoded(items: &[Json], is_array: bool, item_type: ValueType) -> Option<Result<Value>> {
    if item_type == ValueType::String {
        let texts = items.iter().map(Json::as_str).collect::<Option<Vec<_>>>()?;
        return Some(Value::strings(is_array, texts.len(), |index, text| {
            text.extend(texts[index].bytes());
            Ok(())
        }));
    }
    let (size, unused) = (item_type.size(), 64 - 8 * item_type.size() as u32);
    let bits = |item: &Json| match item_type {
        ValueType::Array => None,
        ValueType::Bool => item.as_bool().map(u64::from),
        ValueType::Float32 => {
            Some(item.as_f64()? as f32).filter(|value| value.is_finite()).map(|value| value.to_bits().into())
        }
        ValueType::Float64 => item.as_f64().map(f64::to_bits),
        ValueType::Int8 | ValueType::Int16 | ValueType::Int32 | ValueType::Int64 => {
            item.as_i64().filter(|value| value << unused >> unused == *value).map(|value| value as u64)
        }
        _ => item.as_u64().filter(|value| value.leading_zeros() >= unused),
    };
    let words = items.iter().map(bits).collect::<Option<Vec<_>>>().filter(|_| size > 0)?;
    Some(Value::numbers(
        item_type,
        is_array,
        &words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect::<Vec<_>>(),
    ))
}

/// Without a type, the key keeps the one that it has if the value fits it, and otherwise gets the one that llama.cpp expects.
pub fn set(metadata: &mut Metadata, key: &str, json: &Json, item_type: Option<ValueType>) -> Result<()> {
    use ValueType::*;
    let items = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    let usual = [String, Bool, if json.is_array() { Int32 } else { Uint32 }, Int32, Int64, Uint64, Float32, Float64];
    let earlier = find(metadata, key).map(|(_, value)| value.item_type());
    let tried: Vec<_> = item_type.map_or_else(|| earlier.into_iter().chain(usual).collect(), |only| vec![only]);
    let value = tried.into_iter().find_map(|item_type| encoded(items, json.is_array(), item_type));
    let value = value.ok_or_else(|| {
        error!("the metadata {key:?} must be text, a boolean, a finite number of its type, or a list of one of those")
    })?;
    metadata.set(Key::new(key.as_bytes())?, value?)
}
