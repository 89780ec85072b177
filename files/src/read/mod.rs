//! Opens a file, tells its format, and hands it to that format's reader.

mod gpx;
mod json;
mod parquet;
mod table;
pub mod workbook;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use hexwake_decode::{Fields, MAX_RECORD_BYTES, each_vehicle};
use hexwake_model::{Invalid, quoted};

use crate::{Error, Options, Result, unclear};

/// How much of a file is looked at to find its header or its shape.
const HEAD_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputFormat {
    Table,
    Json,
    Gpx,
    Parquet,
    GtfsRealtime,
}

impl FromStr for InputFormat {
    type Err = String;

    /// From a format's name, or a file's extension.
    fn from_str(name: &str) -> std::result::Result<Self, String> {
        Ok(match name.to_lowercase().as_str() {
            "csv" | "tsv" => Self::Table,
            "json" | "jsonl" | "ndjson" | "geojson" => Self::Json,
            "gpx" => Self::Gpx,
            "parquet" | "geoparquet" => Self::Parquet,
            "gtfs-realtime" | "pb" => Self::GtfsRealtime,
            _ => return Err("use csv, tsv, json, jsonl, geojson, gpx, parquet or gtfs-realtime".into()),
        })
    }
}

pub struct Input {
    bytes: Box<dyn Read + Send>,
    /// Parquet is read from its end, which takes a file.
    file: Option<File>,
    named: Option<InputFormat>,
    /// Its name without folders and extensions.
    pub(crate) stem: Option<String>,
    /// Names and values that all its rows have.
    pub(crate) columns: Vec<(String, String)>,
    pub size: Option<u64>,
    /// How many of its bytes have been read.
    pub progress: Arc<AtomicU64>,
}

impl Input {
    pub fn file(path: &Path) -> io::Result<Self> {
        Self::of_file(File::open(path)?, path)
    }

    pub(crate) fn of_file(file: File, path: &Path) -> io::Result<Self> {
        let size = Some(file.metadata()?).filter(|file| file.is_file()).map(|file| file.len());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.strip_suffix(".gz").or(name.strip_suffix(".GZ")).unwrap_or(&name);
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        let whole = size.map(|_| file.try_clone()).transpose()?;
        Ok(Self { file: whole, named: extension.parse().ok(), stem: Some(stem.into()), size, ..Self::stream(file) })
    }

    pub fn stream(bytes: impl Read + Send + 'static) -> Self {
        let (bytes, progress) = (Box::new(bytes), Arc::default());
        Self { bytes, file: None, named: None, stem: None, columns: Vec::new(), size: None, progress }
    }

    /// The whole of it, if it is a ZIP archive.
    pub(crate) fn archive(&mut self) -> io::Result<Option<File>> {
        let mut magic = Vec::new();
        self.bytes.by_ref().take(4).read_to_end(&mut magic)?;
        let is_archive = magic == b"PK\x03\x04";
        self.bytes = Box::new(Cursor::new(magic).chain(std::mem::replace(&mut self.bytes, Box::new(io::empty()))));
        is_archive.then(|| self.file.take().map_or_else(|| spool(&mut self.bytes), Ok)).transpose()
    }

    /// Other content under the same name.
    pub(crate) fn replaced_by(self, file: File, format: Option<InputFormat>) -> Self {
        let size = file.metadata().ok().map(|file| file.len());
        Self { bytes: Box::new(file), file: None, named: format, size, ..self }
    }
}

