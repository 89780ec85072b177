//! What is left over in a row may say otherwise than the columns that were chosen.

use hexwake_decode::Attributes;
use hexwake_model::condition::Condition;

use super::*;

const FIRST: &str = r#""id":"a","lat":-33.5,"lon":-70.25,"ts":"2024-03-15T10:20:30.000Z""#;

fn some(text: &str) -> Option<String> {
    Some(text.into())
}

#[track_caller]
fn assert_first(file: &str, options: &Options) {
    let (events, report) = read(file, options).unwrap_or_else(|error| panic!("{error}: {file}"));
    assert!(events.lines().next().unwrap_or_default().contains(FIRST) && report.skipped.is_empty(), "{events}{file}");
}

#[test]
fn hemispheres_times_of_day_and_zones_are_used_where_they_are_plain() {
    for file in [
        "id,ts,lat,N/S,lon,E/W\na,1710498030,33.5,S,70.25,W",
        "id,ts,gps_lat,gps_lon,gps_lat_dir,gps_lon_dir\na,1710498030,33.5,70.25,south,West",
        "id,ts,Latitude (S),Longitude (W)\na,1710498030,33.5,70.25",
        "id,ts,lat,lon\na,1710498030,-33.5,289.75",
        "id,ts,lat,lon,north_south,LONEW\na,1710498030,33.5,70.25,S,W",
        "id,ts,lat,lon,study-timezone,study-local-timestamp\na,2024-03-15 10:20:30,-33.5,-70.25,Asia/Tokyo,2024-03-15 19:20:30",
        r#"{"timezone":"Asia/Tokyo","points":[{"id":"a","time":"2024-03-15 19:20:30","lat":-33.5,"lon":-70.25}]}"#,
        "id,GPSTime,GPSLatitude,gpslon\na,1710498030,-33.5,-70.25",
        "id,ts,latE6,lonE6\na,1710498030,-33500000,-70250000",
        "id,ts,lat,lon\na\0\0\0,1710498030\0,-33.5\0\0,-70.25\0\0\n\0\0\0\0\0\0\0\0",
        "id,Date,Hour,lat,lon\na,2024-03-15,10:20:30,-33.5,-70.25",
        "id,fix_date,Hora,lat,lon\na,15/03/2024,10:20:30,-33.5,-70.25",
        "id,date,time,lat,lon\na,2024-03-15 00:00:00,10:20:30,-33.5,-70.25",
        "id,DATE,TIME,lat,lon\na,20240315,102030,-33.5,-70.25",
        "id,Time (UTC-3),lat,lon\na,2024-03-15 07:20:30,-33.5,-70.25",
        "id,time（utc -03:00）,lat,lon\na,2024-03-15 07:20:30,-33.5,-70.25",
        "id,Time [America/Santiago],lat,lon\na,2024-03-15 07:20:30,-33.5,-70.25",
        "id,local_time,lat,lon,tz\na,2024-03-15 19:20:30,-33.5,-70.25,Asia/Tokyo",
        "id,time,lat,lon,utc_offset\na,2024-03-15 15:50:30,-33.5,-70.25,+05:30",
        r#"{"now":1710498054.5,"aircraft":[{"hex":"a","lat":-33.5,"lon":-70.25,"seen_pos":24.5}]}"#,
        r#"{"a":{"b":{"c":{"d":{"e":{"track":[{"id":"a","ts":1710498030,"lat":-33.5,"lon":-70.25}]}}}}}}"#,
        "id,time_utc,lat,lon,timezone\na,2024-03-15 10:20:30,-33.5,-70.25,Asia/Tokyo",
        "id,time,lat,lon\na,2024/03/15 11:20:30+01,-33.5,-70.25",
        "{\"id\":\"a\",\"ts\":1710498030,\"at\":{\"type\":\"Point\",\"coordinates\":[-70.25,-33.5]}}\0\0\0\0",
        r#"{"now":1710498030,"data":{"fleet":[{"id":"a","gps":[{"lat":-33.5,"lon":-70.25}]}],"tags":[{"a":1}]}}"#,
    ] {
        assert_first(file, &bus());
    }
    assert_first("2024-03-15T10:20:31Z\t*\t{\"id\":\"a\",\"lat\":-33.5,\"lon\":-70.25,\"tst\":1710498030}\r\n", &bus());
    let with_offset = "id,Lcl Date,Lcl Time,UTCOfst,lat,lon\na,2024-03-15,07:20:30,-03:00,-33.5,-70.25";
    assert_first(with_offset, &Options { time: some("Lcl Date,Lcl Time"), ..bus() });
    let of_one_day = "MMSI,# Timestamp,lat,lon,ETA\n1,01/06/2018 00:00:00,1,1,01/06/2018 14:00:00";
    let (events, _) = read(of_one_day, &Options { time_format: some("%d/%m/%Y %H:%M:%S"), ..bus() }).unwrap();
    assert!(events.contains(r#""ts":"2018-06-01T00:00:00.000Z""#), "{events}");
    let with_units = "id,ts,lat,NS,lon\n-,s,deg,-,-\n".to_owned() + &"a,1710498030,33.5,S,289.75\n".repeat(3);
    assert_eq!(read(with_units, &bus()).unwrap().0.matches(FIRST).count(), 3);
    let (_, report) =
        read("mmsi,ts,lat,lon\n1,1710498030,1,181\n1,1710498031,1,182\n1,1710498032,1,361", &bus()).unwrap();
    assert_eq!(report.skipped[&Cause::Position].first_places, [2, 4]);
}

#[test]
fn otherwise_it_asks_and_its_advice_is_right() {
    let dropping = Options { attributes: Attributes { drop: vec!["class".into()], ..Default::default() }, ..bus() };
    for (file, words, options) in [
        ("id,ts,lon,lat,class\na,1710498030,-70.25,33.5,S", "may hold the hemisphere", None),
        (
            "id,Time (EST),lat,lon\na,2024-03-15 05:20:30,-33.5,-70.25",
            "--timezone",
            Some(Options { timezone: some("-05:00"), ..bus() }),
        ),
        ("id,ts,lat,lon,h1,h2\na,1710498030,33.5,70.25,S,W", "may hold the hemisphere", None),
        ("id,ts,lat,lon,NS,EO\na,1710498030,33.5,70.25,S,O", "may hold the hemisphere", None),
        ("id,ts,lat,lon,hemisphere\na,1710498030,33.5,70.25,SW", "may hold the hemisphere", None),
        ("id,Time (UTC+5.5),lat,lon\na,2024-03-15 07:20:30,-33.5,-70.25", "--timezone", None),
        ("id,time_est,lat,lon\na,2024-03-15 07:20:30,-33.5,-70.25", "--timezone", None),
        ("id,time,lat,lon,zone\na,2024-03-15 07:20:30,-33.5,-70.25,EST", "--timezone", None),
        (
            "id,date,hhmmss,lat,lon\na,2024-03-15,102030,-33.5,-70.25",
            r#"--time "date,hhmmss""#,
            Some(Options { time: some("date,hhmmss"), ..bus() }),
        ),
        (
            r#"{"id":"r","cars":[{"n":"a","ts":1710498030,"lat":-33.5,"lon":-70.25},{"n":"b","ts":1710498030,"lat":1,"lon":1}]}"#,
            "several places at once",
            Some(Options { id: some("n"), ..bus() }),
        ),
        ("id,time_utc_03_00,lat,lon\na,2024-03-15 07:20:30,-33.5,-70.25", "--timezone", None),
        ("id,time,lat,lon,utc_offset\na,2024-03-15 07:20:30,-33.5,-70.25,-180", "--timezone", None),
        (
            "id,date,seen,lat,lon\na,2024-03-15,1710498030,-33.5,-70.25",
            r#"--time "seen""#,
            Some(Options { time: some("seen"), ..bus() }),
        ),
        (
            "id,date,x2,lat,lon\na,2024-03-15,10:20:30,-33.5,-70.25",
            r#"--time "date,x2""#,
            Some(Options { time: some("date,x2"), ..bus() }),
        ),
        (
            "id,DATE,TIME,lat,lon\na,240315,102030,-33.5,-70.25",
            "--time-format '%y%m%d %H%M%S' or",
            Some(Options { time_format: some("%y%m%d %H%M%S"), ..bus() }),
        ),
        ("id,DATE,lat,lon\na,240315,-33.5,-70.25", "--time-format '%y%m%d'", None),
        (
            "id,unit,ts,lat,lon\n4,a,1710498030,-33.5,-70.25\n6,b,1710498031,1,1\n9,a,1710498090,-33.501,-70.25",
            "--id COLUMN",
            Some(Options { id: some("unit"), ..bus() }),
        ),
        (
            "id,ts,at\na,1710498030,\"-33.5,-70.25\"",
            r#"--position "at""#,
            Some(Options { position: some("at"), ..bus() }),
        ),
        (
            r#"{"signals":[{"id":"a","position":{"LatLng":"-33.5°, -70.25°","timestamp":1710498030}}]}"#,
            r#"--position "position.LatLng""#,
            Some(Options { position: some("position.LatLng"), ..bus() }),
        ),
        (
            r#"{"time":1710498099,"states":[["a",1710498030,-70.25,-33.5]]}"#,
            r#"--each "states""#,
            Some(Options {
                each: some("states"),
                id: some("0"),
                time: some("1"),
                lon: some("2"),
                lat: some("3"),
                ..bus()
            }),
        ),
        (
            "phones/a {\"tst\":1710498030,\"lat\":-33.5,\"lon\":-70.25,\"tid\":\"a\"}",
            r#""tid", "prefix": name it with --id"#,
            Some(Options { id: some("tid"), ..bus() }),
        ),
        (
            r#"{"a":[{"lat":1}],"b":[{"id":"a","ts":1710498030,"lat":-33.5,"lon":-70.25}]}"#,
            "--each",
            Some(Options { each: some("b"), ..bus() }),
        ),
        (
            r#"{"type":"FeatureCollection","crs":{"properties":{"name":"EPSG:4267"}},"features":[]}"#,
            "not in WGS 84",
            None,
        ),
    ] {
        let refusal = read(file, &bus()).map(|(events, _)| events).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
        options.inspect(|options| assert_first(file, options));
    }
    assert!(read("id,ts,lon,lat,class\na,1710498030,-70.25,33.5,S", &dropping).unwrap().0.contains(r#""lat":33.5"#));
    assert_eq!(read("id,ts,lat,lon,heading\na,1710498030,33.5,70.25,W", &bus()).unwrap().1.events, 1);
    for (file, offers_columns) in [("a,b,c\n1,2,3", true), (r#"{"a":1}"#, false)] {
        assert_eq!(read(file, &bus()).unwrap_err().contains("--columns"), offers_columns);
    }
    let untidy = r#"[{"id":"a","tags":[{"k":1}]},{"id":"a","ts":1710498030,"lat":-33.5,"lon":-70.25,"tags":[]}]"#;
    assert!(read(untidy, &bus()).unwrap().0.contains(FIRST));
    let projected = r#"{"type":"FeatureCollection","crs":{"properties":{"name":"EPSG:3857"}},"features":[{"type":"Feature",
        "geometry":{"type":"Point","coordinates":[1e6,1e6]},"properties":{"id":"a","ts":1710498030,"la":-33.5,"lo":-70.25}}]}"#;
    assert_first(projected, &Options { lat: some("la"), lon: some("lo"), ..bus() });
    // These are three things at one time, and their class is no track.
    let snapshot = "id,class,ts,lat,lon\n1,x,1710498030,1,1\n2,y,1710498030,2,2\n3,x,1710498030,3,3";
    assert_eq!(read(snapshot, &bus()).unwrap().1.events, 3);
}

#[test]
fn the_report_warns_of_zeros_and_of_numbers_that_stay_text() {
    let file = "id,ts,GPS lat,lon,km,on\na,1710498030,0.0,0,\"1,030.25\",TRUE\na,1710498031,0,1,999.5,\n";
    let (_, Report { warnings, .. }) = read(file, &bus()).unwrap();
    let advice = r#""GPS lat" <> 0 OR lon <> 0"#;
    assert!(warnings[0].starts_with("1 events are at exactly 0, 0") && warnings[0].contains(advice), "{warnings:?}");
    assert!(warnings[1].starts_with(r#"1 cells of column "km", such as "1,030.25", stay text"#), "{warnings:?}");
    let (_, report) = read("id,ts,geom\na,1710498030,POINT(0 0)", &bus()).unwrap();
    assert!(report.warnings[0].contains("geom <> ") && report.warnings[0].contains("POINT(0 0)"), "{report:?}");
    for condition in [advice, "on IS NULL", "on <> true OR km = 999.5"] {
        let (_, report) =
            read(file, &Options { condition: Some(Condition::parse(condition).unwrap().into()), ..bus() }).unwrap();
        assert_eq!((report.events, report.left_out["by --where"], report.warnings.len()), (1, 1, 0), "{condition}");
    }
}
