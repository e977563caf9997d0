"""Workspaces that share a store need one pseudonym key, or one person would get several names."""

import json
import os
from pathlib import Path

from agentreach.privacy.redactor import KEY_VARIABLE, Redactor, load_key
from agentreach.process.files import write_text
from agentreach.protocol.errors import BadInput
from agentreach.state.store import StateStore

KEY_FILE = "pseudonym.key"
SETTING = "pseudonym_key"


def key_check(key: bytes) -> str:
    """Tells keys apart without giving them away."""
    return Redactor(key).code(SETTING)


def describe_key(private: Path) -> dict[str, str | None]:
    """A key from the environment is kept out of stores and backups. A generated one goes along."""
    key = load_key(private)
    return {"check": key_check(key), "key": None if os.environ.get(KEY_VARIABLE) else key.decode()}


def has_key(private: Path) -> bool:
    return bool(os.environ.get(KEY_VARIABLE)) or (private / KEY_FILE).exists()


def adopt(private: Path, check: str | None, key: str | None) -> bool:
    """Make a described key this workspace's. False if only the environment could do that."""
    if has_key(private) and key_check(load_key(private)) == check:
        return True
    if key is None or os.environ.get(KEY_VARIABLE):
        return False
    write_text(private / KEY_FILE, key)
    return True


def agree_on_key(store: StateStore, private: Path) -> None:
    """The first workspace sets the key, and one that has none yet takes it."""
    is_new = not has_key(private)
    text = store.setting(SETTING) or store.agree(SETTING, json.dumps(describe_key(private)))
    agreed = json.loads(text)
    if adopt(private, agreed["check"], agreed["key"] if is_new else None):
        return
    where = f"in .agentreach/{KEY_FILE} of" if agreed["key"] else "that was given to"
    raise BadInput(
        f"the tasks in {store} use another pseudonym key than this workspace. Set {KEY_VARIABLE} "
        f"to the key {where} the first workspace on that store, or use another database."
    )