fn spool(bytes: &mut impl Read) -> io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    io::copy(bytes, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

/// Takes what a reader finds.
pub trait Rows {
    /// `unit` is what places are counted in. `untyped` says that every value is text.
    fn start(&mut self, format: String, unit: &'static str, untyped: bool);

    fn row(&mut self, place: u64, row: std::result::Result<Fields<'_>, Invalid>) -> Result<()>;

    /// A JSON object that stands alone, and is no line and no element of an array.
    fn document(&mut self, place: u64, document: Fields<'_>) -> Result<()>;

    /// Counts rows that are no events and no errors. `why` follows their number in the report.
    fn skip(&mut self, why: &'static str, rows: u64);
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// The first bytes, and a reader of all bytes, those included.
fn peek<'a>(mut bytes: impl Read + 'a, count: u64) -> io::Result<(Vec<u8>, Box<dyn BufRead + 'a>)> {
    let mut head = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(BufReader::new(Cursor::new(head).chain(bytes)))))
}

fn not_utf8<T>(line: u64) -> Result<T> {
    unclear(format!(
        "line {line} is not UTF-8: save the file as UTF-8, or name its encoding, as in --encoding windows-1252"
    ))
}

pub fn read(mut input: Input, options: &Options, rows: &mut dyn Rows) -> Result<()> {
    let (mut magic, mut bytes) = peek(Counted(input.bytes, input.progress.clone()), 8)?;
    if magic.starts_with(&[0x1f, 0x8b]) {
        (magic, bytes) = peek(flate2::bufread::MultiGzDecoder::new(bytes), 8)?;
        input.file = None;
    }
    let format = options.format.or(match magic[..] {
        [b'P', b'A', b'R', b'1', ..] => Some(InputFormat::Parquet),
        // A feed starts with its header, which starts with its version.
        [0x0a, _, 0x0a, 1..=8, b'0'..=b'9', ..] => Some(InputFormat::GtfsRealtime),
        [b'P', b'K', 3, 4, ..] => {
            return unclear("this is a ZIP archive or an Excel workbook, which is packed once more: unpack it");
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return unclear(
                "this is an old or an encrypted Excel workbook: save it as xlsx without a password, or as CSV",
            );
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            return unclear("this is compressed, and not with gzip: unpack it, or pipe it to `hexwake import -`");
        }
        _ => input.named,
    });
    match format {
        Some(InputFormat::Parquet) => {
            return parquet::read(input.file.map_or_else(|| spool(&mut bytes), Ok)?, &input.progress, options, rows);
        }
        Some(InputFormat::GtfsRealtime) => return read_feed(bytes, rows),
        _ => {}
    }

    let unknown = |label| {
        Error::Unclear(format!("--encoding {} is unknown: use a name such as windows-1252 or shift_jis", quoted(label)))
    };
    let encoding = options
        .encoding
        .as_deref()
        .map(|label| Encoding::for_label(label.as_bytes()).ok_or_else(|| unknown(label)))
        .transpose()?;
    let text = DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .utf8_passthru(true)
        .strip_bom(true)
        .bom_override(true)
        .build(bytes);
    let (head, text) = peek(text, HEAD_BYTES)?;
    match (format, head.trim_ascii_start()) {
        (_, []) => unclear("the file is empty"),
        (None | Some(InputFormat::Json), start) if options.columns.is_empty() && json::has_prefixes(start) => {
            json::read_lines(text, true, rows)
        }
        (Some(InputFormat::Json), _) | (None, [b'{' | b'[', ..]) => json::read(&head, text, options, rows),
        (Some(InputFormat::Gpx), _) | (None, [b'<', ..]) => gpx::read(text, options, rows),
        _ if is_nmea(&head) => unclear(
            "this is NMEA: convert it, as `gpsbabel -i nmea -f FILE -o gpx -F track.gpx` does, or for AIS `gpsdecode`",
        ),
        _ if is_not_text(&head) => not_text(),
        _ => table::read(&head, text, options, rows),
    }
}

fn not_text() -> Result<()> {
    unclear("this is not text, or is UTF-16 without a byte-order mark: save it as UTF-8, or say --encoding utf-16le")
}

fn is_nmea(head: &[u8]) -> bool {
    let is_sentence = |line: &[u8]| matches!(line.trim_ascii(), [b'$' | b'!', a, b, _, _, _, b',', .., b'*', _, _] if a.is_ascii_uppercase() && b.is_ascii_uppercase());
    head.split(|byte| *byte == b'\n').take(5).any(is_sentence)
}

/// Loggers pad cells and files with runs of NUL bytes. UTF-16 has them one by one.
fn is_not_text(head: &[u8]) -> bool {
    let is_odd = |bytes: &&[u8]| matches!(bytes, [1..=255, 0, 1..=255] | [_, 1..9 | 14..27, _]);
    head.windows(3).filter(is_odd).count() * 20 > head.len()
}

fn read_feed(bytes: impl Read, rows: &mut dyn Rows) -> Result<()> {
    let mut feed = Vec::new();
    if bytes.take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut feed)? > MAX_RECORD_BYTES {
        return unclear(format!("a GTFS-Realtime feed may have {MAX_RECORD_BYTES} bytes at most"));
    }
    rows.start("GTFS-Realtime".into(), "vehicle", false);
    let (mut place, mut outcome) = (0, Ok(()));
    let without_position = each_vehicle(&feed, |vehicle| {
        place += 1;
        if outcome.is_ok() {
            outcome = rows.row(place, vehicle);
        }
    });
    rows.skip("that have no position", without_position);
    outcome
}
