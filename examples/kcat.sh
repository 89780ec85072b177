#!/bin/sh
# Usage: sh kcat.sh [BROKERS]. Each line becomes one record.
set -eu

printf '{"kind":"taxi","id":"kcat/1","lat":35.6817,"lon":139.7639,"ts":%s,"speed":8.5}\n' "$(date +%s)" |
    kcat -P -b "${1:-127.0.0.1:9092}" -t positions
