from tests.servers import postgres, redis, server, start_server  # noqa: F401
