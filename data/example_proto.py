"""Declares the part of `tf.train.Example` that holds bytes, so that it needs no TensorFlow.

Protobuf still does the writing. Runs resume on a digest of the records, and the order in which
protobuf writes a map's keys differs among its implementations.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _declare_example() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    one, many = _Field.LABEL_OPTIONAL, _Field.LABEL_REPEATED
    values = file.message_type.add(name="BytesList")
    values.field.add(name="value", number=1, label=many, type=_Field.TYPE_BYTES)

    def add_message(parent: Any, name: str, number: int, label: int, kind: str) -> None:
        parent.field.add(
            name=name, number=number, label=label, type=_Field.TYPE_MESSAGE, type_name=kind
        )

    add_message(file.message_type.add(name="Feature"), "bytes_list", 1, one, ".BytesList")
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, label=one, type=_Field.TYPE_STRING)
    add_message(entry, "value", 2, one, ".Feature")
    add_message(features, "feature", 1, many, ".Features.FeatureEntry")
    add_message(file.message_type.add(name="Example"), "features", 1, one, ".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _declare_example()
