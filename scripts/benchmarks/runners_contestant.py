"""One side of a comparison in the `runners` benchmark, in a process of its own. It prints its figures as JSON."""

import json
import resource
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import tokenmill
from benchmarks.harness import MB, ROOT


def runner(name: str, model: str, scratch: str, *inputs: str) -> dict[str, float]:
    sys.path.append(str(ROOT / "tests"))
    from support.engines import started

    def job(label: str, files: tuple[str, ...], **options: object) -> float:
        began = time.perf_counter()
        config = tokenmill.TokenizeJob(inputs=files, tokenizer=model, output=f"{scratch}/{label}", **where, **options)
        tokenmill.run_tokenize(config)
        return time.perf_counter() - began

    small, corpus = inputs[:2], inputs[2:]
    began = time.perf_counter()
    with ExitStack() as stack:
        where: dict[str, object] = {"workers": 2}
        if name == "local":
            from tokenmill.pipelines import running
            from tokenmill.runners import pool

            pool.SMALL_JOB_BYTES = running.SMALL_JOB_BYTES = 0  # or its start-up would leave out the worker processes
        else:
            where = {"runner": name, "beam_options": stack.enter_context(started(name, Path(scratch))).flags}
        job("first", small, chunk_size="4kB")
        first = time.perf_counter() - began
        start_up = min(job(f"small-{turn}", small, chunk_size="4kB") for turn in range(2))
        return {"first": first, "start-up": start_up, "whole": min(job(f"whole-{turn}", corpus) for turn in range(2))}


def strings(side: str, model: str, corpus: str, length: str) -> float:
    """MB of text a second, from the first element to the last result, so that neither side's loading counts."""
    import apache_beam as beam
    import tokenizers

    from tokenmill.transforms import Tokenize

    class ByHand(beam.DoFn):
        def setup(self):
            self._tokenizer = tokenizers.Tokenizer.from_file(model)

        def process(self, text):
            encoding = self._tokenizer.encode(text)
            yield {"text": text, "input_ids": encoding.ids, "offsets": encoding.offsets}

    class Source(beam.DoFn):
        def process(self, _):
            with open(corpus, "rb") as lines:
                texts = [json.loads(line)["text"] for line in lines]
            if step := int(length):
                texts = [text[at : at + step] for text in texts for at in range(0, len(text), step)]
            sys.timing = [sum(len(text.encode()) for text in texts), time.perf_counter(), None]
            yield from texts

    class Sink(beam.DoFn):
        def process(self, _):
            pass

        def finish_bundle(self):
            sys.timing[2] = time.perf_counter()

    if side == "ours":
        (tokenizer := tokenmill.load(model)).encode_arrow(["load " * 500_000])  # enough to load the kernels
    with beam.Pipeline("FnApiRunner") as p:
        tokenize = Tokenize(tokenizer) if side == "ours" else beam.ParDo(ByHand())
        p | beam.Impulse() | beam.ParDo(Source()) | tokenize | beam.ParDo(Sink())
    size, began, ended = sys.timing  # Beam copies each DoFn, but not a module
    return size / MB / (ended - began)


def files(model: str, folder: str, output: str) -> dict[str, tuple[float, str]]:
    """The pipeline that a cluster gets, on the in-memory runner, so the memory is the driver's and a worker's."""
    import apache_beam as beam

    from tokenmill.transforms import ReadCorpus, TokenizeFiles

    began, pipeline = time.perf_counter(), beam.Pipeline("FnApiRunner")
    pipeline | TokenizeFiles(tokenmill.TokenizeJob(inputs=folder, tokenizer=model, output=output))
    figures = {"`TokenizeFiles`: listing, planning and staging": (time.perf_counter() - began, "s")}
    figures["`TokenizeFiles`: its graph"] = pipeline.to_runner_api().ByteSize() / 1000, "kB"
    pipeline.run().wait_until_finish()
    figures["`TokenizeFiles`: the whole job, on one worker"] = time.perf_counter() - began, "s"
    figures["`TokenizeFiles`: peak memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MiB"
    (pipeline := beam.Pipeline("FnApiRunner")) | ReadCorpus(folder)
    figures["`ReadCorpus`: its graph"] = pipeline.to_runner_api().ByteSize() / 1000, "kB"
    return figures


if __name__ == "__main__":
    print(json.dumps({"runner": runner, "strings": strings, "files": files}[sys.argv[1]](*sys.argv[2:])))
