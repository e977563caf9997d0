"""A task's record as the flat row that each store keeps."""

import json
from collections.abc import Sequence
from typing import Any

from agentreach.protocol.canonical import dump_json
from agentreach.state.store import TaskRecord


def row_of(task: TaskRecord) -> tuple[Any, ...]:
    texts = task.id, dump_json(task.context), task.status, task.state, dump_json(task.data)
    return *texts, task.holder, task.fence, task.updated_at, task.due_at


def record_of(row: Sequence[Any]) -> TaskRecord:
    id, context, status, state, data, *rest = row
    return TaskRecord(id, json.loads(context), status, state, json.loads(data), *rest)
