"""Prints a topic's messages as JSON, decoded by Confluent's deserialisers.

Usage: confluent_reader.py BROKERS REGISTRY TOPIC
"""

import base64
import datetime
import decimal
import functools
import json
import sys
import tempfile
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, TopicPartition, schema_registry
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    timestamp_pb2,
)
from google.type import date_pb2
from grpc_tools import protoc

BROKERS, URL, TOPIC = sys.argv[1:]
REGISTRY = schema_registry.SchemaRegistryClient({"url": URL})


def message_class(text: str) -> type:
    """Compiles a schema with protoc, and returns its first message."""
    known = descriptor_pb2.FileDescriptorSet()
    for module in (decimal_pb2, duration_pb2, timestamp_pb2, date_pb2):
        module.DESCRIPTOR.CopyToProto(known.file.add())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "known").write_bytes(known.SerializeToString())
        (folder / "table.proto").write_text(text)
        flags = [
            f"-I{folder}",
            f"--descriptor_set_in={folder}/known",
            f"-o{folder}/out",
        ]
        if protoc.main(["protoc", *flags, "table.proto"]):
            raise ValueError(f"protoc refuses:\n{text}")
        own = descriptor_pb2.FileDescriptorSet.FromString(
            (folder / "out").read_bytes()
        ).file[0]
    pool = descriptor_pool.DescriptorPool()
    for file in (*known.file, own):
        pool.Add(file)
    first = pool.FindMessageTypeByName(f"{own.package}.{own.message_type[0].name}")
    return message_factory.GetMessageClass(first)


@functools.cache
def deserializer(schema_id: int):
    text = REGISTRY.get_schema(schema_id).schema_str
    if text.lstrip().startswith("{"):
        return AvroDeserializer(REGISTRY)
    return ProtobufDeserializer(message_class(text), {"use.deprecated.format": False})


def plain(value):
    """The same JSON for a value from either format."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, (datetime.date, datetime.time, decimal.Decimal)):
        return str(value)
    if not hasattr(value, "DESCRIPTOR"):
        return value
    match value.DESCRIPTOR.full_name:
        case "confluent.type.Decimal":
            return str(
                decimal.Decimal(
                    f"{int.from_bytes(value.value, signed=True)}e-{value.scale}"
                )
            )
        case "google.protobuf.Timestamp":
            return str(value.ToDatetime(datetime.UTC))
        case "google.protobuf.Duration":
            return value.ToMicroseconds()
        case "google.type.Date":
            return str(datetime.date(value.year, value.month, value.day))
    return {
        field.name: None
        if field.has_presence and not value.HasField(field.name)
        else plain(getattr(value, field.name))
        for field in value.DESCRIPTOR.fields
    }


def decoded(data: bytes | None, part: str):
    if data is None:
        return None
    return plain(
        deserializer(int.from_bytes(data[1:5]))(data, SerializationContext(TOPIC, part))
    )


def main() -> None:
    consumer = Consumer(
        {"bootstrap.servers": BROKERS, "group.id": "peer", "enable.partition.eof": True}
    )
    consumer.assign([TopicPartition(TOPIC, 0, 0)])
    while not (message := consumer.poll(60)).error():
        key, value = decoded(message.key(), "key"), decoded(message.value(), "value")
        print(json.dumps({"topic": TOPIC, "key": key, "value": value}))
    if message.error().code() != KafkaError._PARTITION_EOF:
        raise OSError(message.error())


main()
