"""Writes sample records with Confluent's serializers, which register their schemas as they go.

The arguments are the registry's URL, and `prefix` or `header` for where the schema is named. It
prints a JSON object: a sample's name to its bytes and its headers, in base64.
"""

import base64
import datetime as dt
import json
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, json_format, message_factory

PROTOS = Path(__file__).parent / "protos"
IN_HEADER = sys.argv[2] == "header"
CONF = {"schema.id.serializer": header_schema_id_serializer} if IN_HEADER else {}

Serializer = Callable[..., bytes | None]
# A name, a serializer, and what it is to write.
Samples = Iterator[tuple[str, Serializer, Any]]


def record(name: str, **fields: object) -> str:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed})


def refer(client: SchemaRegistryClient, name: str, schema: Schema) -> SchemaReference:
    client.register_schema(name, schema)
    return SchemaReference(name, name, 1)


def avro(client: SchemaRegistryClient) -> Samples:
    country = Schema(record("shop.Country", code="string"), "AVRO")
    address = Schema(
        record("shop.Address", city="string", country="shop.Country"),
        "AVRO",
        [refer(client, "shop.Country", country)],
    )
    text = record(
        "shop.Order",
        id="long",
        note=["null", "string"],
        coupon=["null", "string"],
        ship_to=["null", "shop.Address"],
        state={"type": "enum", "name": "State", "symbols": ["OPEN", "PAID"]},
        counts={"type": "map", "values": {"type": "array", "items": ["int", "string"]}},
        total={"type": "bytes", "logicalType": "decimal", "precision": 22, "scale": 2},
        day={"type": "int", "logicalType": "date"},
        at={"type": "long", "logicalType": "timestamp-millis"},
        trace={"type": "string", "logicalType": "uuid"},
    )
    schema = Schema(text, "AVRO", [refer(client, "shop.Address", address)])
    order = {
        "id": 2**53 + 1,
        "note": "é\n",
        "coupon": None,
        "ship_to": {"city": "Oslo", "country": {"code": "NO"}},
        "state": "PAID",
        "counts": {"a": [-1, "two"]},
        "total": Decimal("-12345678901234567890.12"),
        "day": dt.date(2024, 2, 29),
        "at": dt.datetime(2024, 2, 29, 12, 30, 5, 250_000, dt.UTC),
        "trace": uuid.UUID("0b9f5c1e-7a54-4c3b-9d2e-6f1a8b7c4d3e"),
    }
    yield "avro-value", AvroSerializer(client, schema, conf=CONF), order
    yield "avro-key", AvroSerializer(client, '"string"', conf=CONF), "order-1"


def protobuf(client: SchemaRegistryClient) -> Samples:
    with tempfile.NamedTemporaryFile() as compiled:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
        subprocess.run(
            [*protoc, f"--descriptor_set_out={compiled.name}", "shop/order.proto"],
            cwd=PROTOS,
            check=True,
        )
        files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file
    pool: Any = message_factory.GetMessages(files)["shop.Order"].DESCRIPTOR.file.pool
    line = {"sku": "tea", "unit_price": {"currency_code": "NOK", "cents": 2**53 + 1}}
    order = {
        "state": 1,
        "lines": [line],
        "placed_at": "2024-02-29T13:30:05.25+01:00",
        "held_for": "1.5s",
        "coupon": "SPRING",
        "extra": {"gift": [True, None]},
        "counts": {"a": -1},
        "signature": "/wA=",
    }
    messages: list[tuple[str, str, dict[str, Any]]] = [
        ("protobuf-key", "shop.OrderKey", {"id": "order-2"}),
        ("protobuf-value", "shop.Order", order),
        ("nested-value", "shop.Order.Line", line),
        ("empty-key", "shop.OrderKey", {}),
        ("empty-value", "shop.OrderKey", {}),
    ]
    # Confluent's server hands out source, whatever it was given, and Apicurio what it was given.
    money = Schema((PROTOS / "shop/money.proto").read_text(), "PROTOBUF")
    client.register_schema("money", money)
    imports = [SchemaReference("shop/money.proto", "money", 1)]
    source = Schema((PROTOS / "shop/order.proto").read_text(), "PROTOBUF", imports)
    for name, kind, fields in messages:
        cls = message_factory.GetMessageClass(pool.FindMessageTypeByName(kind))
        message = json_format.ParseDict(fields, cls())
        serializer = ProtobufSerializer(cls, client, conf=CONF)
        yield f"compiled.{name}", serializer, message
        yield name, under(client.register_schema(name, source), serializer), message


def under(schema_id: int, serializer: Serializer) -> Serializer:
    """The same bytes, with the id of another spelling of their schema."""
    if IN_HEADER:
        return serializer
    return lambda *args: b"\0" + schema_id.to_bytes(4) + (serializer(*args) or b"")[5:]


def described(title: str, **keywords: object) -> str:
    draft = "http://json-schema.org/draft-07/schema#"
    return json.dumps({"$schema": draft, "title": title, **keywords})


def json_schema(client: SchemaRegistryClient) -> Samples:
    customer = Schema(described("Customer", required=["name"]), "JSON")
    text = described("Order", properties={"customer": {"$ref": "customer.json"}})
    schema = Schema(text, "JSON", [refer(client, "customer.json", customer)])
    order = {"id": 2**53 + 1, "customer": {"name": "Åse"}}
    yield "json-value", JSONSerializer(schema, client, conf=CONF), order
    key = described("Key", type="integer")
    yield "json-key", JSONSerializer(key, client, conf=CONF), 3


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def main(url: str) -> None:
    client = SchemaRegistryClient({"url": url})
    written = {}
    for samples in (avro, protobuf, json_schema):
        for name, serializer, value in samples(client):
            topic, field = name.split("-")
            headers: list[tuple[str, Any]] = []
            context = SerializationContext(topic, MessageField(field), headers)
            data = serializer(value, context) or b""
            written[name] = (encoded(data), {key: encoded(it) for key, it in headers})
    json.dump(written, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
