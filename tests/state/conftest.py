from tests.servers import new_store, postgres, redis, server, start_server  # noqa: F401
