mod containers;
mod gpx;
mod leftovers;

use std::io::{Cursor, Write};
use std::ops::ControlFlow;

use hexwake_model::render::Style;
use hexwake_model::{Cause, Event};
use rand::{Rng, SeedableRng};

use crate::{Input, Options, OutputFormat, Report, Writer, import};

const CLEAN: &str = "vehicle_id,timestamp,latitude,longitude,speed,stop\n\
    007,2018-06-13 09:05:00,53.5,-2.25,8.5,Café\n\
    007,2018-06-01 21:00:30,53.75,-2.5,,\n";
const EVENTS: &str = concat!(
    r#"{"kind":"bus","id":"007","lat":53.5,"lon":-2.25,"ts":"2018-06-13T09:05:00.000Z","attrs":{"speed":8.5,"stop":"Café"}}"#,
    "\n",
    r#"{"kind":"bus","id":"007","lat":53.75,"lon":-2.5,"ts":"2018-06-01T21:00:30.000Z"}"#,
    "\n",
);

fn bus() -> Options {
    Options { kind: Some("bus".into()), ..Options::default() }
}

fn read(file: impl AsRef<[u8]>, options: &Options) -> Result<(String, Report), String> {
    let mut lines = Vec::new();
    let report = import(Input::stream(Cursor::new(file.as_ref().to_vec())), options, &mut |_| {}, &mut |event| {
        Style::default().write_line(event, &mut lines);
        ControlFlow::Continue(())
    });
    report.map(|report| (String::from_utf8(lines).unwrap(), report)).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_clean(file: impl AsRef<[u8]>, options: &Options) {
    let shown = String::from_utf8_lossy(file.as_ref()).into_owned();
    assert_eq!(
        read(file, options).map(|(events, report)| (events, report.skipped.len())),
        Ok((EVENTS.into(), 0)),
        "{shown}"
    );
}

fn with_times(first: &str, second: &str) -> String {
    CLEAN.replace("2018-06-13 09:05:00", first).replace("2018-06-01 21:00:30", second)
}

#[test]
fn tables_as_people_save_them_give_the_same_events() {
    let header = CLEAN.lines().next().unwrap();
    for file in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace(',', ", ").replace("Café", "\"Café\""),
        CLEAN.replace("53.5", "\"53,5\"").replace("8.5", "\"8,5\""),
        CLEAN.replace("53.5,-2.25", "53.5° N,2.25W").replace("-2.5", "−2.5"),
        CLEAN.replace("-2.25", "(2.25)").replace("-2.5", "2.5-"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace('\n', "\n\n,,,,,\n"),
        CLEAN.replace("Café\n", &format!("Café\n{header}\n")),
        format!("sep=,\nBus positions, by time\nExported,2018-07-01,,,,\n\n{CLEAN}"),
        format!("# {CLEAN}"),
        CLEAN.replace("vehicle_id,timestamp,latitude,longitude", "Vehicle ID,GPS Time (UTC),LAT,Location-Long"),
        CLEAN
            .replace("latitude,longitude", "geom")
            .replace("53.5,-2.25", "POINT (-2.25 53.5)")
            .replace("53.75,-2.5", "POINT(-2.5 53.75)"),
        CLEAN.replace("timestamp", "Date,Time").replace(' ', ","),
        with_times("13/06/2018 09:05", "01/06/2018 21:00:30"),
        with_times("6/13/2018 9:05 AM", "6/1/2018 9:00:30\u{202f}PM"),
        with_times("13.06.18 09:05:00", "01.06.18 21:00:30.000"),
        with_times("2018/06/13 18:05:00 +0900", "2018/06/01 22:00:30 +01:00"),
        with_times("13-Jun-2018 09:05:00", "01-JUN-2018 21:00:30"),
        with_times("20180613090500", "20180601210030"),
        with_times("1528880700", "1527886830000"),
    ] {
        assert_clean(file, &bus());
    }
    assert_clean(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), &bus());

    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    zipped.write_all(CLEAN.as_bytes()).unwrap();
    assert_clean(zipped.finish().unwrap(), &bus());

    let (events, report) = read(
        "id time speed lat lon alt\na 1528880700  53.4 -2.9 12\na 1528880701 53.4 -2.9 12\n\na 1528880702 1 2 3 4",
        &bus(),
    )
    .unwrap();
    assert!(events.contains(r#""lat":53.4,"lon":-2.9,"ts":"2018-06-13T09:05:00.000Z","attrs":{"alt":12}"#), "{events}");
    assert_eq!((report.events, &report.skipped[&Cause::Syntax].first_places[..]), (2, &[3][..]));
    let spaced = "id   time  lat lon\n 1 1528880700  53.5 -2.25\n";
    assert!(
        read(spaced, &bus()).unwrap().0.contains(r#""id":"1","lat":53.5,"lon":-2.25,"ts":"2018-06-13T09:05:00.000Z""#)
    );
}

#[test]
fn an_id_that_was_saved_as_a_number_is_the_same_object() {
    for (id, lat, expected) in [
        ("5515867.0", "1.5", "5515867"),
        ("5,515,867", "1.5", "5515867"),
        ("5.515.867", "1,5", "5515867"),
        ("5\u{a0}515\u{a0}867", "1,5", "5515867"),
        ("10.100.200.201", "1.5", "10.100.200.201"),
        ("1.10", "1.5", "1.10"),
    ] {
        let (events, _) = read(format!("mmsi;time;lat;lon;depth\n{id};1528880700;{lat};2;−16"), &bus()).unwrap();
        assert!(events.contains(&format!("\"id\":\"{expected}\"")) && events.contains("\"depth\":-16"), "{events}");
    }
}

#[test]
fn what_is_unclear_names_the_option_that_settles_it() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let some = |text: &str| Some(text.to_owned());
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    for (file, words, options) in [
        (CLEAN.replace("stop", "id").into_bytes(), "--id COLUMN", None),
        (CLEAN.replace("vehicle_id", "who").into(), "--id-value", Some(Options { id: some("WHO"), ..bus() })),
        (CLEAN.replace("latitude", "from_lat").replace("speed", "to_lat").into(), "--lat COLUMN", None),
        (CLEAN.replace("speed", "latitude").into(), "two columns", None),
        (rows.into(), "--columns", Some(Options { columns: header.split(',').map(String::from).collect(), ..bus() })),
        (latin, "line 2 is not UTF-8", Some(Options { encoding: some("latin1"), ..bus() })),
        (
            with_times("01/06/2018 09:05", "02/06/2018 21:00").into(),
            "'%d/%m/%Y %H:%M' or --time-format '%m/%d/%Y %H:%M'",
            None,
        ),
        (
            with_times("164 2018 100500", "152 2018 220030").into(),
            "--time-format",
            Some(Options { time_format: some("%j %Y %H%M%S"), timezone: some("Europe/London"), ..bus() }),
        ),
        (with_times("01/01/2018 09:05", "01/01/2018 21:00").into(), "two ways", None),
        (with_times("240615134501", "240615134502").into(), "%y%m%d%H%M%S", None),
        ("OBJECTID,track_id,time,lat,lon\n1,a,1528880700,1,1\n5,a,1528880701,1,1".into(), "--id COLUMN", None),
        (with_times("43264.378", "43252.875").into(), "day number", None),
        (with_times("1.52888E+12", "1.52789E+12").into(), "lost digits", None),
        (with_times("09:05:00", "21:00:30").into(), "without dates", None),
        (CLEAN.replace("007", "3.68E+08").into(), "lost digits", None),
        (CLEAN.replace("Café", "\"Café").into(), "quote on line 2", None),
        (b"PK\x03\x04".into(), "Excel", None),
        (b" \n".into(), "empty", None),
        (b"[{\"id\":1},".into(), "not valid JSON", None),
        (b"<kml></kml>".into(), "KML, not GPX: convert it, as `gpsbabel", None),
        (b"$GPGGA,102030,3327.0060,S,07039.6060,W,1*39\r\n".into(), "NMEA: convert it", None),
        (
            CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "UTF-16",
            Some(Options { encoding: some("utf-16le"), ..bus() }),
        ),
    ] {
        let refusal = read(&file, &bus()).map(|(events, _)| events).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
        options.inspect(|options| assert_clean(&file, options));
    }
}

#[test]
fn skipped_rows_are_counted_by_cause_with_their_lines() {
    let rows = [
        "mmsi,time,lat,lon,note",
        "",
        "1,1528880700,91,181,",
        "1,1528880700,1,1,\"two",
        "lines\"",
        "1,1528880700,,,",
        "1,soon,1,1,",
        "1,1528880700,1,1,a,b",
        "1,1528880701,1,1,",
        "1,1528880702,1,1",
    ];
    for line_end in ["\n", "\r\n"] {
        let (_, report) = read(rows.join(line_end), &bus()).unwrap();
        let skipped: Vec<_> =
            report.skipped.into_iter().map(|(cause, skipped)| (cause, skipped.first_places)).collect();
        assert_eq!(
            (report.events, skipped),
            (2, vec![(Cause::Syntax, vec![8, 10]), (Cause::Position, vec![3, 6]), (Cause::Time, vec![7])])
        );
    }
}

const OBJECTS: [&str; 2] = [
    r#"{"vehicle":{"id":"007"},"recordedAt":"2018-06-13T09:05:00Z","position":{"lat":"53.5","lng":-2.25},"speed":8.5,"stop":"Café"}"#,
    r#"{"vehicle":{"id":"007"},"recordedAt":"2018-06-01 21:00:30","position":{"lat":53.75,"lng":-2.5}}"#,
];
const FEATURES: &str = r#"{"type":"FeatureCollection","features":[
{"type":"Feature","geometry":{"type":"Point","coordinates":[-2.25,53.5]},"properties":{"MMSI":"007","t":1528880700,"speed":8.5,"stop":"Café"}},
{"type":"Feature","geometry":{"type":"Point","coordinates":[-2.5,53.75]},"properties":{"MMSI":"007","t":1527886830}}
]}"#;
const GPX: &str = r#"<?xml version="1.0"?><gpx xmlns:x="x"><metadata><time>2000-01-01T00:00:00Z</time></metadata>
<trk><trkseg><trkpt lat="53.5" lon="-2.25"><time>2018-06-13T09:05:00Z</time><extensions><x:e><x:speed>8.5</x:speed><x:stop>Caf&#233;</x:stop></x:e></extensions></trkpt>
</trkseg></trk><trk><trkseg><trkpt lon='-2.5' lat='53.75'> <time> 2018-06-01T22:00:30+01:00 </time> </trkpt></trkseg></trk></gpx>"#;

