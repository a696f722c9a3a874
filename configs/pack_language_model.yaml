# Language-model rows: documents joined by EOS and cut into rows of 128 tokens.
job: tokenize
inputs: samples/corpus
tokenizer: samples/tokenizer.json
output: out/packed
pack: 128
