//! OGC API Features, Part 1 and the filters of Part 3. Each kind has a collection of latest positions and one of events.

mod api;
mod collections;
mod items;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hexwake_model::{check_kind, quoted};
use serde_json::{Value, json};

pub use self::api::paths;
use crate::access::Grant;
use crate::app::App;
use crate::params::{Params, Route};
use crate::plan::Plan;
use crate::problem::{Problem, Result};
use crate::{links, reads, scatter};

const JSON: &str = "application/json";
const GEOJSON: &str = "application/geo+json";
const OPENAPI: &str = "application/vnd.oai.openapi+json;version=3.0";
const SCHEMA: &str = "application/schema+json";
const CRS84: &str = "http://www.opengis.net/def/crs/OGC/1.3/CRS84";

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/ogc", get(landing_page))
        .route("/ogc/", get(landing_page))
        .route("/ogc/api", get(api::document))
        .route("/ogc/conformance", get(conformance))
        .route("/ogc/collections", get(collections::list))
        .route("/ogc/collections/{collection}", get(collections::one))
        .route("/ogc/collections/{collection}/queryables", get(collections::queryables))
        .route("/ogc/collections/{collection}/schema", get(collections::schema))
        .route(Route::Items.path(), get(items::list))
        .route("/ogc/collections/{collection}/items/{feature}", get(items::one))
}

/// A request, and where its links lead.
struct Call {
    app: Arc<App>,
    head: Parts,
    params: Params,
    /// The URL of the landing page.
    root: String,
}

impl Call {
    fn new(route: Route, app: Arc<App>, request: Request) -> Result<Self> {
        let head = request.into_parts().0;
        let params = Params::new(route, head.uri.query().unwrap_or_default(), b"")?;
        Ok(Self { root: links::base_url(&app, &head) + "/ogc", app, head, params })
    }

    /// `path` follows that of the landing page.
    fn link(&self, rel: &str, media_type: &str, path: &str) -> Value {
        json!({ "rel": rel, "type": media_type, "href": links::with_token(format!("{}{path}", self.root), &self.head) })
    }

    /// Those of the `wanted` kinds that have collections. A token with limits learns only of kinds that it has events of.
    async fn kinds(&self, wanted: impl Fn(&String) -> bool) -> Result<Vec<String>> {
        let mut visible = Vec::new();
        for kind in Vec::from_iter(self.app.tablets.kinds().await?.into_iter().filter(wanted)) {
            let events = Collection { route: Route::Events, kind };
            let plan = self.plan(&events, vec![("limit", "1".into())]).await?;
            if !plan.is_limited || scatter::page(&self.app, &plan).await?.0.rows.len() > 0 {
                visible.push(events.kind);
            }
        }
        Ok(visible)
    }

    async fn collection(&self, id: &str) -> Result<Collection> {
        match Collection::named(id) {
            Some(collection) if !self.kinds(|kind| *kind == collection.kind).await?.is_empty() => Ok(collection),
            _ => Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("there is no collection {}: see /ogc/collections", quoted(id)),
            )),
        }
    }

    /// The plan of the collection's own route in `/v1`, with these parameters.
    async fn plan(&self, collection: &Collection, parameters: Vec<(&str, String)>) -> Result<Plan> {
        let params = Params::of(collection.route, [("kind", collection.kind.clone())].into_iter().chain(parameters))?;
        reads::plan(collection.route, &self.app, (&params, None), Grant::of(&self.head.extensions), false).await
    }
}

struct Collection {
    /// [`Route::Latest`] or [`Route::Events`].
    route: Route,
    kind: String,
}

impl Collection {
    fn named(id: &str) -> Option<Self> {
        let (sort, kind) = id.split_once('.').filter(|(_, kind)| check_kind(kind).is_ok())?;
        Self::of_kind(kind.into()).into_iter().find(|collection| collection.sort() == sort)
    }

    fn of_kind(kind: String) -> [Self; 2] {
        [Route::Latest, Route::Events].map(|route| Self { route, kind: kind.clone() })
    }

    fn sort(&self) -> &'static str {
        if self.route == Route::Latest { "latest" } else { "events" }
    }

    fn id(&self) -> String {
        format!("{}.{}", self.sort(), self.kind)
    }

    /// From the landing page on.
    fn path(&self) -> String {
        format!("/collections/{}", links::segment(&self.id()))
    }
}

fn document(media_type: &'static str, body: Value) -> Response {
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "no-cache")], Json(body)).into_response()
}

async fn landing_page(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let call = Call::new(Route::Ogc, app, request)?;
    let links = [
        call.link("self", JSON, ""),
        call.link("service-desc", OPENAPI, "/api"),
        call.link("conformance", JSON, "/conformance"),
        call.link("data", JSON, "/collections"),
    ];
    Ok(document(
        JSON,
        json!({ "title": "Hexwake", "description": "Where moving things are and were.", "links": links }),
    ))
}

async fn conformance(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    Call::new(Route::Ogc, app, request)?;
    let classes = [
        "ogcapi-features-1/1.0/conf/core",
        "ogcapi-features-1/1.0/conf/geojson",
        "ogcapi-features-1/1.0/conf/oas30",
        "ogcapi-features-3/1.0/conf/queryables",
        "ogcapi-features-3/1.0/conf/filter",
        "ogcapi-features-3/1.0/conf/features-filter",
        "cql2/1.0/conf/cql2-text",
        "cql2/1.0/conf/basic-cql2",
        "cql2/1.0/conf/advanced-comparison-operators",
    ];
    Ok(document(JSON, json!({ "conformsTo": classes.map(|class| format!("http://www.opengis.net/spec/{class}")) })))
}
