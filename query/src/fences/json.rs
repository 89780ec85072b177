//! Writes a stored fence as the JSON that would make it again.

use hexwake_model::Point;
use hexwake_model::render::Geometry;
use hexwake_model::stored::fence::Shape;
use hexwake_model::stored::{AlertType, Fence, Line, Ring, Rings};
use serde::Serialize;
use serde_json::Number;
use utoipa::ToSchema;

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Fence)]
pub struct FenceJson<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    lat: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lon: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    radius: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bbox: Option<[f64; 4]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    polygon: Option<Geometry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cell: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    line: Option<Geometry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Names<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Names<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id_prefix: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#where: Option<&'a str>,
    #[schema(value_type = Option<f64>)]
    margin: Option<Number>,
    confirm: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    dwell: Option<&'a str>,
    detect: Vec<&'static str>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Names<'a> {
    One(&'a str),
    Several(&'a [String]),
}

fn names(list: &[String]) -> Option<Names<'_>> {
    match list {
        [] => None,
        [one] => Some(Names::One(one)),
        several => Some(Names::Several(several)),
    }
}

fn text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// `200`, as people write it, and not `200.0`.
fn metres(metres: f64) -> Option<Number> {
    let whole = metres as u32;
    if f64::from(whole) == metres { Some(whole.into()) } else { Number::from_f64(metres) }
}

fn position(lon_e7: i32, lat_e7: i32) -> [f64; 2] {
    let point = Point { lat_e7, lon_e7 };
    [point.lon(), point.lat()]
}

fn geometry(Rings { rings }: &Rings) -> Geometry {
    let positions = |ring: &Ring| ring.lon_e7.iter().zip(&ring.lat_e7).map(|(lon, lat)| position(*lon, *lat)).collect();
    let parts = rings.chunk_by(|a, b| a.part == b.part).map(|part| part.iter().map(positions).collect());
    match <[_; 1]>::try_from(Vec::from_iter(parts)) {
        Ok([only]) => Geometry::Polygon(only),
        Err(parts) => Geometry::MultiPolygon(parts),
    }
}

fn line_geometry(lines: &[Line]) -> Geometry {
    let positions = |line: &Line| line.points().map(|point| [point.lon(), point.lat()]).collect();
    match lines {
        [only] => Geometry::LineString(positions(only)),
        several => Geometry::MultiLineString(several.iter().map(positions).collect()),
    }
}

impl<'a> FenceJson<'a> {
    pub fn of(fence: &'a Fence) -> Self {
        let mut json = Self {
            name: &fence.name,
            kind: names(&fence.kinds),
            id: names(&fence.ids),
            id_prefix: text(&fence.id_prefix),
            r#where: text(&fence.condition),
            margin: metres(fence.margin_m),
            confirm: text(&fence.confirm).unwrap_or("0s"),
            dwell: text(&fence.dwell),
            detect: fence.detect().map(AlertType::name).collect(),
            ..Self::default()
        };
        match &fence.shape {
            Some(Shape::Circle(circle)) => {
                json.lat = Some(circle.lat);
                json.lon = Some(circle.lon);
                json.radius = metres(circle.radius_m);
            }
            Some(Shape::Rect(rect)) => {
                let [west, south] = position(rect.west, rect.south);
                let [east, north] = position(rect.east, rect.north);
                json.bbox = Some([west, south, east, north]);
            }
            Some(Shape::Polygon(rings)) => json.polygon = Some(geometry(rings)),
            Some(Shape::Cell(cell)) => json.cell = Some(format!("{cell:x}")),
            Some(Shape::Corridor(corridor)) => {
                json.line = Some(line_geometry(&corridor.lines));
                json.radius = metres(corridor.radius_m);
            }
            None => {}
        }
        json
    }
}
