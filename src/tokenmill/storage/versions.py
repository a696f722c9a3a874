"""What tells one state of a remote file from another."""

import hashlib
import re
from datetime import datetime
from typing import Any

from tokenmill.storage.options import is_web

_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "last_modified", "created")
_OTHER_KEYS = ("xet_hash", "Content-MD5", "Digest", "Last-Modified", "modify", "modificationTime", "sha")
# The parts of a signed URL's query that differ each time the same file is signed.
_SIGNATURE = re.compile(
    r"(x-(amz|goog|oss)-[\w-]+|signature|expires|policy|key-pair-id|(aws|oss)accesskeyid|googleaccessid|(access_)?token"
    r"|sig|s[eiprtv]|sk[a-z]+|spr|srt|ss|download)=",
    re.IGNORECASE,
)


def version_of(url: str, details: dict[str, Any]) -> str:
    """A file's ETag, checksum or modification time, from fsspec's details; empty if its server gives none."""
    version = next((details[key] for key in (*_KEYS, *_OTHER_KEYS) if details.get(key)), "")
    # A listing and a look at one file may give the same time in different forms.
    if isinstance(version, datetime | float):
        version = int(version.timestamp() if isinstance(version, datetime) else version)
    version = str(version).strip('"')
    # A file's recorded name has no query, yet the query may choose the file.
    query = url.partition("?")[2].split("&") if is_web(url) else []
    choosing = "&".join(pair for pair in query if not ("ETag" in details and _SIGNATURE.match(pair)))
    return f"{version} {hashlib.sha256(choosing.encode()).hexdigest()[:8]}" if version and choosing else version
