//! The shipped alerts and dashboard, against the metrics that the daemon has.

use serde_json::Value;

use crate::support::*;

const ALERTS: &str = include_str!("../../../../configs/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../configs/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../../docs/daemon.md");

/// The queries of the dashboard's panels.
pub fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = DASHBOARD.parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn every_query_names_a_metric_and_every_metric_is_in_the_manual() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("").await;
    daemon.connect().await.prove("", &sample(WINDOW, 1)).await;
    let metrics = daemon.get("/metrics").1;
    let words = |text: &'static str| text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let named: Vec<_> =
        words(ALERTS).chain(words(DASHBOARD)).filter(|it| it.starts_with("cuzk_")).collect();
    assert!(named.len() > 20 && dashboard_queries().iter().all(|query| query.contains("cuzk_")));
    for name in named {
        assert!(metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "{name}");
    }
    // A misspelt value of a label would match nothing, and never fire.
    for label in ["proof_kind", "reason", "state", "le"] {
        let matchers = ["=\"", "=~\"", "!~\""].map(|operator| format!("{label}{operator}"));
        for after in matchers.iter().flat_map(|matcher| ALERTS.split(matcher).skip(1)) {
            // Prometheus 3 writes a bucket's bound as 4.0.
            for value in after.split('"').next().unwrap().split('|') {
                assert_says(&metrics, &format!("{label}=\"{}\"", value.trim_end_matches(".0")));
            }
        }
    }
    for family in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE cuzk_")) {
        let name = family.split(' ').next().unwrap();
        assert!(MANUAL.contains(&format!("`{name}`")), "docs/daemon.md lacks {name}");
    }
}
