//! A collection's features, by the page and one by one.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use h3o::Resolution;
use hexwake_model::columns::FIXED;
use hexwake_model::condition::Condition;
use hexwake_model::render::write_flat_feature;
use hexwake_model::time::{TimeFormat, now_ms, rfc3339};
use hexwake_model::{Event, check_id, quoted};
use prost::Message;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{Call, Collection, GEOJSON, JSON};
use crate::app::App;
use crate::compute::compute;
use crate::params::{Params, PathParams, Route, segments_in};
use crate::plan::{MAX_LIMIT, Plan};
use crate::problem::{Problem, Result};
use crate::scatter::{MANY_ROWS, page};
use crate::{links, summaries};

/// An event's is `ID@MILLISECONDS.HASH`, since an object can have several at one instant.
fn feature_id(collection: &Collection, event: &Event) -> String {
    match collection.route {
        Route::Latest => event.id.to_string(),
        _ => format!("{}@{}.{:016x}", event.id, event.ts_ms, xxh3_64(&event.encode_to_vec())),
    }
}

/// The parameters that find the feature, among few others.
fn search_for(collection: &Collection, feature: &str) -> Option<Vec<(&'static str, String)>> {
    let id = |id: &str| check_id(id).ok().map(|()| ("id", id.to_owned()));
    if collection.route == Route::Latest {
        return Some(vec![id(feature)?]);
    }
    let (object, rest) = feature.rsplit_once('@')?;
    let ts_ms = hexwake_model::time::checked_ms(rest.split_once('.')?.0.parse().ok()?).ok()?;
    Some(vec![id(object)?, ("from", rfc3339(ts_ms).to_string()), ("to", rfc3339(ts_ms + 1).to_string())])
}

/// An instant or an interval, whose end is included, as `from` and `to`.
fn datetime(text: &str) -> std::result::Result<Vec<(&'static str, String)>, String> {
    let (start, end) = text.split_once('/').unwrap_or((text, text));
    let parse = |text: &str| match text {
        "" | ".." => Ok(None),
        // In a URL, an offset's `+` that was not escaped has become a space.
        _ => TimeFormat::default().parse(&text.replace(' ', "+")).map(Some).map_err(|invalid| invalid.detail),
    };
    match (parse(start)?, parse(end)?) {
        (None, None) => Err("give an instant, or an interval such as 2026-01-26T17:00:00Z/..".into()),
        (Some(first_ms), Some(last_ms)) if first_ms > last_ms => Err("it ends before it starts".into()),
        (first_ms, last_ms) => {
            let ends = [("from", first_ms), ("to", last_ms.map(|last_ms| last_ms + 1))];
            Ok(ends.into_iter().filter_map(|(name, ts_ms)| Some((name, rfc3339(ts_ms?).to_string()))).collect())
        }
    }
}

/// A filter as a `where`, whose texts have no escapes but `''`.
fn unescape(filter: &str) -> String {
    let (mut condition, mut quote, mut characters) = (String::new(), None, filter.chars());
    while let Some(next) = characters.next() {
        match next {
            '\\' if quote == Some('\'') => match characters.next() {
                Some('\'') => condition.push_str("''"),
                escaped => match escaped.and_then(|letter| "abtnvfr".find(letter)) {
                    // Those stand for the control characters from 7 on, in order.
                    Some(place) => condition.push((7 + place as u8).into()),
                    None => condition.extend([next].into_iter().chain(escaped)),
                },
            },
            _ => condition.push(next),
        }
        if matches!(next, '\'' | '"') {
            quote = quote.map_or(Some(next), |open| (open != next).then_some(open));
        }
    }
    condition
}

/// The fixed properties are no attributes, so a filter on one would match nothing.
fn condition_of(filter: &str) -> std::result::Result<String, String> {
    let text = unescape(filter);
    let condition = Condition::parse(&text)?;
    match condition.fields().iter().find(|path| FIXED.contains(&&*path[0])) {
        Some(path) => Err(format!("{} is not a queryable: use the parameters id, datetime and bbox", quoted(&path[0]))),
        None => Ok(text),
    }
}

/// The same read in the words of `/v1`.
fn translate(params: &Params) -> Result<Vec<(&'static str, String)>> {
    let mut translated = params.parsed("datetime", datetime)?.unwrap_or_default();
    translated.extend(params.parsed("filter", condition_of)?.map(|condition| ("where", condition)));
    // The standard has a box's heights ignored, and a limit that is too high lowered.
    translated.extend(params.text("bbox").map(|bbox| match Vec::from_iter(bbox.split(','))[..] {
        [west, south, _, east, north, _] => ("bbox", [west, south, east, north].join(",")),
        _ => ("bbox", bbox.into()),
    }));
    let lowered =
        |limit: &str| limit.parse::<u128>().map_or(limit.into(), |limit| limit.min(MAX_LIMIT.into()).to_string());
    translated.extend(params.text("limit").map(|limit| ("limit", lowered(limit))));
    for name in ["id", "id_prefix", "fence", "cursor", "consistency", "timeout"] {
        translated.extend(params.all(name).map(|value| (name, value.into())));
    }
    Ok(translated)
}

