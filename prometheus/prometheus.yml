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
  # These are up only with their profiles, so no alert waits for them.
  - job_name: hexwake-cluster
    static_configs:
      - targets: ["node-1:7702", "node-2:7702", "node-3:7702", "cluster-query:7710"]
  - job_name: hexwake-loadgen
    static_configs:
      - targets: ["loadgen:7703"]
