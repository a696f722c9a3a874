"""Cut documents into passages, and embed each with RunInference. With no flags it runs on the samples.

It needs onnxruntime, and downloads the model (90 MB) from the Hugging Face Hub.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import onnxruntime
import pyarrow as pa
from apache_beam.ml.inference.base import ModelHandler, RunInference
from example_flags import parse
from huggingface_hub import hf_hub_download

from tokenmill.transforms import CutPassages, ReadCorpus, ToDicts

Passage = dict[str, Any]
COLUMNS = {"id": pa.string(), "start": pa.int32(), "end": pa.int32(), "text": pa.string()}
SCHEMA = pa.schema(COLUMNS | {"embedding": pa.list_(pa.float32())})


class Embedder(ModelHandler[Passage, Passage, onnxruntime.InferenceSession]):
    """Adds an embedding to each passage. The ids come with the passage, so nothing is tokenized again or cut off."""

    def __init__(self, model: str) -> None:
        super().__init__()
        self._model = model

    def load_model(self) -> onnxruntime.InferenceSession:
        return onnxruntime.InferenceSession(hf_hub_download(self._model, "onnx/model.onnx"))

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"max_batch_size": 32}

    def run_inference(
        self, batch: Sequence[Passage], model: onnxruntime.InferenceSession, inference_args: Any = None
    ) -> Iterator[Passage]:
        lengths = np.array([passage["token_count"] for passage in batch])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate([passage["input_ids"] for passage in batch])
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        # This model's embedding is the mean of its tokens' vectors, scaled to a length of 1.
        vectors = (model.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        for passage, vector in zip(batch, vectors.tolist(), strict=True):
            yield passage | {"embedding": vector}


def main(argv: list[str] | None = None) -> None:
    defaults = {"input": "samples/corpus/*.jsonl", "model": "Xenova/all-MiniLM-L6-v2", "output": "out/embeddings"}
    flags, pipeline = parse(__doc__, argv, max_tokens=256, overlap=0, **defaults)
    with pipeline:
        (
            pipeline
            | ReadCorpus(flags.input, keep=["id"], keep_type={"id": "string"})
            | CutPassages(flags.model, max_tokens=flags.max_tokens, overlap=flags.overlap, ids=True)
            | ToDicts()
            | RunInference(Embedder(flags.model))
            | beam.io.WriteToParquet(f"{flags.output}/part", SCHEMA, file_name_suffix=".parquet")
        )


if __name__ == "__main__":
    main()
