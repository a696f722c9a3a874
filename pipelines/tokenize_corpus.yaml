# From the repository's root, with the `yaml` extra installed:
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file pipelines/tokenize_corpus.yaml --runner FnApiRunner
pipeline:
  type: chain
  transforms:
    - type: ReadCorpus
      config:
        inputs: samples/corpus
        keep: [id]
    - type: Tokenize
      config:
        tokenizer: samples/tokenizer.json
        append_eos: true
    - type: WriteShards
      config:
        output: out/beam-yaml

providers:
  - include: ../transforms/providers.yaml
