# Extractive question answering: the question beside each window of its context, with the answer's token positions.
job: tokenize
inputs: samples/examples/questions.jsonl
tokenizer: samples/tokenizer.json
output: out/questions
keep: [id]
text_column: question
pair_column: context
answer_column: answers
max_length: 96
overlap: 32
pad: true
pad_token: <|endoftext|>