#[test]
fn json_in_its_many_shapes_and_gpx_give_the_same_events() {
    let [a, b] = OBJECTS;
    for file in [
        format!("{a}\r\n\r\n{b}"),
        format!("\u{feff}[\n{a},\n{b}\n]\n"),
        format!("{}\n{}", a.replace(',', ",\n"), b.replace(',', ",\n")),
        format!("{{\"count\":2,\"data\":[{a},{b}],\"next\":null}}"),
        format!("[{a},{b}]")
            .replace("\"recordedAt\":\"2018-06-13T", "\"date\":\"2018-06-13\",\"time\":\"")
            .replace("\"recordedAt\":\"2018-06-01 ", "\"date\":\"2018-06-01\",\"time\":\""),
        FEATURES.into(),
        FEATURES.replace('\n', ""),
    ] {
        assert_clean(file, &bus());
    }
    let (events, _) = read(FEATURES.replace("\"t\":", "\"LAT\":0,\"LON\":0,\"t\":"), &bus()).unwrap();
    assert!(events.contains(r#""lat":53.5,"lon":-2.25"#), "{events}");
    assert_clean(GPX, &Options { id_value: Some("007".into()), ..bus() });

    let (events, report) = read(format!("{{\"cut\":\n{a}\n5\n{b}\n"), &bus()).unwrap();
    assert_eq!((events.as_str(), &report.skipped[&Cause::Syntax].first_places[..]), (EVENTS, &[1, 3][..]));
}

#[test]
fn damaged_files_never_panic() {
    let parquet = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(OutputFormat::Parquet, None, parquet.reopen().unwrap()).unwrap();
    writer
        .write(&[Event { kind: "bus".into(), id: "1".into(), ..Event::default() }.view()].into_iter().collect())
        .unwrap();
    writer.finish().unwrap();
    let seeds = [
        CLEAN.into(),
        OBJECTS.join("\n").into_bytes(),
        FEATURES.into(),
        GPX.into(),
        std::fs::read(parquet.path()).unwrap(),
    ];

    let (mut random, mut readable) = (rand_pcg::Pcg64::seed_from_u64(11), 0);
    for round in 0..2500 {
        let mut file = seeds[round % seeds.len()].clone();
        for _ in 0..random.random_range(1..4) {
            let (at, from) = (random.random_range(0..file.len()), random.random_range(0..file.len()));
            file[at] = if random.random() { file[from] } else { random.random() };
        }
        readable += usize::from(
            read(file, &Options { id_value: Some("1".into()), ..bus() }).is_ok_and(|(_, report)| report.events > 0),
        );
    }
    assert!((300..2400).contains(&readable), "{readable}");
}
