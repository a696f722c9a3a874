# tokenmill's transforms for Beam YAML. A pipeline takes them in with
#
#   providers:
#     - include: path/to/providers.yaml
#
# and each transform's config holds its Python keyword arguments, or for a whole job, the job's options.
# ReadCorpus, Tokenize and CutPassages also take error_handling.
- type: python
  config: {}
  transforms:
    TokenizeFiles: tokenmill.transforms.beam_yaml.tokenize_files
    BuildVocabFromFiles: tokenmill.transforms.beam_yaml.build_vocab_from_files
    TrainTokenizerFromFiles: tokenmill.transforms.beam_yaml.train_tokenizer_from_files
    CompareTokenizers: tokenmill.transforms.beam_yaml.compare_tokenizers
    ReadCorpus: tokenmill.transforms.beam_yaml.read_corpus
    Tokenize: tokenmill.transforms.beam_yaml.tokenize
    CutPassages: tokenmill.transforms.beam_yaml.cut_passages
    WriteShards: tokenmill.transforms.WriteShards
    ToRows: tokenmill.transforms.ToRows
    ToDicts: tokenmill.transforms.ToDicts
    ToTFExamples: tokenmill.transforms.ToTFExamples
    CountTokens: tokenmill.transforms.CountTokens
    BuildVocab: tokenmill.transforms.BuildVocab
    ApplyVocab: tokenmill.transforms.ApplyVocab
    TrainTokenizer: tokenmill.transforms.TrainTokenizer
    WriteVocab: tokenmill.transforms.WriteVocab
    WriteTokenizer: tokenmill.transforms.WriteTokenizer
