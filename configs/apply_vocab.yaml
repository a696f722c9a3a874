# tokenmill run configs/build_vocab.yaml && tokenmill run configs/apply_vocab.yaml
job: tokenize
inputs: samples/corpus/*.jsonl
tokenizer: whitespace
vocab: out/vocab/vocab.json
hash_buckets: 100
output: out/word-ids
