//! Names the files that people pass in place of a GGUF.

#![forbid(unsafe_code)]

/// Enough bytes to tell the kinds apart.
pub const SAMPLE: usize = 64;

/// What a file that starts with `start` seems to be, and what to do about it.
pub fn identify(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().to_ascii_lowercase();
    let text_starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix.as_bytes()));
    Some(match start {
        // The length of a JSON header, which is far below 4 GiB, and its first character.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file; convert it to GGUF",
        [b'l', b'm', b'g', b'g', ..]
        | [b'f', b'm', b'g', b'g', ..]
        | [b't', b'j', b'g', b'g', ..]
        | [b'a', b'l', b'g', b'g', ..] => {
            "an old GGML file (ggml, ggmf, ggjt or ggla), from before GGUF; convert the model again"
        }
        [b'F', b'U', b'G', b'G', ..] => "a big-endian GGUF file; convert it to little-endian",
        [b'P', b'K', 3, 4, ..] => "a ZIP archive, such as a PyTorch checkpoint; unpack or convert it",
        [0x1f, 0x8b, ..] => "a gzip file; decompress it",
        _ if text_starts(&["version https://git-lfs"]) => "a Git LFS pointer; fetch the real file with `git lfs pull`",
        _ if text_starts(&["<!doctype html", "<html", "<head", "<body", "<!--"]) => {
            "an HTML page; the download probably saved a web page in place of the file"
        }
        _ if text_starts(&["{", "<?xml"]) => "JSON or XML text, such as a configuration or a server's error message",
        _ => return None,
    })
}
