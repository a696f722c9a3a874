"""Train a tiny model for one step with TRL's `SFTTrainer`, on packed chats just as tokenmill writes them.

    python scripts/check_sft_trainer.py PYTHON      # a Python that has torch and trl

It checks that the model gets the rows' own ids and labels, and that positions restart at each chat.
"""

import json
import math
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_rows(folder):
    sys.path.insert(0, str(ROOT / "tests"))
    from support.chats import generate_chats

    chats = generate_chats(random.Random(0), 240)[::6]
    Path(folder, "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    command = [sys.executable, "-m", "tokenmill", "tokenize", f"{folder}/chats.jsonl", "--tokenizer", MODEL]
    command += ["--chat-column", "messages", "--pack", "512", "--pack-whole", "--output", f"{folder}/rows"]
    subprocess.run(command, check=True)


def train(folder):
    import datasets
    import transformers
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    rows = datasets.load_dataset("parquet", data_files=f"{folder}/rows/*.parquet", split="train", cache_dir=folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
    settings = trl.SFTConfig(
        output_dir=f"{folder}/model",
        max_length=None,
        max_steps=1,
        per_device_train_batch_size=len(rows),
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    batches = []

    class Trainer(trl.SFTTrainer):
        def training_step(self, model, inputs, *others):
            batches.append({name: value.tolist() for name, value in inputs.items() if hasattr(value, "tolist")})
            return super().training_step(model, inputs, *others)

    loss = Trainer(model, settings, train_dataset=rows, processing_class=tokenizer).train().training_loss
    assert math.isfinite(loss) and loss > 0, loss

    (batch,) = batches
    seen = []
    for ids, labels, positions in zip(batch["input_ids"], batch["labels"], batch["position_ids"], strict=True):
        starts = [at for at, position in enumerate(positions) if position == 0]
        for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
            assert positions[start:stop] == list(range(stop - start))
            if trained := [label for label in labels[start:stop] if label != -100]:  # else it is the batch's padding
                seen.append((ids[start:stop], tokenizer.decode(trained)))
    wanted = []
    for line in Path(folder, "chats.jsonl").read_text().splitlines():
        messages = json.loads(line)["messages"]
        # A line break that starts an answer is in one token with the prompt's.
        answers = [message["content"] for message in messages if message["role"] == "assistant"]
        wanted.append((tokenizer.apply_chat_template(messages, return_dict=False), "<|im_end|>".join([*answers, ""])))
    assert sorted((ids, text.split()) for ids, text in seen) == sorted((ids, text.split()) for ids, text in wanted)
    print(f"One step on {len(rows)} rows, loss {loss:.2f}. Positions restart at each of the {len(seen)} chats.")


if __name__ == "__main__":
    if sys.argv[1] == "--train":
        train(sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            write_rows(scratch)
            subprocess.run([sys.argv[1], __file__, "--train", scratch], check=True)
