//! GPX: each track point, route point and waypoint is a row, whose innermost elements are its fields.

mod points;

use std::io::BufRead;

use hexwake_decode::{Fields, Value};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use self::points::Points;
use super::Rows;
use crate::{Error, Options, Result, unclear};

const POINTS: [&str; 3] = ["trkpt", "rtept", "wpt"];

fn malformed(error: impl std::fmt::Display) -> Error {
    Error::Unclear(format!("this is not valid GPX in UTF-8: {error}"))
}

fn local_name(element: &BytesStart<'_>) -> String {
    element.local_name().as_ref().to_owned()
}

pub fn read(text: impl BufRead, options: &Options, rows: &mut dyn Rows) -> Result<()> {
    rows.start("GPX".into(), "point", true);
    let mut xml = Reader::from_reader(text);
    xml.config_mut().expand_empty_elements = true;
    let (mut buffer, mut open, mut content) = (Vec::new(), Vec::<String>::new(), String::new());
    let (mut point, mut track_name, mut points) = (None::<Fields<'static>>, None::<String>, Points::new(options, rows));
    loop {
        buffer.clear();
        match xml.read_event_into(&mut buffer).map_err(malformed)? {
            Event::Start(element) => {
                let name = local_name(&element);
                if open.is_empty() && name == "kml" {
                    return unclear(
                        "this is KML, not GPX: convert it, as `gpsbabel -i kml -f FILE -o gpx -F track.gpx` does",
                    );
                }
                if open.is_empty() && name != "gpx" {
                    return unclear(format!(
                        "this is XML, but not GPX: it starts with {}",
                        hexwake_model::quoted(&name)
                    ));
                }
                if name == "trk" {
                    points.start_track()?;
                }
                if POINTS.contains(&name.as_str()) {
                    let fields = point.insert(Fields::default());
                    for attribute in element.attributes() {
                        let attribute = attribute.map_err(malformed)?;
                        let name = attribute.key.as_ref();
                        fields.0.extend(
                            ["lat", "lon"].contains(&name).then(|| {
                                (name.to_owned().into(), Value::Text(attribute.value.trim().to_owned().into()))
                            }),
                        );
                    }
                    fields.0.extend(track_name.clone().map(|name| ("track".into(), Value::Text(name.into()))));
                }
                open.push(name);
                content.clear();
            }
            Event::Text(text) => content.push_str(&text),
            Event::CData(text) => content.push_str(&text),
            Event::GeneralRef(name) => {
                content.push_str(&quick_xml::escape::unescape(&format!("&{};", &*name)).map_err(malformed)?)
            }
            Event::End(_) => {
                let (name, text) = (open.pop().unwrap_or_default(), std::mem::take(&mut content).trim().to_owned());
                match (name.as_str(), &mut point) {
                    ("trkpt", Some(_)) => points.add_track_point(point.take().unwrap_or_default())?,
                    ("rtept" | "wpt", Some(_)) => points.add_mark(point.take().unwrap_or_default())?,
                    (_, Some(fields)) if !text.is_empty() && fields.get(&name).is_none() => {
                        fields.push(name, Value::Text(text.into()))
                    }
                    ("name", None) if open.last().is_some_and(|parent| parent == "trk" || parent == "rte") => {
                        track_name = Some(text)
                    }
                    ("trk" | "rte", _) => track_name = None,
                    _ => {}
                }
            }
            Event::Eof if open.is_empty() => return points.finish(),
            Event::Eof => return Err(malformed("it ends before its last element does")),
            _ => {}
        }
    }
}
