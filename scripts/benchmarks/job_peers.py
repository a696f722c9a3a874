"""What people run instead of `tokenmill tokenize`. Each runs in its own environment, with two processes.

python job_peers.py PEER TOKENIZER_JSON OUTPUT INPUT...
"""

import os
import struct
import sys
from multiprocessing import get_context

WORKERS = 2


def run_datasets(tokenizer_file: str, output: str, inputs: list[str]) -> None:
    """Ids and offsets, in the columns that tokenmill writes. They stay in the Arrow files that `map` makes."""
    import datasets
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_file)

    def encode(texts: list[str]) -> dict[str, list[list[int]]]:
        encodings = tokenizer.encode_batch(texts)
        offsets = [encoding.offsets for encoding in encodings]
        return {
            "input_ids": [encoding.ids for encoding in encodings],
            "token_starts": [[start for start, _ in row] for row in offsets],
            "token_ends": [[end for _, end in row] for row in offsets],
        }

    corpus = datasets.Dataset.from_json(inputs, cache_dir=output)
    features = datasets.Features(dict.fromkeys(encode([]), datasets.List(datasets.Value("int32"))))
    corpus.map(
        encode,
        batched=True,
        input_columns="text",
        remove_columns=corpus.column_names,
        features=features,
        num_proc=WORKERS,
    )


def run_datatrove(tokenizer_file: str, output: str, inputs: list[str]) -> None:
    """Ids alone. It shares out whole files, and the inputs are all the files of one folder."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    steps = [
        JsonlReader(os.path.dirname(inputs[0])),
        DocumentTokenizer(output, tokenizer_name_or_path=tokenizer_file, eos_token=None, shuffle_documents=False),
    ]
    tasks = min(WORKERS, len(inputs))
    LocalPipelineExecutor(steps, tasks=tasks, workers=tasks, logging_dir=f"{output}/logs").run()


def run_gigatoken(tokenizer_file: str, output: str, inputs: list[str]) -> None:
    """Ids alone, as Parquet with the fastest settings that pyarrow has for them."""
    os.makedirs(output, exist_ok=True)
    with get_context("fork").Pool(WORKERS, _load_gigatoken, (tokenizer_file,)) as pool:
        pool.starmap(_encode_file, [(path, f"{output}/{index}.parquet") for index, path in enumerate(inputs)], 1)


def run_megatron(tokenizer_file: str, output: str, inputs: list[str]) -> None:
    """As Megatron-LM's preprocess_data_fast.py works: gigatoken's threads encode a whole file, and then it is written.

    This makes one pair of all the files, and spares itself the import of torch.
    """
    os.environ["RAYON_NUM_THREADS"] = str(WORKERS)
    import awkward
    import gigatoken
    import numpy as np

    tokenizer = gigatoken.Tokenizer(tokenizer_file)
    id_type, type_code = (np.uint16, 8) if tokenizer.vocab_size < 65_500 else (np.int32, 4)
    layout = awkward.to_layout(tokenizer.encode_files(gigatoken.JsonlFileSource(inputs)))
    bounds = np.asarray(layout.offsets).astype(np.int64)
    ids = np.asarray(layout.content.data)
    (ids.astype(id_type) if id_type is np.uint16 else ids).tofile(f"{output}/ids.bin")
    with open(f"{output}/ids.idx", "wb") as index:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, type_code, len(bounds) - 1, len(bounds)))
        for array in (np.diff(bounds).astype(np.int32), bounds[:-1] * id_type().itemsize, np.arange(len(bounds))):
            array.tofile(index)


def _load_gigatoken(tokenizer_file: str) -> None:
    import gigatoken

    global _tokenizer
    _tokenizer = gigatoken.Tokenizer(tokenizer_file)


def _encode_file(path: str, target: str) -> None:
    import awkward
    import gigatoken
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    layout = awkward.to_layout(_tokenizer.encode_files(gigatoken.JsonlFileSource([path]), parallel=False))
    ids = pa.LargeListArray.from_arrays(np.asarray(layout.offsets), np.asarray(layout.content.data).view(np.int32))
    pq.write_table(
        pa.table({"input_ids": ids}),
        target,
        compression="zstd",
        compression_level=1,
        use_dictionary=False,
        column_encoding={"input_ids.list.element": "BYTE_STREAM_SPLIT"},
        write_statistics=False,
    )


if __name__ == "__main__":
    globals()[f"run_{sys.argv[1]}"](sys.argv[2], sys.argv[3], sys.argv[4:])
