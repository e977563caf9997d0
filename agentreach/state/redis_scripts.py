"""The Lua that makes each change to Redis atomic, and safe to send twice.

`task:ID` is a task's hash and `journal:ID` its entries, each led by the receipt of its change.
Sorted sets index tasks by status and time, since Redis cannot search hashes.
"""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha1

from agentreach.state.link import RECEIPT_LENGTH, RECEIPTS_KEPT
from agentreach.state.store import SILENT_HOLDERS_KEPT

FIELDS = ("context", "status", "state", "data", "holder", "fence", "updated_at", "due_at")


@dataclass(frozen=True)
class Script:
    text: str

    @cached_property
    def sha(self) -> str:
        return sha1(self.text.encode(), usedforsecurity=False).hexdigest()


_UNINDEX = """
local function unindex(id, status)
    for _, group in ipairs({status, 'all'}) do
        redis.call('ZREM', 'agentreach:updated:' .. group, id)
        redis.call('ZREM', 'agentreach:due:' .. group, id)
    end
end
"""

# The arguments are the id, a receipt and FIELDS. A task's hash is always written first: a Redis
# that is out of memory refuses a script only at its first write.
_SAVE = f"""
local id, receipt, status, updated_at, due_at = ARGV[1], ARGV[2], ARGV[4], ARGV[9], ARGV[10]
local old = redis.call('HMGET', 'task:' .. id, 'fence', 'status', 'receipts')
if old[3] and string.find(old[3], receipt, 1, true) then return 1 end
{_UNINDEX}
local function save()
    redis.call('HSET', 'task:' .. id,
        {", ".join(f"'{field}', ARGV[{n}]" for n, field in enumerate(FIELDS, start=3))},
        'receipts', string.sub((old[3] or '') .. receipt, -{RECEIPTS_KEPT * RECEIPT_LENGTH}))
    if old[2] then unindex(id, old[2]) end
    for _, group in ipairs({{status, 'all'}}) do
        redis.call('ZADD', 'agentreach:updated:' .. group, updated_at, id)
        if due_at ~= '' then redis.call('ZADD', 'agentreach:due:' .. group, due_at, id) end
    end
end
"""

CREATE = Script(f"""{_SAVE}
if redis.call('EXISTS', 'task:' .. id) == 1 then return 0 end
save()
for n = 11, #ARGV, 2 do redis.call('HSET', 'journal:' .. id, ARGV[n], receipt .. ARGV[n + 1]) end
return 1""")

SWAP = Script(f"""{_SAVE}
if old[1] ~= ARGV[11] then return 0 end
save()
return 1""")

ADD = Script("""
local id, key, value, fence = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local old = redis.call('HGET', 'journal:' .. id, key)
if old then return old == value and 1 or 0 end
local current = redis.call('HGET', 'task:' .. id, 'fence')
if not current or (fence ~= '' and fence ~= current) then return 0 end
return redis.call('HSET', 'journal:' .. id, key, value)""")

DROP_ENTRIES = Script("""
local journal, kept = 'journal:' .. ARGV[1], ARGV[2]
for _, key in ipairs(redis.call('HKEYS', journal)) do
    if not kept or string.sub(key, 1, #kept) ~= kept then redis.call('HDEL', journal, key) end
end""")

DELETE = Script(f"""{_UNINDEX}
for _, id in ipairs(ARGV) do
    local status = redis.call('HGET', 'task:' .. id, 'status')
    if status then
        redis.call('DEL', 'task:' .. id, 'journal:' .. id)
        unindex(id, status)
    end
end""")

_NOW = "local clock = redis.call('TIME') local now = clock[1] + clock[2] / 1e6"

RENEW = Script(f"""{_NOW}
redis.call('ZADD', 'agentreach:holders', now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', 'agentreach:holders', '-inf', now - {SILENT_HOLDERS_KEPT})""")

LEASE_LEFT = Script(f"""{_NOW}
local ends = redis.call('ZSCORE', 'agentreach:holders', ARGV[1])
return ends and tostring(ends - now)""")

AGREE = Script("""
redis.call(ARGV[3], 'agentreach:settings', ARGV[1], ARGV[2])
return redis.call('HGET', 'agentreach:settings', ARGV[1])""")

POST = Script("""
local number = redis.call('INCR', 'agentreach:letters')
redis.call('ZADD', 'agentreach:box:' .. ARGV[1], number, string.format('%d ', number) .. ARGV[2])
""")

DISCARD = Script("""
for n = 2, #ARGV do
    redis.call('ZREMRANGEBYSCORE', 'agentreach:box:' .. ARGV[1], ARGV[n], ARGV[n])
end""")
