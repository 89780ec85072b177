//! The report as one page that needs no script and no other file.

use std::fmt::Write;

use crate::Report;

const STYLE: &str = "body{font:15px/1.5 system-ui,sans-serif;max-width:860px;margin:2em auto;padding:0 1em;color:#1e293b}\
    pre{white-space:pre-wrap;background:#f1f5f9;padding:1em}svg{width:100%}text{font-size:12px;fill:#475569}";
const COLOURS: [&str; 2] = ["#0f766e", "#7c3aed"];
/// The plot's left, top, width and height, in a picture of 860 by 270.
const PLOT: [f64; 4] = [70.0, 30.0, 760.0, 210.0];

struct Chart<'a> {
    title: &'a str,
    /// With their places, the first at 0.
    x_labels: Vec<(f64, String)>,
    lines: Vec<(&'a str, &'a [(f64, f64)])>,
    /// Drawn as a dashed line.
    bound: (&'a str, f64),
    logarithmic: bool,
}

impl Chart<'_> {
    fn draw(&self, page: &mut String) -> std::fmt::Result {
        let [left, top, width, height] = PLOT;
        let highest =
            self.lines.iter().flat_map(|line| line.1).fold(self.bound.1, |most, point| most.max(point.1)).max(1.0);
        let ticks: Vec<f64> = if self.logarithmic {
            (0..=highest.log10().floor() as i32 + 1).map(|power| 10_f64.powi(power)).collect()
        } else {
            let step = 10_f64.powf(highest.log10().floor()).min(10_f64.powf((highest / 2.0).log10().floor()) * 5.0);
            (0..=(highest / step) as i32 + 1).map(|tick| f64::from(tick) * step).collect()
        };
        let scale = |value: f64| if self.logarithmic { value.max(1.0).log10() } else { value };
        let (x_end, y_end) = (self.x_labels[self.x_labels.len() - 1].0, scale(ticks[ticks.len() - 1]));
        let (x, y) =
            (|at: f64| left + width * (at / x_end).min(1.0), |value| top + height * (1.0 - scale(value) / y_end));

        write!(page, r#"<h2>{0}</h2><svg viewBox="0 0 860 270" role="img" aria-label="{0}">"#, self.title)?;
        for &tick in &ticks {
            write!(page, r##"<path d="M{left} {:.1}h{width}" stroke="#e2e8f0"/>"##, y(tick))?;
            write!(page, r#"<text x="{}" y="{:.1}" text-anchor="end">{tick}</text>"#, left - 8.0, y(tick) + 4.0)?;
        }
        for (at, label) in &self.x_labels {
            write!(page, r#"<text x="{:.1}" y="260" text-anchor="middle">{label}</text>"#, x(*at))?;
        }
        write!(
            page,
            r##"<path d="M{left} {:.1}h{width}" stroke="#dc2626" stroke-dasharray="6 4"/>"##,
            y(self.bound.1)
        )?;
        write!(page, r#"<text x="{left}" y="14"><tspan fill="crimson">╌ {}</tspan>"#, self.bound.0)?;
        for ((name, _), colour) in self.lines.iter().zip(COLOURS) {
            write!(page, r#"<tspan dx="20" fill="{colour}">━ {name}</tspan>"#)?;
        }
        page.push_str("</text>");
        for ((_, points), colour) in self.lines.iter().zip(COLOURS) {
            write!(page, r#"<polyline fill="none" stroke="{colour}" stroke-width="2" points=""#)?;
            points.iter().try_for_each(|(at, value)| write!(page, "{:.1},{:.1} ", x(*at), y(*value)))?;
            page.push_str(r#""/>"#);
        }
        page.write_str("</svg>")
    }
}

impl Report {
    pub fn html(&self) -> String {
        let (verdict, colour) = if self.passed { ("passed", "#15803d") } else { ("failed", "#dc2626") };
        // A failure's text comes from the server.
        let summary = self.to_string().replace('&', "&amp;").replace('<', "&lt;");
        let mut page = format!(
            r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Hexwake load test: {verdict}</title><style>{STYLE}</style><h1 style="color:{colour}">The load test {verdict}</h1>
<p>{} events a second for {} s, from {} objects. Scenario {:?}, seed {}.</p><pre>{summary}</pre>"#,
            self.target_rate, self.duration_s, self.objects, self.scenario, self.seed
        );
        let (series, slo) = (&self.series, ("SLO", self.slo_ms));
        let seconds = || {
            (0..=5).map(|fifth| self.duration_s * f64::from(fifth) / 5.0).map(|at| (at, format!("{at:.1} s"))).collect()
        };
        let nines = (0..).zip(["0", "p90", "p99", "p99.9", "p99.99"]).map(|(at, label)| (f64::from(at), label.into()));
        let charts = [
            Chart {
                title: "Events a second",
                x_labels: seconds(),
                lines: vec![("sent", &series.rate)],
                bound: ("target", self.target_rate as f64),
                logarithmic: false,
            },
            Chart {
                title: "The slowest of each moment, in ms",
                x_labels: seconds(),
                lines: vec![("freshness", &series.slowest_ms[0]), ("queries", &series.slowest_ms[1])],
                bound: slo,
                logarithmic: true,
            },
            Chart {
                title: "Percentiles, in ms",
                x_labels: nines.collect(),
                lines: vec![("freshness", &series.curves_ms[0]), ("queries", &series.curves_ms[1])],
                bound: slo,
                logarithmic: true,
            },
        ];
        charts.iter().try_for_each(|chart| chart.draw(&mut page)).expect("a string takes any write");
        page + "</html>\n"
    }
}
