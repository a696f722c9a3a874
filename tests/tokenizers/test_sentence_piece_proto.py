import pytest

from tokenmill.tokenizers.sentence_piece_proto import ModelProto


def differences(ours, theirs):
    for field in ours.fields:
        other = theirs.fields_by_name[field.name]
        enums = [one.enum_type and {v.name: v.number for v in one.enum_type.values} for one in (field, other)]
        if (field.number, field.type, field.default_value, enums[0]) != (
            other.number,
            other.type,
            other.default_value,
            enums[1],
        ):
            yield field.name
        if field.message_type:
            yield from differences(field.message_type, other.message_type)


def test_each_field_is_as_the_library_defines_it():
    try:
        from sentencepiece import sentencepiece_model_pb2
    except Exception:
        pytest.skip("the library's definition does not load with this protobuf")
    assert list(differences(ModelProto.DESCRIPTOR, sentencepiece_model_pb2.ModelProto.DESCRIPTOR)) == []
