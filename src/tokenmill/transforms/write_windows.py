"""Write an unbounded collection: a folder of shards for each window.

The window becomes a key in the global window, where no row is ever late. Rows wait in the runner's state, and the
number of the next shard is state too, so that both go back together when the runner restores a checkpoint.
"""

import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.coders import BytesCoder, VarIntCoder
from apache_beam.pvalue import PCollection
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.trigger import DefaultTrigger
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.transforms.window import GlobalWindow, GlobalWindows, IntervalWindow
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import ConfigError, InputError
from tokenmill.output.window_folder import WindowFolders
from tokenmill.transforms.coders import from_bytes, to_bytes
from tokenmill.transforms.elements import RowBatches

_MOST_BYTES_WAITING = 64 << 20
_GLOBAL = ""


class WriteWindows(beam.PTransform[PCollection[Any], PCollection[str]]):
    def __init__(self, folders: WindowFolders, schema: pa.Schema | None, overwrite: bool, flush_seconds: float) -> None:
        super().__init__()
        self._folders, self._schema = folders, schema
        self._overwrite, self._flush_seconds = overwrite, flush_seconds

    def expand(self, rows: PCollection[Any]) -> PCollection[str]:
        windowing = rows.windowing
        if windowing.windowfn.is_merging():
            raise ConfigError("WriteShards cannot name a folder for a window that may yet merge; use fixed windows")
        self._folders.check_free(self._overwrite, not isinstance(windowing.windowfn, GlobalWindows))
        names: PCollection[str] = (
            rows
            | "KeyByWindow" >> beam.ParDo(_KeyByWindowFn(self._schema)).with_output_types(tuple[str, bytes])
            | "NeverLate" >> beam.WindowInto(GlobalWindows(), trigger=DefaultTrigger())
            | "Write" >> beam.ParDo(_FlushFn(self._folders, self._flush_seconds)).with_output_types(tuple[str, str])
            | "RestoreWindows" >> _RestoreWindows(windowing)
        )
        return names


class _RestoreWindows(beam.ParDo):
    """Puts each name in its own window. `WindowInto` would put it in every window that overlaps that one."""

    def __init__(self, windowing: beam.Windowing) -> None:
        super().__init__(beam.DoFn.from_callable(_in_its_window))  # type: ignore[no-untyped-call]
        self._original = windowing
        self.with_output_types(str)  # type: ignore[no-untyped-call]

    def get_windowing(self, inputs: Any) -> beam.Windowing:
        return self._original


class _KeyByWindowFn(beam.DoFn):
    """Gives `(key, batch as bytes)`, with single records gathered for as long as their bundle lasts."""

    def __init__(self, schema: pa.Schema | None) -> None:
        self._schema = schema

    def start_bundle(self) -> None:
        self._windows: dict[Any, tuple[Timestamp, RowBatches]] = {}

    def process(
        self, element: Any, timestamp: Any = beam.DoFn.TimestampParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[tuple[str, bytes]]:
        if window not in self._windows:
            self._windows[window] = timestamp, RowBatches(self._schema)
        for batch in self._windows[window][1].add(element):
            yield _key(window), to_bytes(batch)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for window, (timestamp, batches) in self._windows.items():
            for batch in batches.flush():
                yield WindowedValue((_key(window), to_bytes(batch)), timestamp, (window,))


class _FlushFn(beam.DoFn):
    """Writes a window's rows when there are enough, when the first has waited long enough, and when it closes."""

    ROWS = BagStateSpec("rows", BytesCoder())
    SIZE = ReadModifyWriteStateSpec("size", VarIntCoder())
    NUMBER = ReadModifyWriteStateSpec("number", VarIntCoder())
    CLOSED = ReadModifyWriteStateSpec("closed", VarIntCoder())
    WAITED = TimerSpec("waited", TimeDomain.REAL_TIME)
    CLOSES = TimerSpec("closes", TimeDomain.WATERMARK)

    def __init__(self, folders: WindowFolders, flush_seconds: float) -> None:
        self._folders, self._flush_seconds = folders, flush_seconds
        self._full = min(folders.options.shard_bytes, _MOST_BYTES_WAITING)

    def process(
        self,
        element: tuple[str, bytes],
        rows: Any = beam.DoFn.StateParam(ROWS),
        size: Any = beam.DoFn.StateParam(SIZE),
        number: Any = beam.DoFn.StateParam(NUMBER),
        closed: Any = beam.DoFn.StateParam(CLOSED),
        waited: Any = beam.DoFn.TimerParam(WAITED),
        closes: Any = beam.DoFn.TimerParam(CLOSES),
    ) -> Iterator[tuple[str, str]]:
        key, batch = element
        if not (held := size.read() or 0):
            waited.set(Timestamp.of(time.time() + self._flush_seconds))
            # A stream that ends need not fire its clock's timers, so late rows wait for its end as well.
            closes.set((GlobalWindow() if closed.read() else _window(key)).max_timestamp())
        rows.add(batch)
        size.write(held + len(batch))
        if held + len(batch) >= self._full:
            yield from self._flush(key, rows, size, number)

    @on_timer(WAITED)
    def on_waited(
        self,
        key: Any = beam.DoFn.KeyParam,
        rows: Any = beam.DoFn.StateParam(ROWS),
        size: Any = beam.DoFn.StateParam(SIZE),
        number: Any = beam.DoFn.StateParam(NUMBER),
    ) -> Iterator[tuple[str, str]]:
        yield from self._flush(key, rows, size, number)

    @on_timer(CLOSES)
    def on_close(
        self,
        key: Any = beam.DoFn.KeyParam,
        rows: Any = beam.DoFn.StateParam(ROWS),
        size: Any = beam.DoFn.StateParam(SIZE),
        number: Any = beam.DoFn.StateParam(NUMBER),
        closed: Any = beam.DoFn.StateParam(CLOSED),
        waited: Any = beam.DoFn.TimerParam(WAITED),
    ) -> Iterator[tuple[str, str]]:
        closed.write(1)
        waited.clear()  # Flink does not end a stream while such a timer is set
        yield from self._flush(key, rows, size, number)

    def _flush(self, key: str, rows: Any, size: Any, number: Any) -> Iterator[tuple[str, str]]:
        if batches := list(map(from_bytes, rows.read())):
            addition = number.read() or 0
            names = self._folders.add(key, addition, batches)
            number.write(addition + 1)
            rows.clear()
            size.clear()
            yield from ((key, name) for name in names)


def _key(window: Any) -> str:
    """Also the name of the window's folder: its start and end, as in `20240131T120000Z-20240131T120100Z`."""
    if isinstance(window, GlobalWindow):
        return _GLOBAL
    if window.start <= MIN_TIMESTAMP:
        raise InputError("WriteShards was given windows of rows that have no timestamps")
    return "-".join(moment.to_rfc3339().replace("-", "").replace(":", "") for moment in (window.start, window.end))


def _window(key: str) -> Any:
    return GlobalWindow() if key == _GLOBAL else IntervalWindow(*map(Timestamp.from_rfc3339, key.split("-")))


def _in_its_window(written: tuple[str, str], flushed: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
    key, name = written
    window = _window(key)
    yield WindowedValue(name, flushed if key == _GLOBAL else window.max_timestamp(), (window,))
