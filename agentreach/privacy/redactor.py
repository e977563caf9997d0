"""Swap personal data for pseudonyms, and back again for the task that saw it."""

import hmac
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock
from pydantic import StringConstraints

from agentreach.privacy import detection
from agentreach.process.files import private_folder, write_text
from agentreach.protocol.canonical import MAX_DEPTH, clean_text, plain
from agentreach.protocol.documents import Document
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, ToolCall

KEY_VARIABLE = "AGENTREACH_PSEUDONYM_KEY"
PSEUDONYM = re.compile(r"\[[a-z][a-z_]{0,31}:[a-p]{16}\]")
# Models sometimes drop the brackets or change the letter case.
LOOSE_PSEUDONYM = re.compile(
    r"(?i)\[([a-z][a-z_]{0,31}:[a-p]{16})\]|(?<![a-z_])([a-z][a-z_]{0,31}:[a-p]{16})(?![a-z0-9])"
)
_JSON_LEAF = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s\[\]{}:,"]+')
# Letters only, so that no rule about digits ever matches inside a pseudonym.
_HEX_TO_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
_REASONING = ("reasoning_content", "reasoning", "thinking", "summary", "text")
_SHORTEST_TELLING_VALUE = 8
_MOST_FOLLOWED_VALUES = 200
_COARSE_ADDRESS_PARTS = frozenset({"country", "country_code", "state", "province", "type"})

RuleName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z_]{0,31}$")]


class PrivacySettings(Document):
    enabled: bool = True
    """False stores and sends real values."""
    patterns: dict[RuleName, re.Pattern[str]] = {}
    """More regular expressions to hide, by the name that their pseudonyms get."""
    fields: list[str] = []
    """More field names whose values are hidden."""
    keep_fields: list[str] = []
    """Field names whose values are never hidden."""


def load_key(private: Path) -> bytes:
    """The key from the environment, or else this workspace's own, made on first use."""
    if shared := os.environ.get(KEY_VARIABLE):
        return shared.encode()
    path = private / "pseudonym.key"
    if not path.exists():
        with FileLock(private_folder(private) / "key.lock"):
            if not path.exists():
                write_text(path, secrets.token_hex(32))
    if not (key := path.read_bytes().strip()):
        raise BadInput(f"{path} is empty; restore it, or delete it to start a new key")
    return key


class Redactor:
    """A workspace's rules and key."""

    def __init__(self, key: bytes, settings: PrivacySettings | None = None) -> None:
        self._key = key
        self.settings = settings or PrivacySettings()
        self._hidden = {detection.field_name(name) for name in self.settings.fields}
        self._kept = {detection.field_name(name) for name in self.settings.keep_fields}

    def code(self, value: str) -> str:
        return hmac.digest(self._key, value.encode(), "sha256")[:8].hex().translate(_HEX_TO_LETTERS)

    def pseudonym(self, kind: str, value: str) -> str:
        return f"[{kind}:{self.code(value)}]"

    def field_kind(self, key: str) -> str | None:
        if self._hidden or self._kept:
            name = detection.field_name(key)
            if name in self._kept:
                return "kept"
            if name in self._hidden:
                return "private"
        return detection.field_kind(key)

    def vault(self, known: dict[str, str] | None = None) -> Vault:
        """A fresh vault for one task."""
        return Vault(self, known or {})


