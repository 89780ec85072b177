use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

/// In milliseconds.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    pub samples: u64,
    /// Attempts that got no good answer. They are in the percentiles too, with the time that they took.
    pub failures: u64,
}

pub struct Latencies {
    micros: Histogram<u64>,
    failures: u64,
    pub first_failure: Option<String>,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { micros: Histogram::new(3).expect("3 digits are allowed"), failures: 0, first_failure: None }
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration, outcome: Result<(), String>) {
        self.micros.record(latency.as_micros() as u64).expect("the histogram resizes");
        if let Err(why) = outcome {
            self.failures += 1;
            self.first_failure.get_or_insert(why);
        }
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| self.micros.value_at_quantile(quantile) as f64 / 1e3);
        Percentiles { p50, p99, p999, max, samples: self.micros.len(), failures: self.failures }
    }
}
