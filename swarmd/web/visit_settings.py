"""Whether and where page visits are forwarded, by the daemon's environment."""

import os
import re
from typing import NamedTuple

from swarmd.schema.errors import Misuse


class VisitSettings(NamedTuple):
    url: str
    secret: str
    trusted_proxies: int


def from_environment() -> VisitSettings | None:
    url, secret, proxies = (
        os.environ.get(name, "").strip()
        for name in ("VISITLOG_SERVICE_URL", "VISIT_TRIGGER_SECRET", "VISITLOG_TRUSTED_PROXY_COUNT")
    )
    if not url:
        return None
    if not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise Misuse("VISITLOG_SERVICE_URL must start with http:// or https://; mend or unset it")
    if not re.fullmatch("[ -~]*", secret):
        raise Misuse("VISIT_TRIGGER_SECRET goes in a header, so use only printable ASCII in it")
    if not re.fullmatch("[0-9]{0,3}", proxies):
        raise Misuse(f"VISITLOG_TRUSTED_PROXY_COUNT is a number such as 0 or 1, not {proxies!r}")
    return VisitSettings(url, secret, int(proxies or 1))
