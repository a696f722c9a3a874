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
