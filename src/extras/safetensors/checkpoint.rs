//! Finds the files of a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use serde_json::Value;

use super::shard::{CONVERT_PICKLE, MAX_JSON_BYTES, Shard, read_json};
use crate::error::Result;
use crate::extras::stored::Listing;

/// What transformers, PEFT and diffusers call a model's file, without its endings.
const STEMS: [&str; 3] = ["model", "adapter_model", "diffusion_pytorch_model"];
/// A folder may hold the weights only in 16 bits, under a longer name.
const VARIANTS: [&str; 3] = ["", ".fp16", ".bf16"];

/// The file name of each tensor's shard.
type Index = BTreeMap<String, String>;

/// Reads the headers of a single file, of the shards that an index lists, or of the checkpoint in a folder. The models of a
/// diffusers pipeline become parts, under the names of their folders.
pub fn list(path: &Path) -> Result<Listing> {
    let mut listing = Listing::default();
    let mut add =
        |shards: Vec<Shard>, prefix: &str| shards.into_iter().try_for_each(|shard| shard.add_to(&mut listing, prefix));
    if !path.is_dir() {
        return add(shards(path)?, "").map(|()| listing);
    }
    let mut folders = vec![(path.to_owned(), String::new())];
    if path.join("model_index.json").exists() && names_in(path).is_none() {
        let entries = path.read_dir()?.collect::<Result<Vec<_>, _>>()?;
        let parts = entries.iter().map(|entry| (entry.path(), format!("{}.", entry.file_name().display())));
        let parts: BTreeSet<_> = parts.filter(|(folder, _)| names_in(folder).is_some() || has_pickle(folder)).collect();
        folders.splice(..usize::from(!parts.is_empty()), parts);
    }
    folders.iter().try_for_each(|(folder, prefix)| add(shards_in_folder(folder)?, prefix)).map(|()| listing)
}

fn shards(path: &Path) -> Result<Vec<Shard>> {
    match path.extension().is_some_and(|extension| extension == "json") {
        true => listed_shards(path, &read_index(path)?),
        false => Ok(vec![Shard::open(path)?]),
    }
}

/// The names of a folder's single file and of its index, of which at least one exists.
fn names_in(folder: &Path) -> Option<[String; 2]> {
    let names = |variant| {
        STEMS.map(|stem| [format!("{stem}{variant}.safetensors"), format!("{stem}.safetensors.index{variant}.json")])
    };
    VARIANTS.into_iter().flat_map(names).find(|names| names.iter().any(|name| folder.join(name).exists()))
}

fn has_pickle(folder: &Path) -> bool {
    let is_pickle = |path: &Path| {
        path.extension().is_some_and(|ending| ["bin", "pt", "pth", "ckpt"].iter().any(|each| ending == *each))
    };
    folder.read_dir().into_iter().flatten().flatten().any(|entry| is_pickle(&entry.path()))
}

/// Saving a model as one file can leave an earlier index behind, so the single file comes first, as in `transformers`.
fn shards_in_folder(folder: &Path) -> Result<Vec<Shard>> {
    let Some([single_name, index]) = names_in(folder) else {
        ensure!(!has_pickle(folder), Unsupported: "'{}' holds only a pickled PyTorch checkpoint; {CONVERT_PICKLE}", folder.display());
        bail!(Io: "'{}' holds neither model.safetensors.index.json nor model.safetensors", folder.display());
    };
    let (single, index) = (folder.join(&single_name), folder.join(index));
    match (single.exists(), index.exists()) {
        (_, false) => shards(&single),
        (false, true) => shards(&index),
        (true, true) => match read_index(&index) {
            // The file may be only one of the shards.
            Ok(listed) if is_part_of(&single, &single_name, &listed) => listed_shards(&index, &listed),
            _ => shards(&single).or_else(|first| shards(&index).map_err(|second| second.context(first))),
        },
    }
}

/// Whether the index lists `single`, and puts some tensor that it lacks into another file.
fn is_part_of(single: &Path, own: &str, index: &Index) -> bool {
    let lacks_some = |shard: Shard| index.iter().any(|(name, file)| file != own && !shard.holds(name));
    index.values().any(|file| file == own) && Shard::open(single).is_ok_and(lacks_some)
}

fn listed_shards(index_path: &Path, index: &Index) -> Result<Vec<Shard>> {
    let mut shards = BTreeMap::new();
    for file in index.values().collect::<BTreeSet<_>>() {
        let mut shard = Shard::open(&index_path.with_file_name(file))?;
        // A shard may keep an old copy of a tensor that has moved.
        shard.retain(|name| index.get(name).is_none_or(|home| home == file));
        shards.insert(file, shard);
    }
    for (name, shard) in index.iter().map(|(name, file)| (name, &shards[file])) {
        ensure!(shard.holds(name), BadFile: "'{}' lacks the tensor {name:?}, which the index puts there", shard.data.path.display());
    }
    Ok(shards.into_values().collect())
}

fn read_index(path: &Path) -> Result<Index> {
    let read = || {
        let json = read_json(File::open(path)?, MAX_JSON_BYTES + 1)?;
        let json: Value = serde_json::from_slice(&json).map_err(|error| error!(BadFile: "{error}"))?;
        let map = json["weight_map"].as_object();
        let map = map.ok_or_else(|| error!(BadFile: "it has no \"weight_map\", so it is no index"))?;
        map.iter().map(|(name, file)| Ok((name.clone(), shard_name(name, file)?))).collect::<Result<Index>>()
    };
    read().map_err(|error| error.context(format_args!("cannot read '{}'", path.display())))
}

/// An index comes from a stranger, so it may not lead out of its folder.
fn shard_name(tensor: &str, value: &Value) -> Result<String> {
    let file = value.as_str().filter(|file| Path::new(file).file_name().is_some_and(|plain| plain == *file));
    Ok(file.ok_or_else(|| error!(BadFile: "the shard of {tensor:?} is {value}, not a plain file name"))?.into())
}
