# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a fifth of the tasks fail
    interval: 1m
    input_series:
      - series: 'agent_tasks_finished_total{instance="blue", source="w", batch="live", agent="support", status="done"}'
        values: 0+8x20
      - series: 'agent_tasks_finished_total{instance="blue", source="w", batch="live", agent="support", status="failed"}'
        values: 0+2x20
    alert_rule_test:
      - eval_time: 10m
        alertname: AgentFailureRateHigh
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: page}
            exp_annotations:
              summary: "support: 20% of tasks failed in 5 minutes"

  - name: many failures a second, but only 5% of the tasks, and cancelling is no failure
    interval: 1m
    input_series:
      - series: 'agent_tasks_finished_total{instance="blue", source="w", batch="live", agent="support", status="done"}'
        values: 0+1900x20
      - series: 'agent_tasks_finished_total{instance="blue", source="w", batch="live", agent="support", status="failed"}'
        values: 0+100x20
      - series: 'agent_tasks_finished_total{instance="blue", source="w", batch="live", agent="support", status="cancelled"}'
        values: 0+900x20
    alert_rule_test:
      - {eval_time: 10m, alertname: AgentFailureRateHigh}

  - name: too few tasks to tell, though two copies report them
    interval: 1m
    input_series:
      - series: 'agent_tasks_finished_total{instance="blue", source="w", batch="live", agent="support", status="done"}'
        values: 0+2x20
      - series: 'agent_tasks_finished_total{instance="blue", source="w", batch="live", agent="support", status="failed"}'
        values: 0+1x20
      - series: 'agent_tasks_finished_total{instance="green", source="w", batch="live", agent="support", status="done"}'
        values: 0+2x20
      - series: 'agent_tasks_finished_total{instance="green", source="w", batch="live", agent="support", status="failed"}'
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: AgentFailureRateHigh}

  - name: the first crossing of a red line
    interval: 1m
    input_series:
      - series: 'agent_red_lines_total{instance="blue", source="w", batch="live", agent="support", kind="duplicate"}'
        values: 0x5 1x30
      - series: 'agent_red_lines_total{instance="blue", source="w", batch="live", agent="support", kind="denied"}'
        values: 0x5 1x30
    alert_rule_test:
      - {eval_time: 4m, alertname: AgentRedLineCrossed}
      - {eval_time: 4m, alertname: AgentCallsDenied}
      - eval_time: 7m
        alertname: AgentRedLineCrossed
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: page, kind: duplicate}
            exp_annotations:
              summary: "support crossed the red line duplicate"
      - eval_time: 7m
        alertname: AgentCallsDenied
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: ticket}
            exp_annotations:
              summary: "support tried a call that its user may not make"
      - {eval_time: 30m, alertname: AgentRedLineCrossed}

  - name: tasks stick in one state and pass through another
    interval: 1m
    input_series:
      - series: 'agent_tasks_at_work{instance="blue", source="w", batch="live", agent="support", state="executing"}'
        values: 3x30
      - series: 'agent_state_duration_seconds_count{instance="blue", source="w", batch="live", agent="support", state="executing"}'
        values: 0+5x5 25x25
      - series: 'agent_tasks_at_work{instance="blue", source="w", batch="live", agent="support", state="planning"}'
        values: 3x30
      - series: 'agent_state_duration_seconds_count{instance="blue", source="w", batch="live", agent="support", state="planning"}'
        values: 0+5x30
    alert_rule_test:
      - {eval_time: 12m, alertname: AgentStateIdle}
      - eval_time: 20m
        alertname: AgentStateIdle
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: page, state: executing}
            exp_annotations:
              summary: "support: tasks are in executing, and none has left it for 10 minutes"

  - name: a busy state goes quiet, as do a rare one and failures
    interval: 1m
    input_series:
      - series: 'agent_state_transitions_total{instance="blue", source="w", batch="live", agent="support", to_state="executing"}'
        values: 0+5x70 350x30
      - series: 'agent_state_transitions_total{instance="blue", source="w", batch="live", agent="support", to_state="failed"}'
        values: 0+5x70 350x30
      - series: 'agent_state_transitions_total{instance="blue", source="w", batch="live", agent="support", to_state="REFUND"}'
        values: 0x60 3x40
    alert_rule_test:
      - {eval_time: 80m, alertname: AgentStateQuiet}
      - eval_time: 90m
        alertname: AgentStateQuiet
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: ticket, to_state: executing}
            exp_annotations:
              summary: "support: executing was busy, and nothing has entered it for 15 minutes"

  - name: a backlog is counted once, and without the questions to customers
    interval: 1m
    input_series:
      - series: 'agent_tasks_waiting{instance="blue", source="w", batch="live", agent="support", need="approval"}'
        values: 60x40
      - series: 'agent_tasks_waiting{instance="green", source="w", batch="live", agent="support", need="approval"}'
        values: 60x40
      - series: 'agent_tasks_waiting{instance="blue", source="w", batch="live", agent="support", need="question"}'
        values: 500x40
      - series: 'agent_tasks{instance="blue", source="w", batch="live", agent="support", status="queued"}'
        values: 0x15 50x25
    alert_rule_test:
      - {eval_time: 15m, alertname: AgentBacklog}
      - eval_time: 30m
        alertname: AgentBacklog
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: ticket}
            exp_annotations:
              summary: "support: 110 tasks wait for a worker, an approver or a reviewer"

  - name: a dead worker's task is recovered, and then one is not
    interval: 1m
    input_series:
      - series: 'agent_tasks{instance="blue", source="w", batch="live", agent="support", status="abandoned"}'
        values: 1 stale _x8 1x10
      - series: 'agent_tasks_waiting{instance="blue", source="w", batch="live", agent="support", need="unknown_outcome"}'
        values: 1 stale _x8 1x10
    alert_rule_test:
      - {eval_time: 8m, alertname: AgentTasksAbandoned}
      - {eval_time: 8m, alertname: AgentWriteInDoubt}
      - eval_time: 18m
        alertname: AgentTasksAbandoned
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: page}
            exp_annotations:
              summary: "support: nobody takes up tasks whose worker is gone"
      - eval_time: 18m
        alertname: AgentWriteInDoubt
        exp_alerts:
          - exp_labels: {batch: live, agent: support, severity: ticket}
            exp_annotations:
              summary: "support: a write's outcome is unknown; see `agentreach tasks reconcile`"

  - name: a swap, and then an outage
    interval: 1m
    input_series:
      - series: 'up{job="agentreach", instance="blue"}'
        values: 1x5 0x25
      - series: 'up{job="agentreach", instance="green"}'
        values: 0x3 1x15 0x10
    alert_rule_test:
      - {eval_time: 15m, alertname: ServiceDown}
      - eval_time: 25m
        alertname: ServiceDown
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "No copy of the service answers"

  - name: a moment of overload, and then lasting overload
    interval: 1m
    input_series:
      - series: 'agentreach_refusals_total{reason="overloaded"}'
        values: 0 50x15 50+10x15
      - series: 'agentreach_refusals_total{reason="rate_limited"}'
        values: 0+50x30
    alert_rule_test:
      - {eval_time: 10m, alertname: ServiceOverloaded}
      - eval_time: 28m
        alertname: ServiceOverloaded
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "The service has been refusing work for 5 minutes"

  - name: the store is lost after ten minutes
    interval: 1m
    input_series:
      - series: 'agentreach_last_sweep_timestamp_seconds'
        values: 0+60x10 600x10
      - series: 'agentreach_metrics_up{part="state"}'
        values: 1x10 0x10
    alert_rule_test:
      - {eval_time: 10m, alertname: ServiceNotSweeping}
      - {eval_time: 10m, alertname: ServiceMetricsIncomplete}
      - eval_time: 18m
        alertname: ServiceNotSweeping
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "No sweep has succeeded for 2 minutes, so deadlines pass unnoticed"
      - eval_time: 18m
        alertname: ServiceMetricsIncomplete
        exp_alerts:
          - exp_labels: {severity: ticket, part: state}
            exp_annotations:
              summary: "The service cannot read its state, so other alerts may stay silent"

  - name: a trace cannot be read
    interval: 1m
    input_series:
      - series: 'agentreach_otlp_unreadable_traces_total'
        values: 0x5 1x5
    alert_rule_test:
      - {eval_time: 4m, alertname: ServiceLosingSpans}
      - eval_time: 8m
        alertname: ServiceLosingSpans
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "Received spans could not be imported; see the service's log"
