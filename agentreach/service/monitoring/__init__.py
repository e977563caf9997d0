"""Prometheus metrics. Those of agents are read from the traces and the state store, so they cover
every process that works there. Those named `agentreach_` are one copy of the service's own."""
