//! Excel's xlsx. Its sheet is written out as CSV, since it has the same titles, blank rows and headers.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};

use calamine::{DataRef, Reader, Xlsx};
use hexwake_model::quoted;

use crate::names::{LAT, LON, list};
use crate::{Options, Result, unclear};

/// How many of a sheet's cells are looked at for its header.
const HEAD_CELLS: usize = 500;
const MAX_COLUMNS: u32 = 2000;
const MAX_ROWS: u32 = 1 << 20;
/// Cells can repeat one long text, so the archive's size does not bound the table's.
const MAX_TABLE_BYTES: usize = 2 << 30;

fn text(cell: &DataRef<'_>) -> String {
    match cell {
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::DateTime(time)
            if time.is_duration() && time.as_f64() >= 1.0 || !(0.0..3e6).contains(&time.as_f64()) =>
        {
            time.as_f64().to_string()
        }
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            let date = format!("{year:04}-{month:02}-{day:02}");
            let clock = format!("{hour:02}:{minute:02}:{second:02}.{milli:03}");
            match time.as_f64() {
                ..1.0 => clock.trim_end_matches(".000").into(),
                days if days.fract() == 0.0 => date,
                _ => format!("{date} {}", clock.trim_end_matches(".000")),
            }
        }
        DataRef::Error(_) | DataRef::Empty => String::new(),
    }
}

fn choose_sheet(book: &mut Xlsx<BufReader<&File>>, chosen: Option<&str>) -> Result<String> {
    let names = book.sheet_names();
    if let Some(name) = chosen {
        let missing = || unclear(format!("it has no sheet {}: its sheets are {}", quoted(name), list(&names)));
        return if names.iter().any(|own| own == name) { Ok(name.into()) } else { missing() };
    }
    let mut sheets = Vec::new();
    for name in names {
        // A chart has no cells to read.
        let Ok(mut cells) = book.worksheet_cells_reader(&name) else { continue };
        let texts = std::iter::from_fn(|| cells.next_cell().ok()?).map(|cell| text(cell.get_value()));
        let first = Vec::from_iter(texts.filter(|text| !text.is_empty()).take(HEAD_CELLS));
        let is_header = |pair: &[String]| LAT.fits(&pair[0], None) || LON.fits(&pair[0], None);
        let has_degrees = first.windows(2).any(|pair| is_header(pair) && is_header(&pair[1..]));
        sheets.extend((!first.is_empty()).then_some((name, has_degrees)));
    }
    // Notes and summaries have no latitude beside a longitude.
    let any_has_degrees = sheets.iter().any(|(_, has_degrees)| *has_degrees);
    sheets.retain(|(_, has_degrees)| *has_degrees == any_has_degrees);
    match &Vec::from_iter(sheets.into_iter().map(|(name, _)| name))[..] {
        [] => unclear("the workbook is empty"),
        [only] => Ok(only.clone()),
        several => {
            unclear(format!("the positions could be in any of the sheets {}: choose with --sheet NAME", list(several)))
        }
    }
}

/// Each row of the sheet becomes the line of that number.
pub fn to_csv(file: &File, options: &Options) -> Result<File> {
    let mut book = Xlsx::new(BufReader::new(file))?;
    let sheet = choose_sheet(&mut book, options.sheet.as_deref())?;
    let mut cells = book.worksheet_cells_reader(&sheet)?;
    let mut table = tempfile::tempfile()?;
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(BufWriter::new(&table));
    let (mut row, mut written, mut bytes) = (vec![String::new(); 2], 0, 0);
    while let Some(cell) = cells.next_cell()? {
        let ((line, column), text) = (cell.get_position(), text(cell.get_value()));
        if text.is_empty() {
            continue;
        }
        bytes += text.len();
        if column >= MAX_COLUMNS || line >= MAX_ROWS || bytes > MAX_TABLE_BYTES {
            return unclear(format!("the sheet has over {MAX_COLUMNS} columns, {MAX_ROWS} rows or 2 GiB of text"));
        }
        while written < line {
            writer.write_record(row.iter_mut().map(std::mem::take))?;
            written += 1;
        }
        row.resize(row.len().max(column as usize + 1), String::new());
        row[column as usize] = text;
    }
    writer.write_record(&row)?;
    writer.flush()?;
    drop(writer);
    table.rewind()?;
    Ok(table)
}
