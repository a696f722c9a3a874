"""The fields of a SentencePiece model file that we read.

The library's own `sentencepiece_model_pb2` loads only with the newest protobuf, which TensorFlow does not allow. Fields
that are not named here survive parsing and serializing.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_DEFINITION = """
name: "model.proto"
message_type {
  name: "TrainerSpec"
  enum_type {
    name: "ModelType"
    value { name: "UNIGRAM" number: 1 } value { name: "BPE" number: 2 }
    value { name: "WORD" number: 3 } value { name: "CHAR" number: 4 }
  }
  field { name: "model_type" number: 3 type: TYPE_ENUM type_name: ".TrainerSpec.ModelType" }
  field { name: "treat_whitespace_as_suffix" number: 24 type: TYPE_BOOL }
  field { name: "byte_fallback" number: 35 type: TYPE_BOOL }
  field { name: "unk_id" number: 40 type: TYPE_INT32 }
  field { name: "unk_surface" number: 44 type: TYPE_STRING default_value: " \u2047 " }
  field { name: "unk_piece" number: 45 type: TYPE_STRING default_value: "<unk>" }
  field { name: "bos_piece" number: 46 type: TYPE_STRING default_value: "<s>" }
  field { name: "eos_piece" number: 47 type: TYPE_STRING default_value: "</s>" }
  field { name: "pad_piece" number: 48 type: TYPE_STRING default_value: "<pad>" }
}
message_type {
  name: "NormalizerSpec"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
  field { name: "add_dummy_prefix" number: 3 type: TYPE_BOOL default_value: "true" }
  field { name: "remove_extra_whitespaces" number: 4 type: TYPE_BOOL default_value: "true" }
  field { name: "escape_whitespaces" number: 5 type: TYPE_BOOL default_value: "true" }
}
message_type {
  name: "ModelProto"
  nested_type {
    name: "SentencePiece"
    enum_type {
      name: "Type"
      value { name: "NORMAL" number: 1 } value { name: "UNKNOWN" number: 2 } value { name: "CONTROL" number: 3 }
      value { name: "USER_DEFINED" number: 4 } value { name: "UNUSED" number: 5 } value { name: "BYTE" number: 6 }
    }
    field { name: "piece" number: 1 type: TYPE_STRING }
    field { name: "score" number: 2 type: TYPE_FLOAT }
    field { name: "type" number: 3 type: TYPE_ENUM type_name: ".ModelProto.SentencePiece.Type" }
  }
  field { name: "pieces" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".ModelProto.SentencePiece" }
  field { name: "trainer_spec" number: 2 type: TYPE_MESSAGE type_name: ".TrainerSpec" }
  field { name: "normalizer_spec" number: 3 type: TYPE_MESSAGE type_name: ".NormalizerSpec" }
  field { name: "denormalizer_spec" number: 5 type: TYPE_MESSAGE type_name: ".NormalizerSpec" }
}
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_DEFINITION, descriptor_pb2.FileDescriptorProto()))
ModelProto: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("ModelProto"))
NormalizerSpec: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("NormalizerSpec"))
