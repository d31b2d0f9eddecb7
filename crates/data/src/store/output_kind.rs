//! The kinds of things that we write: how each is named, and how an earlier one is recognised.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use serde_json::Value;

use super::{OpenFile, TensorReader};
use crate::{Error, Result};

/// What the header of a capture of texts calls it.
pub const TEXT_KIND: &str = "text capture";
/// What the header of a probe's saved direction calls it.
pub const DIRECTION_KIND: &str = "direction";

/// How many bytes are read from the start of a file to recognise its kind. Sixteen times as many are read from its end.
const SIGNATURE_BYTES: u64 = 4096;
/// A longer file is no report, circuit or baseline of ours.
const MAX_TEXT_BYTES: u64 = 512 << 20;

/// What is to be written at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// A figure, as SVG, PNG or PDF.
    Figure,
    /// An HTML page: the viewer's, or a report's.
    Page,
    /// A circuit for Graphviz.
    Dot,
    /// Rows of results, as CSV.
    Table,
    /// Each result for each pair, as CSV.
    PerPair,
    /// A command's report, as JSON.
    Report,
    /// A circuit that can be tested again, as JSON.
    Circuit,
    /// Activations, as safetensors.
    Capture,
    /// A probe's direction, as safetensors.
    Direction,
    /// Pairs of prompts, as JSON Lines.
    Pairs,
    /// A baseline for `check`, as TOML.
    Baseline,
    /// A folder that is written whole, and so must be new or empty.
    NewFolder,
    /// A folder for a new run's TensorBoard events, which would hide those of any run before it.
    NewEvents,
    /// A folder that files are added to.
    Folder,
}

impl OutputKind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Figure => "figure",
            Self::Page => "page",
            Self::Dot => "Graphviz file",
            Self::Table => "table",
            Self::PerPair => "table of results for each pair",
            Self::Report => "report",
            Self::Circuit => "saved circuit",
            Self::Capture => "capture",
            Self::Direction => "saved direction",
            Self::Pairs => "pairs file",
            Self::Baseline => "baseline",
            Self::NewFolder | Self::NewEvents | Self::Folder => "folder",
        }
    }

    /// The file extensions of this kind, and a list of them for error messages.
    pub(super) fn endings(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Figure => (&["svg", "png", "pdf"], ".svg, .png or .pdf"),
            Self::Page => (&["html", "htm"], ".html"),
            Self::Dot => (&["dot", "gv"], ".dot or .gv"),
            Self::Table | Self::PerPair => (&["csv"], ".csv"),
            Self::Report | Self::Circuit => (&["json"], ".json"),
            Self::Capture | Self::Direction => (&["safetensors"], ".safetensors"),
            Self::Pairs => (&["jsonl", "ndjson", "json"], ".jsonl"),
            Self::Baseline => (&["toml"], ".toml"),
            Self::NewFolder | Self::NewEvents | Self::Folder => (&[], ""),
        }
    }

    pub(super) fn is_folder(self) -> bool {
        matches!(self, Self::NewFolder | Self::NewEvents | Self::Folder)
    }

    /// Whether this kind is a picture. No model or run has such a file, so one may be written into their folders.
    pub(super) fn is_picture(self) -> bool {
        matches!(self, Self::Figure | Self::Page | Self::Dot)
    }

    /// Whether a file that is not empty is one of this kind, as we write them.
    pub(super) fn describes(self, file: &Path) -> Result<bool> {
        let (start, end) = both_ends(file).map_err(Error::io(file))?;
        let text = || OpenFile::file(file).and_then(|file| file.text(MAX_TEXT_BYTES)).unwrap_or_default();
        let json = || serde_json::from_str::<Value>(&text()).unwrap_or_default();
        let holds_tensors_of = |kinds: &[&str]| {
            let tensors = OpenFile::file(file).and_then(TensorReader::open);
            tensors.is_ok_and(|tensors| kinds.iter().any(|kind| tensors.info::<Value>(kind).is_ok()))
        };
        let first_line =
            String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next().unwrap_or_default());
        Ok(match self {
            Self::Figure => is_our_svg(&start) || is_our_png(&start) || is_our_pdf(&start, &end),
            Self::Page => {
                let marks = ["<title>Attention</title>", r#"<meta name="generator" content="lego-interp">"#];
                start.starts_with(b"<!doctype html") && marks.iter().any(|mark| contains_text(&start, mark))
            }
            Self::Dot => start.starts_with(b"digraph circuit {"),
            Self::Table => !start.contains(&0) && !names_prompts(&first_line),
            Self::PerPair => first_line.starts_with("pair,row,"),
            Self::Report => {
                let json = json();
                json.is_object() && !is_circuit(&json) && json.get("clean").is_none()
            }
            Self::Circuit => is_circuit(&json()),
            Self::Capture => holds_tensors_of(&["capture", TEXT_KIND]),
            Self::Direction => holds_tensors_of(&[DIRECTION_KIND]),
            Self::Pairs => first_line.starts_with('{') && first_line.contains("\"clean\""),
            Self::Baseline => text().parse::<toml::Table>().is_ok_and(|table| table.contains_key("format")),
            Self::NewFolder | Self::NewEvents | Self::Folder => false,
        })
    }
}

fn both_ends(file: &Path) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let (file, mut start, mut end) = (File::open(file)?, Vec::new(), Vec::new());
    (&file).take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    (&file).seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(SIGNATURE_BYTES * 16)))?;
    (&file).read_to_end(&mut end)?;
    Ok((start, end))
}

fn contains_text(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Editors and plotting libraries begin with an XML declaration, or measure in other units.
fn is_our_svg(start: &[u8]) -> bool {
    start.starts_with(b"<svg width=\"") && contains_text(start, "in\" viewBox=\"0 0 ")
}

/// Our pixels follow the header at once, where other programs put their name or a resolution.
fn is_our_png(start: &[u8]) -> bool {
    start.starts_with(b"\x89PNG") && start.get(37..41) == Some(b"IDAT")
}

fn is_our_pdf(start: &[u8], end: &[u8]) -> bool {
    start.starts_with(b"%PDF") && contains_text(end, "/Producer (svg2pdf)")
}

fn is_circuit(json: &Value) -> bool {
    json["format"].is_number() && json["edges"].is_array()
}

/// Whether a table's header is that of a pairs file.
fn names_prompts(header: &str) -> bool {
    let is_prompt =
        |name: &str| name.trim_matches(['\u{feff}', '"', ' ', '\r']).eq_ignore_ascii_case("clean");
    header.split([',', ';', '\t']).any(is_prompt)
}