/// The request's own query, with another cursor.
fn with_cursor(query: &str, cursor: &str) -> String {
    let others = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name != "cursor");
    form_urlencoded::Serializer::new(String::new()).extend_pairs(others).append_pair("cursor", cursor).finish()
}

/// `None` if counting takes too long.
async fn total(call: &Call, plan: &Plan) -> Option<u64> {
    let cells = summaries::counts(&call.app, plan, Resolution::Three, MAX_LIMIT).await.ok()??;
    Some(cells.iter().map(|(_, count)| count).sum())
}

/// Adds `members` to the JSON object that `body` ends with, and answers with it.
fn respond(call: &Call, mut body: Vec<u8>, members: Value) -> Result<Response> {
    body.pop();
    body.push(b',');
    body.extend_from_slice(&members.to_string().as_bytes()[1..]);
    let body = call.app.admission.send(body, call.head.extensions.get().expect("the server adds the client"))?;
    Ok(([(header::CONTENT_TYPE, GEOJSON), (header::CACHE_CONTROL, "no-cache")], body).into_response())
}

pub async fn list(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let call = Call::new(Route::Items, app, request)?;
    let collection = call.collection(&segments_in(path)?[0]).await?;
    let plan = call.plan(&collection, translate(&call.params)?).await?;
    let (page, _) = page(&call.app, &plan).await?;
    let events = page.rows.into_events().to_events();

    let (items, query) = (collection.path() + "/items", call.head.uri.query().unwrap_or_default());
    let mut links = vec![
        call.link("self", GEOJSON, &if query.is_empty() { items.clone() } else { format!("{items}?{query}") }),
        call.link("collection", JSON, &collection.path()),
    ];
    links.extend(
        page.next.iter().map(|next| call.link("next", GEOJSON, &format!("{items}?{}", with_cursor(query, next)))),
    );
    let mut members =
        json!({ "links": links, "numberReturned": events.len(), "timeStamp": rfc3339(now_ms()).to_string() });
    // To count again for each page would make a long download many times as slow.
    let matched = match (call.params.has("cursor"), page.next) {
        (true, _) => None,
        (false, None) => Some(events.len() as u64),
        (false, Some(_)) => total(&call, &plan).await,
    };
    matched.inspect(|matched| members["numberMatched"] = json!(matched));

    let mut body = br#"{"type":"FeatureCollection","features":["#.to_vec();
    compute(events.len() > MANY_ROWS, || {
        for event in &events {
            write_flat_feature(event.view(), Some(&feature_id(&collection, event)), &mut body);
            body.push(b',');
        }
    });
    body.pop_if(|last| *last == b',');
    body.extend_from_slice(b"]}");
    respond(&call, body, members)
}

/// GDAL asks for a feature when its filter is `id = 'OBJECT'`, and then follows no `next` link.
async fn redirect_to_track(call: &Call, collection: &Collection, id: &str) -> Result<Option<Response>> {
    if check_id(id).is_err() || call.params.has("id") {
        return Ok(None);
    }
    let own = [("id", id.into()), ("limit", MAX_LIMIT.to_string())];
    let plan = call.plan(collection, translate(&call.params)?.into_iter().chain(own).collect()).await?;
    let (page, _) = page(&call.app, &plan).await?;
    let others = call.head.uri.query().map(|query| format!("&{query}")).unwrap_or_default();
    let items = format!("{}{}/items?id={}{others}", call.root, collection.path(), links::segment(id));
    if page.next.is_some() {
        return Err(Problem::bad(format!(
            "{} is an object with more events than a page holds: open {items}",
            quoted(id)
        )));
    }
    Ok((page.rows.len() > 0)
        .then(|| Redirect::to(&links::with_token(format!("{items}&limit={MAX_LIMIT}"), &call.head)).into_response()))
}

pub async fn one(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (call, segments) = (Call::new(Route::Ogc, app, request)?, segments_in(path)?);
    let (collection, feature) = (call.collection(&segments[0]).await?, &segments[1]);
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, format!("{} has no feature {}", collection.id(), quoted(feature)));
    let Some(search) = search_for(&collection, feature) else {
        return redirect_to_track(&call, &collection, feature).await?.ok_or_else(missing);
    };
    let mut plan = call.plan(&collection, search).await?;
    let event = loop {
        let (page, _) = page(&call.app, &plan).await?;
        if let Some(event) =
            page.rows.into_events().to_events().into_iter().find(|event| feature_id(&collection, event) == *feature)
        {
            break event;
        }
        plan.resume(&page.next.ok_or_else(missing)?);
    };
    let links = [
        call.link("self", GEOJSON, &format!("{}/items/{}", collection.path(), links::segment(feature))),
        call.link("collection", JSON, &collection.path()),
    ];
    let mut body = Vec::new();
    write_flat_feature(event.view(), Some(feature), &mut body);
    respond(&call, body, json!({ "links": links }))
}
