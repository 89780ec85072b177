//! GPX files that hold more than one object's way.

use std::ops::Range;

use super::*;

fn points(tag: &str, lat: i32, minutes: Range<i32>) -> String {
    let time = |n: i32| format!("<time>2025-05-10T{:02}:{:02}:{:02}Z</time>", n / 1200, n / 20 % 60, n % 20 * 3);
    (20 * minutes.start..20 * minutes.end)
        .map(|n| format!(r#"<{tag} lat="{lat}" lon="7">{}</{tag}>"#, time(n)))
        .collect()
}

fn track(name: &str, lat: i32, minutes: Range<i32>) -> String {
    format!("<trk>{name}<trkseg>{}</trkseg></trk>", points("trkpt", lat, minutes))
}

fn gpx(parts: &[String]) -> String {
    format!("<gpx>{}</gpx>", parts.concat())
}

fn of_one() -> Options {
    Options { id_value: Some("b1".into()), ..bus() }
}

#[test]
fn marked_places_are_events_only_without_a_track() {
    let marks = points("wpt", 9, 0..1) + "<rte>" + &points("rtept", 9, 1..2) + "</rte>";
    let (events, report) = read(gpx(&[marks.clone(), track("", 1, 0..3)]), &of_one()).unwrap();
    assert_eq!((report.events, Vec::from_iter(report.left_out.into_values())), (60, vec![40]));
    assert!(!events.contains(r#""lat":9"#));
    assert_eq!(read(gpx(&[marks]), &of_one()).unwrap().1.events, 40);
}

#[test]
fn tracks_that_run_at_the_same_time_get_no_common_id() {
    let [red, blue] = ["<name>red</name>", "<name>blue</name>"];
    for (first, second, column) in [(red, blue, "track"), (red, red, "track_number"), ("", "", "track_number")] {
        // The first is longer than the rows that are looked at before any is stored.
        let file = gpx(&[track(first, 1, 0..120), track(second, 2, 100..110)]);
        let mut latitudes = std::collections::BTreeSet::new();
        let outcome = import(Input::stream(Cursor::new(file.clone())), &of_one(), &mut |_| {}, &mut |event| {
            latitudes.insert(event.point.lat_e7);
            ControlFlow::Continue(())
        });
        assert!(outcome.unwrap_err().to_string().ends_with(&format!("--id {column}")) && latitudes.len() == 1);
        let (events, _) = read(file, &Options { id: Some(column.into()), ..bus() }).unwrap();
        let id_of = |line: &str| line.split('"').nth(7).unwrap().to_owned();
        let ids = Vec::from_iter(events.lines().map(id_of));
        assert_eq!(Vec::from_iter(ids.chunk_by(|a, b| a == b).map(<[_]>::len)), [2400, 200]);
    }
    let by_another_device = track(blue, 1, 0..10).replace(":00Z", ":01Z");
    assert_eq!(read(gpx(&[track(red, 1, 0..10), by_another_device]), &of_one()).unwrap().1.events, 400);
    for (lat, minutes) in [(2, 9..19), (1, 0..10)] {
        let one_after_another_or_twice = gpx(&[track(red, 1, 0..10), track(blue, lat, minutes)]);
        assert_eq!(read(one_after_another_or_twice, &of_one()).unwrap().1.events, 400);
    }
}
