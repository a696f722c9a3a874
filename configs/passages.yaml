# Passages for retrieval ("chunking"): each fits the model's budget, and repeats the end of the one before.
job: passages
inputs: samples/corpus/*.jsonl
tokenizer: samples/tokenizer.json
output: out/passages
keep: [id]
max_tokens: 64
overlap: 16
