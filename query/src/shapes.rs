//! Reads the place that a request asks about.

use h3o::CellIndex;
use hexwake_model::Point;
use hexwake_model::geo::{Origin, check_degrees};
use hexwake_model::wire::{Circle, Rect, Ring, Rings, filter};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::params::Params;
use crate::problem::{Problem, Result};

const MAX_VERTICES: usize = 500_000;

pub fn origin(params: &Params) -> Result<Option<Origin>> {
    let degrees = |name| params.parsed(name, |text| text.parse::<f64>().map_err(|_| "use decimal degrees"));
    match (degrees("lat")?, degrees("lon")?) {
        (Some(lat), Some(lon)) => {
            check_degrees(lat, lon).map_err(|invalid| Problem::bad(invalid.detail))?;
            if !params.has("radius") && !params.has("nearest") {
                return Err(Problem::bad(
                    "lat and lon need a radius, in metres, or on /v1/latest a number for nearest",
                ));
            }
            Ok(Some(Origin::new(lat, lon)))
        }
        (None, None) if !params.has("radius") && !params.has("nearest") => Ok(None),
        (lat, _) => Err(Problem::bad(format!(
            "{} is missing: give both lat and lon",
            if lat.is_none() { "lat" } else { "lon" }
        ))),
    }
}

pub fn shape(params: &Params, origin: Option<Origin>) -> Result<Option<filter::Shape>> {
    let given: Vec<_> = ["radius", "bbox", "polygon", "cell"].into_iter().filter(|name| params.has(name)).collect();
    if given.len() > 1 {
        return Err(Problem::bad(format!("{} are each a shape: keep one", given.join(" and "))));
    }
    let circle =
        origin.zip(params.metres("radius")?).map(|(Origin { lat, lon, .. }, radius_m)| Circle { lat, lon, radius_m });
    let cell = params.parsed("cell", |text| {
        text.parse::<CellIndex>().map_err(|_| "use an H3 index in hex, as in 882f5a32d9fffff")
    })?;
    Ok(circle
        .map(filter::Shape::Circle)
        .or(cell.map(|cell| filter::Shape::Cell(cell.into())))
        .or(params.parsed("bbox", bbox)?.map(filter::Shape::Rect))
        .or(params.parsed("polygon", polygon)?.map(filter::Shape::Polygon)))
}

/// Corners are rounded as events are, so that an event sent on a border is on it still.
fn corner(lon: f64, lat: f64) -> std::result::Result<Point, String> {
    Point::new(lat, lon).map_err(|invalid| format!("{invalid} (longitude comes first here)"))
}

fn bbox(text: &str) -> std::result::Result<Rect, String> {
    let numbers: Option<Vec<f64>> = text.split(',').map(|number| number.trim().parse().ok()).collect();
    let Some(&[west, south, east, north]) = numbers.as_deref() else {
        return Err("use four numbers: west,south,east,north".into());
    };
    let (low, high) = (corner(west, south)?, corner(east, north)?);
    if south > north {
        return Err("south is above north: use west,south,east,north".into());
    }
    Ok(Rect { west: low.lon_e7, south: low.lat_e7, east: high.lon_e7, north: high.lat_e7 })
}

#[derive(Deserialize)]
struct GeoJson<'a> {
    r#type: String,
    #[serde(borrow)]
    coordinates: Option<&'a RawValue>,
    geometry: Option<Box<GeoJson<'a>>>,
    #[serde(default)]
    features: Vec<GeoJson<'a>>,
}

/// The third number, if any, is a height.
#[derive(Deserialize)]
pub struct Position(pub f64, pub f64, #[serde(default)] pub serde::de::IgnoredAny);

fn polygon(text: &str) -> std::result::Result<Rings, String> {
    let mut rings = Vec::new();
    add_rings(serde_json::from_str(text).map_err(|error| format!("it is not GeoJSON: {error}"))?, &mut rings)?;
    match rings.iter().map(|ring| ring.lat_e7.len()).sum() {
        0 => Err("it has no coordinates".into()),
        1..=MAX_VERTICES => Ok(Rings { rings }),
        vertices => Err(format!("it has {vertices} vertices: simplify it to at most {MAX_VERTICES}")),
    }
}

fn add_rings(object: GeoJson<'_>, rings: &mut Vec<Ring>) -> std::result::Result<(), String> {
    let coordinates = object.coordinates.map_or("null", RawValue::get);
    let parts: serde_json::Result<Vec<Vec<Vec<Position>>>> = match object.r#type.as_str() {
        "FeatureCollection" => return object.features.into_iter().try_for_each(|feature| add_rings(feature, rings)),
        "Feature" => return add_rings(*object.geometry.ok_or("the feature has no geometry")?, rings),
        "Polygon" => serde_json::from_str(coordinates).map(|part| vec![part]),
        "MultiPolygon" => serde_json::from_str(coordinates),
        other => return Err(format!("its type is {}: use a Polygon or a MultiPolygon", hexwake_model::quoted(other))),
    };
    for positions in parts.map_err(|error| format!("its coordinates do not fit a {}: {error}", object.r#type))? {
        let part = rings.len() as u32;
        for ring in positions {
            let points: Vec<Point> =
                ring.iter().map(|Position(lon, lat, _)| corner(*lon, *lat)).collect::<std::result::Result<_, _>>()?;
            if points.len() < 4 || points.first() != points.last() {
                return Err("a ring needs four positions or more, and must end where it starts".into());
            }
            rings.push(Ring {
                part,
                lat_e7: points.iter().map(|at| at.lat_e7).collect(),
                lon_e7: points.iter().map(|at| at.lon_e7).collect(),
            });
        }
    }
    Ok(())
}
