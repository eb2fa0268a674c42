//! Finds the files of a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use serde_json::Value;

use super::shard::{MAX_JSON_BYTES, Shard, read_json};
use crate::error::Result;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The file name of each tensor's shard.
type Index = BTreeMap<String, String>;

/// Reads the headers of a single file, of the shards that an index lists, or of the checkpoint in a folder.
pub fn shards(path: &Path) -> Result<Vec<Shard>> {
    if path.is_dir() {
        shards_in_folder(path)
    } else if path.extension().is_some_and(|extension| extension == "json") {
        listed_shards(path, &read_index(path)?)
    } else {
        Ok(vec![Shard::open(path)?])
    }
}

/// Saving a model as one file can leave an earlier index behind, so the single file comes first, as in `transformers`.
fn shards_in_folder(folder: &Path) -> Result<Vec<Shard>> {
    let (single, index) = (folder.join(SINGLE), folder.join(INDEX));
    match (single.exists(), index.exists()) {
        (false, false) => bail!(Io: "'{}' holds neither {INDEX} nor {SINGLE}", folder.display()),
        (true, false) => shards(&single),
        (false, true) => shards(&index),
        (true, true) => match read_index(&index) {
            // The file may be only one of the shards.
            Ok(listed) if is_part_of(&single, &listed) => listed_shards(&index, &listed),
            _ => shards(&single).or_else(|first| shards(&index).map_err(|second| second.context(first))),
        },
    }
}

/// Whether the index lists `single`, and puts some tensor that it lacks into another file.
fn is_part_of(single: &Path, index: &Index) -> bool {
    let lacks_some = |shard: Shard| index.iter().any(|(name, file)| file != SINGLE && !shard.holds(name));
    index.values().any(|file| file == SINGLE) && Shard::open(single).is_ok_and(lacks_some)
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
        ensure!(shard.holds(name), BadFile: "'{}' lacks the tensor {name:?}, which the index puts there", shard.path.display());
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
