# Build a vocabulary of words, and write the corpus as its ids. From the repository's root, with the `yaml` extra:
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file pipelines/build_vocab.yaml --runner FnApiRunner
pipeline:
  transforms:
    - type: ReadCorpus
      config:
        inputs: samples/corpus
    - type: Tokenize
      input: ReadCorpus
      config:
        tokenizer: whitespace
    - type: CountTokens
      input: Tokenize
    - type: BuildVocab
      input: CountTokens
      config:
        min_count: 2
    - type: WriteVocab
      input: BuildVocab
      config:
        output: out/beam-yaml-vocab
    - type: ApplyVocab
      input:
        records: Tokenize
        vocab: WriteVocab
    - type: WriteShards
      input: ApplyVocab
      config:
        output: out/beam-yaml-ids

providers:
  - include: ../transforms/providers.yaml
