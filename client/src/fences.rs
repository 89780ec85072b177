//! The calls about fences.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Client, Result, parse};

#[derive(Deserialize)]
pub struct FencePage {
    pub fences: Vec<Box<RawValue>>,
    pub next: Option<String>,
}

impl Client {
    pub async fn put_fence(&self, name: &str, fence: &Value) -> Result<()> {
        self.send(self.http.put(self.route(&["fences", name])).json(fence)).await.map(drop)
    }

    /// Each of `features` is a GeoJSON Feature. The server stores all or none.
    pub async fn put_fences(&self, features: &[String]) -> Result<()> {
        let collection = format!(r#"{{"type":"FeatureCollection","features":[{}]}}"#, features.join(","));
        let request = self.http.post(self.route(&["fences"])).header("content-type", "application/geo+json");
        self.send(request.body(collection)).await.map(drop)
    }

    pub async fn fences(&self, prefix: &str, cursor: Option<&str>) -> Result<FencePage> {
        let query = [("prefix", Some(prefix)), ("limit", Some("10000")), ("cursor", cursor)];
        parse(&self.send(self.http.get(self.route(&["fences"])).query(&query)).await?.body)
    }

    pub async fn delete_fence(&self, name: &str) -> Result<()> {
        self.send(self.http.delete(self.route(&["fences", name]))).await.map(drop)
    }

    /// Returns how many there were.
    pub async fn delete_fences(&self, prefix: &str) -> Result<u64> {
        #[derive(Deserialize)]
        struct Deleted {
            deleted: u64,
        }
        let page = self.send(self.http.delete(self.route(&["fences"])).query(&[("prefix", prefix)])).await?;
        Ok(parse::<Deleted>(&page.body)?.deleted)
    }
}
