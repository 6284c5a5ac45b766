//! A scenario's text, as people really save it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub const LARGEST: usize = 4 << 20;

#[derive(Clone, Debug, Default)]
pub struct Source {
    /// For messages. Empty when the scenario comes from the command line.
    pub name: String,
    pub text: String,
    /// What relative paths are relative to. Unset for the current directory.
    pub directory: Option<PathBuf>,
}

impl Source {
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(LARGEST as u64 + 1).read_to_end(&mut bytes)?;
        let directory = std::path::absolute(path)?.parent().map(Path::to_owned);
        Ok(Self {
            name: path.display().to_string(),
            text: decode(&bytes).map_err(io::Error::other)?,
            directory,
        })
    }
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > LARGEST {
        return Err(
            "it is larger than 4 MiB, the limit for a scenario; keep large files beside it".to_owned()
        );
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text = String::from_utf16(&pairs.iter().map(|&pair| unit(pair)).collect::<Vec<_>>());
        text.ok()
            .filter(|_| rest.is_empty())
            .ok_or("it looks like UTF-16 but is damaged; save it as UTF-8".to_owned())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line =
                1 + bytes[..error.utf8_error().valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_line_endings_and_utf16_make_no_difference() {
        let saved = "\u{feff}name = \"café\"\r\n";
        let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), &little, &big, &little[2..], &big[2..]] {
            assert_eq!(decode(bytes).unwrap(), "name = \"café\"\n");
        }
    }

    #[test]
    fn another_encoding_is_named_with_its_line() {
        assert!(decode(b"a = 1\nname = \"caf\xe9\"").unwrap_err().starts_with("line 2 is not UTF-8"));
    }
}
