"""A batch's place in the input, which lets `WriteShards` put rows back in order.

The place is the element's timestamp. A user's `Map` may drop any column and the schema's metadata, but Beam hands the
timestamp on. Places lie more than 250,000 years ago, so no real timestamp is taken for one.
"""

from typing import NamedTuple

from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp

_STEP = 1000  # microseconds; runners keep only milliseconds
_FIRST = MIN_TIMESTAMP.micros + 1000 * _STEP
_BATCHES_IN_A_CHUNK = 1 << 24
_CHUNKS = 1 << 26


class Place(NamedTuple):
    chunk: int
    batch: int

    @property
    def timestamp(self) -> Timestamp:
        return Timestamp(micros=_FIRST + (self.chunk * _BATCHES_IN_A_CHUNK + self.batch) * _STEP)


NOWHERE = Place(-1, 0)


def place_at(micros: int) -> Place:
    """The place that a timestamp stands for, or `NOWHERE`."""
    chunk, batch = divmod((micros - _FIRST) // _STEP, _BATCHES_IN_A_CHUNK)
    return Place(chunk, batch) if 0 <= chunk < _CHUNKS else NOWHERE
