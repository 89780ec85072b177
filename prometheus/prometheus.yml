global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: hexwake-ingest
    static_configs:
      - targets: ["ingest:7702"]
  - job_name: hexwake-query
    static_configs:
      - targets: ["query:7700"]
  # It is up only during a load test.
  - job_name: hexwake-loadgen
    static_configs:
      - targets: ["loadgen:7703"]
