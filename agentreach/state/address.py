"""A state server's URL, which is never shown with its password."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from agentreach.protocol.errors import BadInput

URL_VARIABLE = "AGENTREACH_STATE_URL"

_KINDS = {"postgresql": "postgres", "postgres": "postgres", "redis": "redis", "rediss": "redis"}


class Address:
    def __init__(self, url: str) -> None:
        scheme, _, rest = url.strip().partition("://")
        if scheme.lower() not in _KINDS:
            named = f", not {scheme}://" if rest and re.fullmatch(r"[\w+]+", scheme) else ""
            raise BadInput(f"{URL_VARIABLE} must start with postgresql:// or redis://{named}")
        self.kind = _KINDS[scheme.lower()]
        self.url = f"{scheme.lower()}://{rest}"
        try:
            parts = urlsplit(self.url)
        except ValueError:
            raise unreadable_url() from None
        # Otherwise a part of the password would be read, and shown, as the host.
        if rest.count("@") != min(1, parts.netloc.count("@")):
            raise unreadable_url()
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        given = [value for name, value in parse_qsl(parts.query) if "password" in name]
        self._secrets = [*given, parts.password, unquote(parts.password or "")]

    def __repr__(self) -> str:
        return self._shown

    def hide(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


def unreadable_url() -> BadInput:
    """Says nothing of the driver's own complaint, which quotes the URL."""
    return BadInput(
        f"{URL_VARIABLE} cannot be read. Write scheme://user:password@host:port/database with "
        "options that the driver knows, and percent-encode any @ / ? # [ ] or % in the password."
    )