class Vault:
    """Redacts for one task, and remembers the real values that this task saw."""

    def __init__(self, redactor: Redactor, known: dict[str, str]) -> None:
        self._redactor = redactor
        self._settings = redactor.settings
        self._real: dict[str, str] = {}
        self._followed: dict[str, str] = {}
        self.unsaved: dict[str, str] = {}
        """Real values by pseudonym that the state store has not been given yet."""
        self.learn(known)

    @property
    def real_values(self) -> dict[str, str]:
        return dict(self._real)

    def learn(self, known: dict[str, str]) -> None:
        self._real.update(known)
        for pseudonym, value in known.items():
            # A value that only its field or label gave away must not slip out later in prose.
            if _is_telling(value):
                self._followed[value] = pseudonym[1:].partition(":")[0]
                if len(self._followed) > _MOST_FOLLOWED_VALUES:
                    del self._followed[next(iter(self._followed))]

    def text(self, text: str, label: str = "") -> str:
        text = clean_text(text)
        if not self._settings.enabled:
            return text
        if text.lstrip()[:1] in ("{", "[") and (redacted := self._json_text(text)) is not None:
            return redacted
        return self._prose(text, label)

    def value(self, value: Any) -> Any:
        """Redact a value that `plain` has returned. Field names count as evidence."""
        return self._value(value, "", None) if self._settings.enabled else value

    def schema(self, schema: Any) -> Any:
        """Redact a JSON Schema, whose field names describe values and hold none."""
        if isinstance(schema, dict):
            return {key: self.schema(item) for key, item in schema.items()}
        if isinstance(schema, list):
            return [self.schema(item) for item in schema]
        return self.text(schema) if isinstance(schema, str) else schema

    def call(self, call: ToolCall) -> ToolCall:
        broken = call.broken_args and self.text(call.broken_args)
        name = self._name(clean_text(call.name)) if self._settings.enabled else call.name
        return ToolCall(name, self.value(plain(call.args)), call.id, broken)

    def message(self, message: Message) -> Message:
        """Redact the text, the calls, and any reasoning that is not signed."""
        calls = [self.call(call) for call in message.tool_calls]
        text = message.text and self.text(message.text)
        rest = (message.tool_call_id, message.tool, message.images)
        data = message.provider_data and self._reasoning(message.provider_data)
        return Message(message.role, text, calls, *rest, data)

    def _reasoning(self, data: Any, is_prose: bool = False) -> Any:
        if isinstance(data, list):
            return [self._reasoning(item, is_prose) for item in data]
        if isinstance(data, dict) and not data.get("signature"):
            return {key: self._reasoning(item, key in _REASONING) for key, item in data.items()}
        return self.text(data) if is_prose and isinstance(data, str) else data

    def fingerprint(self, text: str) -> str:
        """A keyed hash, which cannot be tested against guesses."""
        return self._redactor.code(text)

    def restore(self, value: Any) -> Any:
        """Put real values back, but only those that this task saw."""
        if not self._real:
            return value
        if isinstance(value, str):
            return self._restore_text(value)
        if isinstance(value, dict):
            return {self.restore(key): self.restore(item) for key, item in value.items()}
        return [self.restore(item) for item in value] if isinstance(value, list) else value

    def _restore_text(self, text: str) -> str:
        def real(found: re.Match[str]) -> str:
            value = self._real.get(f"[{(found[1] or found[2]).lower()}]", found[0])
            escaped = json.dumps(value, ensure_ascii=False)[1:-1]
            return escaped if escaped != value and _is_json_text(text) else value

        return LOOSE_PSEUDONYM.sub(real, text) if ":" in text else text

    def _json_text(self, text: str) -> str | None:
        """JSON inside text is redacted as a structure, so that it stays valid."""
        try:
            parsed = _parse_json(text)
            if "\\u" in text or "NaN" in text or text.count("[") + text.count("{") > MAX_DEPTH:
                parsed = plain(parsed)
        except ValueError, RecursionError:
            return None
        redacted = self._value(parsed, "", None)
        if redacted == parsed and "\\u" not in text:
            return text
        # Only the tokens that changed are rewritten, so layout and numbers' precision survive.
        changes = zip(_leaves(parsed), _leaves(redacted), strict=False)

        def rewritten(token: re.Match[str]) -> str:
            before, after = next(changes)
            same = before == after and "\\u" not in token[0]
            return token[0] if same else json.dumps(after, ensure_ascii=False)

        if sum(1 for _ in _leaves(redacted)) != len(_JSON_LEAF.findall(text)):
            return json.dumps(redacted, ensure_ascii=False)
        return _JSON_LEAF.sub(rewritten, text)

    def _value(self, value: Any, label: str, kind: str | None) -> Any:
        if kind is None and type(value) is str:
            return self.text(value, label)
        if kind == "kept" or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict | list):
            return self._parts(value, label, kind)
        if kind:
            return value if value == "" else self._whole(kind, str(value))
        if 10**9 <= abs(value) < 10**20 and value == int(value):
            digits = str(int(value))
            return value if (hidden := self._prose(digits, label)) == digits else hidden
        return value

    def _parts(self, whole: dict[str, Any] | list[Any], label: str, kind: str | None) -> Any:
        name = _named_by(whole)
        named = self._redactor.field_kind(name) if isinstance(name, str) else None
        if isinstance(whole, list):
            if named == "secret" and not self._redactor.field_kind(str(whole[1])):
                return [name, self._value(whole[1], label, named)]
            return [self._value(item, label, kind) for item in whole]
        return {
            self._name(key): self._value(
                item, key, named if named and key == "value" else self._kind_within(key, kind)
            )
            for key, item in whole.items()
        }

    def _name(self, name: str) -> str:
        """A key or a tool's name. Most are plain words, in which no built-in rule can match."""
        plain_words = name.isascii() and name.replace("_", "").isalpha() and len(name) < 16
        return name if plain_words and not self._settings.patterns else self._prose(name, "")

    def _kind_within(self, key: str, outer: str | None) -> str | None:
        if kind := self._redactor.field_kind(key):
            return kind
        return None if outer == "address" and key.lower() in _COARSE_ADDRESS_PARTS else outer

    def _whole(self, kind: str, value: str) -> str:
        """Hide a field's value under the pseudonym that it would get in prose, if it would."""
        prose = self._prose(value, "")
        if PSEUDONYM.fullmatch(prose):
            return prose
        return self._hide(kind, self.restore(value))

    def _spans(self, text: str, label: str) -> list[detection.Span]:
        """What to hide. Only the text between pseudonyms is searched, so they pass unchanged."""
        if "]" not in text or not PSEUDONYM.search(text):
            return self._spans_in_piece(text, label)
        spans, offset = [], 0
        for start, end in [*(found.span() for found in PSEUDONYM.finditer(text)), (len(text), 0)]:
            within = self._spans_in_piece(text[offset:start], "" if offset else label)
            spans += [(offset + first, offset + last, kind) for first, last, kind in within]
            offset = end
        return spans

    def _spans_in_piece(self, text: str, label: str) -> list[detection.Span]:
        spans = detection.find(text, label)
        for name, pattern in self._settings.patterns.items():
            spans += [(*found.span(), name) for found in pattern.finditer(text) if found[0]]
        for value, kind in self._followed.items():
            if value in text:
                whole = rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])"
                spans += [(*found.span(), kind) for found in re.finditer(whole, text)]
        return spans

    def _prose(self, text: str, label: str) -> str:
        # Hiding one value can lay bare the edge of another, so go on until nothing is found.
        while spans := self._spans(text, label):
            pieces, done = [], 0
            for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
                if end > done:
                    # The rest of an overlapped span is hidden too.
                    start = max(start, done)
                    pieces += [text[done:start], self._hide(kind, text[start:end])]
                    done = end
            text = "".join([*pieces, text[done:]])
        return text

    def _hide(self, kind: str, value: str) -> str:
        pseudonym = self._redactor.pseudonym(kind, value)
        if pseudonym not in self._real:
            self.unsaved[pseudonym] = value
            self.learn({pseudonym: value})
        return pseudonym


def _leaves(value: Any) -> Iterator[Any]:
    """Keys and plain values, in the order that JSON text has them."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


@lru_cache(maxsize=1)
def _is_json_text(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict | list)
    return False


def _named_by(pair: Any) -> Any:
    """The name in `{"name": ..., "value": ...}` or `[name, value]`, as forms and headers come."""
    if isinstance(pair, list):
        return pair[0] if len(pair) == 2 else None
    return pair.get("name") or pair.get("key") if "value" in pair else None


def _is_telling(value: str) -> bool:
    """Long enough not to turn up by chance, and not just words, such as a city's name."""
    is_words = value.isascii() and value.replace(" ", "").isalpha()
    return len(value.encode()) >= _SHORTEST_TELLING_VALUE and not is_words


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsing would drop the earlier value of a repeated key, unseen and so unredacted."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


_parse_json = json.JSONDecoder(object_pairs_hook=_without_repeated_keys).decode
