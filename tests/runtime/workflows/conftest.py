from tests.servers import new_store, postgres, redis, start_server  # noqa: F401
