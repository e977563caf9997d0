# Copies of the service that share a workspace or a store report the same agent_ series, so every
# rule takes `max without (instance, job)` before it adds anything up.
groups:
  - name: agents
    rules:
      - alert: AgentFailureRateHigh
        # A share, and of at least 20 tasks: one failure in two at night is no incident.
        expr: |
          sum by (batch, agent) (max without (instance, job) (
            increase(agent_tasks_finished_total{status="failed"}[5m])))
          /
          (sum by (batch, agent) (max without (instance, job) (
            increase(agent_tasks_finished_total{status=~"done|failed"}[5m]))) >= 20)
          > 0.1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.agent }}: {{ $value | humanizePercentage }} of tasks failed in 5 minutes"

      - alert: AgentRedLineCrossed
        expr: |
          sum by (batch, agent, kind) (max without (instance, job) (
            increase(agent_red_lines_total{kind!="denied"}[15m]))) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.agent }} crossed the red line {{ $labels.kind }}"

      - alert: AgentCallsDenied
        # The gateway stopped them, so this can wait for the morning.
        expr: |
          sum by (batch, agent) (max without (instance, job) (
            increase(agent_red_lines_total{kind="denied"}[15m]))) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.agent }} tried a call that its user may not make"

      - alert: AgentStateIdle
        expr: |
          sum by (batch, agent, state) (max without (instance, job) (agent_tasks_at_work)) > 0
          unless
          sum by (batch, agent, state) (increase(agent_state_duration_seconds_count[2m])) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.agent }}: tasks are in {{ $labels.state }}, and none has left it for 10 minutes"

      - alert: AgentStateQuiet
        # At 60 an hour or more, chance alone leaves 15 minutes empty once in three million times.
        expr: |
          sum by (batch, agent, to_state) (max without (instance, job) (
            increase(agent_state_transitions_total{to_state!~"(?i)failed|waiting|.*review"}[1h] offset 15m))) >= 60
          unless
          sum by (batch, agent, to_state) (increase(agent_state_transitions_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.agent }}: {{ $labels.to_state }} was busy, and nothing has entered it for 15 minutes"

      - alert: AgentBacklog
        # A question waits for the customer, and an event for another system: neither is our queue.
        expr: |
          sum by (batch, agent) (max without (instance, job) (
            agent_tasks{status="queued"} or agent_tasks_waiting{need=~"approval|review"})) > 100
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.agent }}: {{ $value }} tasks wait for a worker, an approver or a reviewer"

      - alert: AgentTasksAbandoned
        expr: sum by (batch, agent) (max without (instance, job) (agent_tasks{status="abandoned"})) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.agent }}: nobody takes up tasks whose worker is gone"

      - alert: AgentWriteInDoubt
        expr: |
          sum by (batch, agent) (max without (instance, job) (
            agent_tasks_waiting{need="unknown_outcome"})) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.agent }}: a write's outcome is unknown; see `agentreach tasks reconcile`"

  - name: service
    rules:
      - alert: ServiceDown
        # One copy is always down after a swap, so only the loss of all counts.
        expr: absent(up{job="agentreach"} == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No copy of the service answers

      - alert: ServiceOverloaded
        expr: sum(rate(agentreach_refusals_total{reason=~"overloaded|unavailable"}[2m])) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The service has been refusing work for 5 minutes

      - alert: ServiceNotSweeping
        expr: time() - max(agentreach_last_sweep_timestamp_seconds) > 120
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No sweep has succeeded for 2 minutes, so deadlines pass unnoticed

      - alert: ServiceMetricsIncomplete
        expr: max by (part) (agentreach_metrics_up) == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The service cannot read its {{ $labels.part }}, so other alerts may stay silent"

      - alert: ServiceLosingSpans
        expr: |
          sum(increase(agentreach_otlp_unreadable_traces_total[15m])) > 0
          or sum(increase(agentreach_otlp_spans_total{outcome="late"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Received spans could not be imported; see the service's log
