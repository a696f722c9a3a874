# From the repository's root, with the `yaml` extra installed:
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file pipelines/train_tokenizer.yaml --runner FnApiRunner
pipeline:
  type: chain
  transforms:
    - type: ReadCorpus
      config:
        inputs: samples/corpus
    - type: TrainTokenizer
      config:
        algorithm: byte-bpe
        vocab_size: 400
    - type: WriteTokenizer
      config:
        output: out/beam-yaml-tokenizer

providers:
  - include: ../transforms/providers.yaml
