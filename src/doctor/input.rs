// SPDX-License-Identifier: GPL-2.0

//! Opens the user's files.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Read},
    path::Path,
};

use anyhow::{bail, ensure, Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most that is read into memory. Logs are streamed, and have no limit.
const MOST_MEBIBYTES: u64 = 16;

/// How these files start, what they are, and what turns them into text. Searching one as it is
/// would find nothing, and pass for a clean bill of health.
const PACKED: [(&[u8], &str, &str); 6] = [
    (b"\x1f\x8b", "compressed", "zcat"),
    (b"\xfd7zXZ", "compressed", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "compressed", "zstdcat"),
    (b"BZh91AY", "compressed", "bzcat"),
    (b"PK\x03\x04", "a zip archive", "unzip -p"),
    (b"LPKSHHRH", "a binary journal", "journalctl --file"),
];

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// What to call a file in reports.
pub(crate) fn name(path: &Path) -> String {
    if is_standard_input(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// A file's text as a stream, which may hold stray bytes.
pub(crate) fn open(path: &Path) -> Result<impl BufRead> {
    let failed = || format!("cannot read {}", name(path));
    let bytes: Box<dyn Read> = if is_standard_input(path) {
        if io::stdin().is_terminal() {
            eprintln!("o2ib-doctor: reading standard input; paste the text, then press Ctrl-D");
        }
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(failed)?)
    };
    let mut bytes = BufReader::new(bytes);
    let start = bytes.fill_buf().with_context(failed)?;
    if let Some((_, what, tool)) = PACKED.iter().find(|(magic, ..)| start.starts_with(magic)) {
        bail!("{} is {what}; pipe it in through {tool}", name(path));
    }
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(1 << 16, text))
}

/// All of a file's text.
pub(crate) fn read(path: &Path) -> Result<String> {
    let limit = MOST_MEBIBYTES << 20;
    let mut bytes = Vec::new();
    let length = open(path)?
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", name(path)))?;
    ensure!(length as u64 <= limit, "{} is over the limit of {MOST_MEBIBYTES} MiB", name(path));
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
