//! Folders, archives and workbooks.

use std::fs;
use std::path::Path;

use super::*;
use crate::{Error, Found, each_input};

fn archive(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The events, and a line for each file that is passed over.
fn read_all(path: &Path, options: &Options) -> Result<String, String> {
    let mut lines = Vec::new();
    let outcome = each_input::<Error>(path, options, &mut |found| match found {
        Found::PassedOver(name) => Ok(writeln!(lines, "not {}", name.rsplit('/').next().unwrap())?),
        Found::File { input, .. } => import(input, options, &mut |_| {}, &mut |event| {
            Style::default().write_line(event, &mut lines);
            ControlFlow::Continue(())
        })
        .map(drop),
    });
    outcome.map(|()| String::from_utf8(lines).unwrap()).map_err(|error| error.to_string())
}

fn read_bytes(bytes: &[u8], options: &Options) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read_all(file.path(), options)
}

#[test]
fn ids_can_come_from_the_names_of_files_and_of_partitions() {
    let without_ids = CLEAN.replace("vehicle_id,", "").replace("007,", "");
    let members = [("trips/007.csv", without_ids.as_bytes()), ("__MACOSX/._007.csv", b"\0"), ("z.pdf", b"")];
    let by_name = Options { id_from_file_name: true, ..bus() };
    assert_eq!(read_bytes(&archive(&members), &by_name), Ok(format!("{EVENTS}not z.pdf\n")));

    let dir = tempfile::tempdir().unwrap();
    assert!(read_all(dir.path(), &bus()).unwrap_err().contains("holds no file of positions"));
    fs::create_dir(dir.path().join("vehicle_id=%3007")).unwrap();
    fs::write(dir.path().join("vehicle_id=%3007/part-0.csv"), without_ids).unwrap();
    fs::write(dir.path().join("_SUCCESS"), "").unwrap();
    assert_eq!(read_all(dir.path(), &bus()).as_deref(), Ok(EVENTS));
}

#[test]
fn an_archive_that_expands_too_far_is_refused() {
    let large = archive(&[("a.csv", &vec![b'\n'; 65 << 20])]);
    assert!(read_bytes(&large, &bus()).unwrap_err().contains("over 200 times its size"));
    let nested = (0..3).fold(CLEAN.as_bytes().to_vec(), |inner, _| archive(&[("a.zip", &inner)]));
    assert!(read_bytes(&nested, &bus()).unwrap_err().contains("nested too deep"));
}

#[test]
fn a_workbook_reads_as_its_table_does() {
    let cell = |text: &str| match text.strip_prefix('@') {
        Some(days) => format!(r#"<c s="1"><v>{days}</v></c>"#),
        None if text.contains('.') => format!("<c><v>{text}</v></c>"),
        None => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    };
    let table = format!("Buses\n{}", with_times("@43264.378472222", "@43252.875347222")).replace(",,", "");
    let rows = table.lines().map(|line| format!("<row>{}</row>", String::from_iter(line.split(',').map(cell))));
    let sheet = format!("<worksheet><sheetData>{}</sheetData></worksheet>", String::from_iter(rows));
    let relation = |id: &str, sort: &str, target: &str| {
        let sort = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{sort}");
        format!(r#"<Relationships><Relationship Id="{id}" Type="{sort}" Target="{target}"/></Relationships>"#)
    };
    let book = |sheets: &[&str]| {
        let sheets = String::from_iter(sheets.iter().map(|name| format!(r#"<sheet name="{name}" r:id="s"/>"#)));
        archive(&[
            ("_rels/.rels", relation("b", "officeDocument", "xl/workbook.xml").as_bytes()),
            ("xl/workbook.xml", format!(r#"<workbook xmlns:r="r"><sheets>{sheets}</sheets></workbook>"#).as_bytes()),
            ("xl/_rels/workbook.xml.rels", relation("s", "worksheet", "worksheets/s.xml").as_bytes()),
            ("xl/styles.xml", br#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#),
            ("xl/worksheets/s.xml", sheet.as_bytes()),
        ])
    };
    assert_eq!(read_bytes(&book(&["June"]), &bus()).as_deref(), Ok(EVENTS));
    assert!(read_bytes(&book(&["June", "July"]), &bus()).unwrap_err().contains("--sheet NAME"));
    assert_eq!(
        read_bytes(&book(&["June", "July"]), &Options { sheet: Some("July".into()), ..bus() }).as_deref(),
        Ok(EVENTS)
    );
}
