//! Finds the files in a folder or a ZIP archive, and the table in a workbook.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use percent_encoding::percent_decode_str;
use walkdir::WalkDir;
use zip::ZipArchive;

use crate::read::{Input, InputFormat, workbook};
use crate::{Error, Options, Result, unclear};

/// Tables of positions pack to between a fifth and a fiftieth.
const MAX_EXPANSION: u128 = 200;
const ALWAYS_UNPACKED_BYTES: u128 = 64 << 20;
/// Beside those of the formats. The last are not read, and are taken so that the refusal says what to do.
const EXTENSIONS: [&str; 6] = ["txt", "zip", "xlsx", "xls", "kml", "nmea"];

pub enum Found {
    File {
        name: String,
        input: Input,
        /// Whether it is one of a folder or an archive, and so may be empty.
        is_member: bool,
    },
    /// By its name, it holds no positions.
    PassedOver(String),
}

type Take<'a, E> = &'a mut dyn FnMut(Found) -> std::result::Result<(), E>;

/// Gives `visit` the file at `path`, or each file within it, in the order of their names. `-` is standard input.
pub fn each_input<E: From<Error>>(path: &Path, options: &Options, visit: Take<'_, E>) -> std::result::Result<(), E> {
    let cannot_read =
        |path: &Path, error: &dyn std::fmt::Display| Error::Unclear(format!("cannot read {}: {error}", path.display()));
    let open = |path: &Path| Input::file(path).map_err(|error| cannot_read(path, &error));
    let mut walk = Walk { options, visit, files: 0 };
    if path == "-" {
        walk.input("standard input".into(), Input::stream(io::stdin()), 0)?;
    } else if path.is_dir() {
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in
            entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(&entry.file_name().to_string_lossy()))
        {
            let entry = entry.map_err(|error| cannot_read(path, &error))?;
            if entry.file_type().is_file() {
                let within = entry.path().strip_prefix(path).expect("it is in the folder");
                walk.member(entry.path().display().to_string(), &within.to_string_lossy(), || open(entry.path()), 0)?;
            }
        }
    } else {
        walk.input(path.display().to_string(), open(path)?, 0)?;
    }
    if walk.files == 0 {
        let mend = "if its files have other extensions, give --input-format";
        unclear(format!("{} holds no file of positions: {mend}", path.display()))?;
    }
    Ok(())
}

/// Also Spark's `_SUCCESS` and macOS's `__MACOSX`.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_']) && !name.contains('=') || name.starts_with("~$")
}

/// The columns that a partitioned dataset keeps in the names of its folders, as in `vehicle_id=7/part-0.parquet`.
fn partition_columns(path: &str) -> Vec<(String, String)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    folders
        .filter(|(_, value)| *value != "__HIVE_DEFAULT_PARTITION__")
        .map(|(name, value)| (decode(name), decode(value)))
        .collect()
}

struct Walk<'a, E> {
    options: &'a Options,
    visit: Take<'a, E>,
    files: usize,
}

impl<E: From<Error>> Walk<'_, E> {
    fn member(
        &mut self,
        name: String,
        within: &str,
        open: impl FnOnce() -> Result<Input>,
        depth: u32,
    ) -> std::result::Result<(), E> {
        let lower = within.to_lowercase();
        let extension = lower.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
        if self.options.format.is_none()
            && extension.parse::<InputFormat>().is_err()
            && !EXTENSIONS.contains(&extension)
        {
            return (self.visit)(Found::PassedOver(name));
        }
        let mut input = open()?;
        input.columns = partition_columns(within);
        self.input(name, input, depth + 1)
    }

    /// `depth` is how many folders and archives it is in.
    fn input(&mut self, name: String, mut input: Input, depth: u32) -> std::result::Result<(), E> {
        let named = |error: Error| Error::Unclear(format!("{name}: {error}"));
        let Some(file) = input.archive().map_err(|error| named(error.into()))? else {
            self.files += 1;
            return (self.visit)(Found::File { name, input, is_member: depth > 0 });
        };
        let mut archive = checked_archive(&file, depth).map_err(named)?;
        if archive.index_for_name("xl/workbook.xml").is_some() {
            let table = unpacked_sizes_hold(&mut archive)
                .and_then(|()| workbook::to_csv(&file, self.options))
                .map_err(named)?;
            return self.input(name, input.replaced_by(table, Some(InputFormat::Table)), depth);
        }
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let member = archive.by_index_raw(index).map_err(|error| named(error.into()))?;
            let within = member.name().map_err(|error| named(error.into()))?.replace('\\', "/");
            members.extend((member.is_file() && !within.split('/').any(is_hidden)).then_some((within, index)));
        }
        members.sort();
        for (within, index) in members {
            let mut unpack = || {
                let mut copy = tempfile::tempfile()?;
                copy_member(&mut archive, index, &mut copy)?;
                Ok(Input::of_file(copy, Path::new(&within))?)
            };
            self.member(format!("{name}/{within}"), &within, || unpack().map_err(named), depth)?;
        }
        Ok(())
    }
}

fn checked_archive(file: &File, depth: u32) -> Result<ZipArchive<&File>> {
    let mut archive = ZipArchive::new(file)?;
    let mut unpacked = 0;
    for index in 0..archive.len() {
        unpacked += u128::from(archive.by_index_raw(index)?.size());
    }
    if unpacked > ALWAYS_UNPACKED_BYTES.max(MAX_EXPANSION * u128::from(file.metadata()?.len())) {
        return unclear(format!(
            "it would unpack to over {MAX_EXPANSION} times its size: if that is right, unpack it yourself"
        ));
    }
    // Each level would multiply the size again.
    if depth > 1 && archive.index_for_name("xl/workbook.xml").is_none() {
        return unclear("archives are nested too deep here: unpack the outer one");
    }
    Ok(archive)
}

/// It stops at the size that the archive states, which is what has been checked.
fn copy_member(archive: &mut ZipArchive<&File>, index: usize, to: &mut (impl io::Write + Seek)) -> Result<()> {
    let member = archive.by_index(index)?;
    let stated = member.size();
    if io::copy(&mut member.take(stated.saturating_add(1)), to)? > stated {
        return unclear("a file in it is larger than it says");
    }
    Ok(to.rewind()?)
}

/// The library for workbooks would unpack without a limit.
fn unpacked_sizes_hold(archive: &mut ZipArchive<&File>) -> Result<()> {
    (0..archive.len()).try_for_each(|index| copy_member(archive, index, &mut io::empty()))
}
