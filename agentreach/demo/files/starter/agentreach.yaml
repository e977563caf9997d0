# Every setting is optional; schemas/settings.v1.json lists them all.
# API keys never go here: they come from the environment.
version: 1

# prices:                      # dollars a million tokens, for models that are not listed
#   my-model: {input: 0.5, output: 1.5}
# tools:
#   query_order: {timeout: 5}
# domains:
#   order: {read: anyone, write: [support]}
