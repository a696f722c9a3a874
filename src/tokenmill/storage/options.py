"""The settings of remote storage, and how a URL is shown without its credentials."""

import re
from dataclasses import dataclass, field

from tokenmill.errors import ConfigError
from tokenmill.options import Options
from tokenmill.storage.credentials import WITHHELD, guarded_setting

# A password may hold an unescaped slash, so `user:` opens a login unless a port number follows it.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|[^/:@\s]*:(?!\d+/)[^@\s]*)@")
_SETTING = re.compile(r"(\w+:)?\w+=")
_QUERY = re.compile(r"(\bhttps?://[^?\s]*)\?([^\s'\"]*)", re.IGNORECASE)


def protocol(url: str) -> str:
    scheme, found, _ = url.partition("://")
    return scheme.lower() if found else "file"


def is_web(url: str) -> bool:
    return protocol(url) in ("http", "https")


def redact(text: str) -> str:
    """`text` with the login and the query, where signed URLs keep their token, left out of every URL in it."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text)) if "://" in text else text


def redact_argument(word: str) -> str:
    """A word of a command line, to show in a message. One like `secret=S` may be a misplaced storage setting."""
    setting = _SETTING.match(word)
    return setting[0] + WITHHELD if setting else redact(word)


def url_secrets(url: str) -> list[str]:
    """The parts of `url` that `redact` leaves out."""
    logins = [part for login in _LOGIN.findall(url) for part in login.removesuffix("@").split(":", 1)]
    return logins + [pair.partition("=")[2] for _, query in _QUERY.findall(url) for pair in query.split("&")]


@dataclass(frozen=True, kw_only=True)
class StorageOptions(Options):
    """Remote storage."""

    storage_option: tuple[str, ...] = field(
        default=(),
        repr=False,
        metadata={
            "help": "a setting for remote storage, such as endpoint_url=URL or s3:anon=true; never shown or recorded",
            "metavar": "KEY=VALUE",
            "secret": True,
        },
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for number, setting in enumerate(self.storage_option, 1):
            if not _SETTING.match(setting):
                raise ConfigError(f"--storage-option takes KEY=VALUE or PROTOCOL:KEY=VALUE, but number {number} is not")
        object.__setattr__(self, "storage_option", tuple(map(guarded_setting, self.storage_option)))
