# tokenmill run configs/train_tokenizer.yaml
# The keys are the flags of `tokenmill train --help`.
job: train
inputs: samples/corpus/*.jsonl
algorithm: byte-bpe
vocab_size: 500
split_pattern: llama3
special_token: ["<|endoftext|>", "<|pad|>"]
output: out/trained
