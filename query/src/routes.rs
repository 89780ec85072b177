//! Every route of the API, and what each asks of a token.

use std::sync::Arc;

use axum::Router;
use axum::routing::{delete, get, post};

use crate::app::App;
use crate::params::Route;
use crate::{admin, export, fences, keys, ogc, openapi, reads, server, sse, status, streams, tiles, write};

pub fn routes() -> Router<Arc<App>> {
    let for_browsers = || axum::middleware::from_fn(streams::keep_browsers_trying);
    let mut router = Router::new()
        .route(Route::Write.path(), post(write::write))
        .route("/v1/sweep", post(admin::sweep))
        .route("/v1/backup", get(admin::backup))
        .route(Route::Object.path(), delete(admin::erase))
        .route(Route::Erase.path(), delete(admin::erase_events))
        .route(Route::Fence.path(), get(fences::get).put(fences::put).delete(fences::delete))
        .route(Route::Fences.path(), get(fences::list).post(fences::put_many).delete(fences::delete_many))
        .route(Route::Stream.path(), get(sse::positions).layer(for_browsers()).post(sse::positions))
        .route(Route::Alerts.path(), get(sse::alerts).layer(for_browsers()).post(sse::alerts))
        .route(Route::Export.path(), get(export::export).post(export::export))
        // The router cannot match a part of a segment.
        .route(Route::Tile.path().trim_end_matches(".mvt"), get(tiles::tile))
        .route(Route::TileJson.path(), get(tiles::describe))
        .route("/v1/status", get(status::status))
        .route("/v1/rejections", get(status::rejections))
        .route("/v1/keys", get(keys::keys))
        .route("/healthz", get(server::alive))
        .route("/readyz", get(status::ready))
        .route("/openapi.json", get(openapi::document));
    for route in Route::reads() {
        let read = move |app, path, request| reads::read(route, app, path, request);
        router = router.route(route.path(), get(read).post(read));
    }
    router.merge(ogc::routes())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::access::is_open;

    /// The system tests walk the document, so this is what makes them cover a new route.
    #[tokio::test]
    async fn the_document_has_every_route_of_the_router_and_few_are_open() {
        // The router shows its paths only in this way.
        let shown = format!("{:?}", routes());
        let served = shown.split('"').filter(|text| text.starts_with('/') && !text.contains("__private__"));
        let served = BTreeSet::from_iter(served.map(|path| path.trim_end_matches('/')).filter(|path| !path.is_empty()));
        let document = openapi::document().await.0;
        let documented = document["paths"].as_object().unwrap().keys().filter(|path| *path != "/metrics");
        assert_eq!(served, documented.map(|path| path.trim_end_matches(".mvt").trim_end_matches('/')).collect());
        assert_eq!(
            Vec::from_iter(served.into_iter().filter(|path| is_open(path))),
            ["/healthz", "/openapi.json", "/readyz"]
        );
    }
}
