"""A small schema registry, by Confluent's REST API, and producers that use Confluent's own serializers.

registry.py serve PORT DIR       with TLS and a password. It gives no schema by id while DIR/down exists
registry.py produce PORT DIR BROKERS first|evolved
"""

import base64
import json
import ssl
import sys
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

PORT, DIR = int(sys.argv[2]), Path(sys.argv[3])
SENT = datetime(2024, 3, 15, 10, 20, 30, tzinfo=UTC)
schemas, subjects = [], {}


class Registry(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        if self.headers.get("authorization") != "Basic " + base64.b64encode(b"fleet:p@ss").decode():
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if self.path.startswith("/schemas/") and (DIR / "down").exists():
            return 503, {"error_code": 50003, "message": "No leader"}

        def described(subject, number):
            return schemas[number - 1] | {
                "subject": subject,
                "id": number,
                "version": subjects[subject].index(number) + 1,
            }

        if body:
            body = {
                key: body[key]
                for key in ["schema", "schemaType", "references"]
                if body.get(key) not in (None, "AVRO", [])
            }
        match self.command, [unquote(part) for part in urlparse(self.path).path.split("/")[1:]]:
            case "POST", ["subjects", subject, *_]:
                if body not in schemas:
                    schemas.append(body)
                number = schemas.index(body) + 1
                subjects.setdefault(subject, []).append(number)
                return 200, described(subject, number)
            case "GET", ["schemas", "ids", number] if int(number) <= len(schemas):
                return 200, schemas[int(number) - 1]
            case "GET", ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case "GET", ["subjects", subject, "versions", version]:
                return 200, described(subject, subjects[subject][int(version) - 1])
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def do_GET(self):
        status, answer = self.answer()
        self.send_response(status)
        self.send_header("content-type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET


def serve():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(DIR / "cert", DIR / "key")
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Registry)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.serve_forever()


def avro(client, more_fields):
    degrees = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 6}
    gps = {"type": "record", "name": "geo.Gps", "fields": [{"name": name, "type": degrees} for name in ["lat", "lon"]]}
    client.register_schema("geo/gps", Schema(json.dumps(gps), "AVRO"))
    types = {
        "vehicle": {"type": "string", "logicalType": "uuid"},
        "sent": {"type": "long", "logicalType": "timestamp-micros"},
        "gps": "geo.Gps",
        "note": ["null", "string"],
        "day": {"type": "int", "logicalType": "date"},
        "state": {"type": "enum", "name": "State", "symbols": ["FREE", "BUSY"]},
        "doors": {"type": "map", "values": {"type": "array", "items": "boolean"}},
    } | more_fields
    report = {"type": "record", "name": "Report", "fields": [{"name": name, "type": it} for name, it in types.items()]}
    return AvroSerializer(client, Schema(json.dumps(report), "AVRO", [SchemaReference("geo.Gps", "geo/gps", 1)]))


PLACE = """name: "place.proto" package: "fleet" syntax: "proto3" message_type { name: "Place"
    field { name: "lat" number: 1 type: TYPE_DOUBLE label: LABEL_OPTIONAL }
    field { name: "lon" number: 2 type: TYPE_DOUBLE label: LABEL_OPTIONAL } }"""
REPORT = """name: "report.proto" package: "fleet" syntax: "proto3"
    dependency: ["place.proto", "google/protobuf/timestamp.proto"] message_type { name: "Other" }
    message_type { name: "Outer" nested_type { name: "Report"
        field { name: "id" number: 1 type: TYPE_UINT64 label: LABEL_OPTIONAL }
        field { name: "time" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
        field { name: "gps" number: 3 type: TYPE_MESSAGE type_name: ".fleet.Place" label: LABEL_OPTIONAL }
        field { name: "speed" number: 4 type: TYPE_FLOAT label: LABEL_OPTIONAL } } }"""
# As a real registry hands a schema back.
REPORT_AS_TEXT = """syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "google/type/latlng.proto";
    import "google/type/datetime.proto"; import "google/type/timeofday.proto"; import "google/type/money.proto";
    import "google/type/date.proto"; import "google/type/decimal.proto"; import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    message Report { uint64 id = 1; google.protobuf.Timestamp time = 2; Gps gps = 3; float speed = 4; }
    message Gps { double lat = 1; double lon = 2; }"""


def produce(brokers, which):
    options = {"basic.auth.user.info": "fleet:p@ss", "ssl.ca.location": str(DIR / "cert")}
    client = SchemaRegistryClient({"url": f"https://127.0.0.1:{PORT}", **options})
    producer = Producer({"bootstrap.servers": brokers})

    def send(topic, serializer, value, key=None):
        producer.produce(topic, serializer(value, SerializationContext(topic, MessageField.VALUE)), key, partition=0)

    gps = {"lat": Decimal("-33.450100"), "lon": Decimal("-70.660100")}
    report = {"sent": SENT, "gps": gps, "note": None, "day": date(2024, 3, 15), "state": "BUSY", "doors": {"a": [True]}}
    if which == "evolved":
        send("avro", avro(client, {"speed": "float"}), report | {"vehicle": uuid.UUID(int=2), "speed": 8.1})
        producer.flush()
        return
    send("avro", avro(client, {}), report | {"vehicle": uuid.UUID(int=1)})

    key = AvroSerializer(client, '"string"')("j7", SerializationContext("json", MessageField.KEY))
    any_object = JSONSerializer('{"title": "Fix", "type": "object"}', client)
    send("json", any_object, {"lat": -33.4501, "lon": -70.6601, "ts": SENT.isoformat()}, key)

    files = [text_format.Parse(text, descriptor_pb2.FileDescriptorProto()) for text in [PLACE, REPORT]]
    (DIR / "descriptors").write_bytes(descriptor_pb2.FileDescriptorSet(file=files).SerializeToString())
    time = timestamp_pb2.Timestamp(seconds=int(SENT.timestamp()))
    for file in files:
        descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    of_reports = message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName("fleet.Outer.Report"))
    first, second, third = (of_reports(id=it, time=time, gps={"lat": -33.4501, "lon": -70.6601}) for it in [1, 2, 3])
    send("protobuf", ProtobufSerializer(of_reports, client), first)
    number = client.register_schema("text", Schema(REPORT_AS_TEXT, "PROTOBUF"))
    producer.produce("protobuf", b"\0" + number.to_bytes(4) + b"\0" + second.SerializeToString(), partition=0)
    producer.produce("own", third.SerializeToString())
    producer.flush()


if sys.argv[1] == "serve":
    serve()
else:
    produce(*sys.argv[4:])
