"""Keep credentials out of reprs and pickles, and so out of the job graph that a cluster stores and shows.

A pickle holds a random handle in place of each secret. The process that made it, and any that is given `held()`,
turn the handle back into the secret. Any other process does without, and uses the credentials in its own environment.
"""

import json
import re
import uuid
from collections.abc import Mapping
from typing import Any

WITHHELD = "***"
"""Stands for a setting's value, or a URL's query, in a process that does not have it."""

# Settings that say where the files are and how to fetch them. Any other may be a secret.
_PUBLIC_SETTINGS = re.compile(
    r"(.*_)?(url|endpoint|host|port|region|region_name|location|profile|project|account_name|style|version|mode|type"
    r"|size|timeout|retries|attempts|concurrency|connections|workers|verify)"
)
# A login without a password is a token on the web, but elsewhere a user's or a container's name.
_URL = re.compile(
    r"(?P<scheme>(?P<web>(?i:https?))://|[\w+.-]+://)"
    r"(?P<login>(?(web)[^/\s]*|[^/:@\s]*:[^/\s]*)@|[^/:@\s]*:(?!\d+/)[^@\s]*@)?"
    r"(?P<place>(?(web)[^?]*|.*))(?P<query>.*)",
    re.DOTALL,
)
_PUBLIC_QUERY = re.compile(r"(\?((download|raw|dl)=(true|1))?)?")

_Part = str | tuple[str, str]
"""Public text, or a secret's handle and the text to use without it."""

_secrets: dict[str, str] = {}
_handles: dict[str, str] = {}


class _Guarded(str):
    parts: tuple[_Part, ...]

    def __repr__(self) -> str:
        return repr("".join(part if isinstance(part, str) else part[1] for part in self.parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self.parts,)


def guarded(url: str) -> str:
    """`url` as a string whose repr and pickle leave out its login and its query.

    Args:
        url: Any path or URL. One without credentials is returned as it is.

    >>> guarded("sftp://me:hunter2@host/corpus")
    'sftp://host/corpus'
    """
    match = None if isinstance(url, _Guarded) else _URL.fullmatch(url)
    if not match:
        return url
    login, query = match["login"] or "", match["query"]
    last = query if _PUBLIC_QUERY.fullmatch(query) else _hold(query, f"?{WITHHELD}")
    return _join((match["scheme"], login and _hold(login, ""), match["place"], last))


def guarded_setting(setting: str) -> str:
    """A `KEY=VALUE` storage setting as a string whose repr and pickle leave out a value that may be secret."""
    name, _, value = setting.partition("=")
    if isinstance(setting, _Guarded):
        return setting
    try:
        parsed = json.loads(value) if value.startswith("{") or value in ("true", "false") else value
    except ValueError:
        parsed = value
    public = _public(name.rpartition(":")[2], parsed)
    if public == parsed:
        return setting
    shown = WITHHELD if public is None else public if isinstance(public, str) else json.dumps(public)
    return _join((_hold(setting, f"{name}={shown}"),))


def held() -> dict[str, str]:
    """This process's secrets by their handles, to send to a worker over a private pipe."""
    return dict(_secrets)


def adopt(secrets: Mapping[str, str]) -> None:
    """Take what `held` gave in another process, before unpickling anything from there."""
    _secrets.update(secrets)
    _handles.update({secret: handle for handle, secret in secrets.items()})


def _public(key: str, value: Any) -> Any:
    """What is left of a setting's value without its secrets, or None."""
    if isinstance(value, dict):
        items = {name: _public(name, item) for name, item in value.items()}
        return {name: item for name, item in items.items() if item is not None} or None
    if not (isinstance(value, bool) or _PUBLIC_SETTINGS.fullmatch(key)):
        return None
    url = _URL.fullmatch(value) if isinstance(value, str) else None
    return url["scheme"] + url["place"] if url else value


def _hold(secret: str, substitute: str) -> _Part:
    handle = _handles.setdefault(secret, uuid.uuid4().hex)
    _secrets[handle] = secret
    return handle, substitute


def _join(parts: tuple[_Part, ...]) -> str:
    text = "".join(part if isinstance(part, str) else _secrets.get(*part) for part in parts)
    if all(isinstance(part, str) for part in parts):
        return text
    whole = _Guarded(text)
    whole.parts = parts
    return whole
