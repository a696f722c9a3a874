# tokenmill's transforms for Beam YAML. A pipeline takes them in with
#
#   providers:
#     - include: path/to/providers.yaml
#
# and each transform's config holds its Python keyword arguments.
- type: python
  config: {}
  transforms:
    ReadCorpus: tokenmill.transforms.ReadCorpus
    Tokenize: tokenmill.transforms.Tokenize
    WriteShards: tokenmill.transforms.WriteShards
    CountTokens: tokenmill.transforms.CountTokens
    BuildVocab: tokenmill.transforms.BuildVocab
    ApplyVocab: tokenmill.transforms.ApplyVocab
    TrainTokenizer: tokenmill.transforms.TrainTokenizer
    WriteVocab: tokenmill.transforms.WriteVocab
    WriteTokenizer: tokenmill.transforms.WriteTokenizer
