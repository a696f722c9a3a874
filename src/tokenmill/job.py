"""What every job's config has in common."""

from dataclasses import dataclass, fields
from typing import ClassVar, get_type_hints

from tokenmill.errors import ConfigError
from tokenmill.options import convert, option
from tokenmill.run_options import RunOptions
from tokenmill.storage.credentials import guarded


@dataclass(frozen=True, kw_only=True)
class Job(RunOptions):
    """Replacing an output

    A job's config inherits from this class first, and then from the option groups it takes.
    """

    main_options: ClassVar[tuple[str, ...]] = ("inputs", "output", "tokenizer", "text_column")
    """Those that `--help` shows first."""
    needs_output: ClassVar[bool] = True

    inputs: tuple[str, ...] = option((), "files, folders, globs or URLs", metavar="INPUT")
    output: str = option("", "the folder or URL to write to", metavar="DIR")
    overwrite: bool = option(False, "replace what tokenmill wrote there before, once the new output is complete")

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for name in (field.name for field in fields(self)):
            object.__setattr__(self, name, convert(name, getattr(self, name), hints[name]))
        object.__setattr__(self, "inputs", tuple(map(guarded, self.inputs)))
        object.__setattr__(self, "output", guarded(self.output))
        if not (self.inputs or getattr(self, "sources", ())):
            raise ConfigError("no input: name at least one file, folder, glob or URL")
        if self.needs_output and not self.output:
            raise ConfigError("no output: name a folder with --output")
        super().__post_init__()

    @property
    def all_inputs(self) -> tuple[str, ...]:
        return self.inputs or tuple(name for source in getattr(self, "sources", ()) for name in source.inputs)
