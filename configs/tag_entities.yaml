# Token classification: character spans become a BIO tag for each token.
job: tokenize
inputs: samples/examples/entities.jsonl
tokenizer: samples/tokenizer.json
output: out/entities
keep: [id]
span_column: entities
labels: [PER, LOC, ORG]
max_length: 128
attention_mask: true
