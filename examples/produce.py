"""Usage: pip install confluent-kafka; python3 produce.py [BROKERS]"""

import json
import sys
import time

from confluent_kafka import KafkaError, KafkaException, Message, Producer


def check(error: KafkaError | None, _record: Message) -> None:
    if error is not None:
        raise KafkaException(error)


brokers = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092"
producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
event = {
    "kind": "taxi",
    "id": "python/1",
    "lat": 35.6817,
    "lon": 139.7639,
    "ts": time.time(),
    "speed": 8.5,
}
producer.produce("positions", json.dumps(event).encode(), on_delivery=check)
# A producer that ends without this drops what it has not sent.
if producer.flush(30) > 0:
    sys.exit(f"Kafka at {brokers} did not acknowledge the event")
