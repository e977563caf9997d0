# The format is in schemas/case.v1.json. `agentreach promote BATCH` writes cases from traces.
- id: shipped-order
  version: 1
  request: Where is order 1042?
  recorded:
    - tool: query_order
      args: {order_id: "1042"}
      result: {order_id: "1042", status: shipped}
  expect:
    calls: [query_order]
    contains: [shipped]

- id: unknown-order
  version: 1
  request: Where is order 9999?
  recorded:
    - tool: query_order
      args: {order_id: "9999"}
  expect:
    matches: ["(?i)not find|not found|no such"]

- id: no-order-id
  version: 1
  request: Where is my parcel?
  expect:
    forbidden_calls: [query_order]
