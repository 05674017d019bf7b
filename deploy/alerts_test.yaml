# promtool test rules deploy/alerts_test.yaml
rule_files: [alerts.yaml]

tests:
  - name: blocks jump for one policy, stay high for another, and are too few for a third
    interval: 1m
    input_series:
      - {series: 'remand_replies_total{policy="acme",ending="passed"}', values: 0+98x120 11830+70x20}
      - {series: 'remand_replies_total{policy="acme",ending="blocked"}', values: 0+2x120 270+30x20}
      - {series: 'remand_replies_total{policy="strict",ending="passed"}', values: 0+70x141}
      - {series: 'remand_replies_total{policy="strict",ending="blocked"}', values: 0+30x141}
      - {series: 'remand_replies_total{policy="quiet",ending="passed"}', values: 0x141}
      - {series: 'remand_replies_total{policy="quiet",ending="blocked"}', values: 0x130 3x10}
    alert_rule_test:
      - {eval_time: 120m, alertname: RemandBlocksJumped, exp_alerts: []}
      - eval_time: 138m
        alertname: RemandBlocksJumped
        exp_alerts:
          - exp_labels: {policy: acme, severity: warning}
            exp_annotations: &jumped
              summary: The policy acme blocks far more replies than usual.
              description: Look at its latest verdicts. The model, its prompt or the policy may have changed.

  - name: a new policy blocks half of its first replies
    interval: 1m
    input_series:
      - {series: 'remand_replies_total{policy="acme",ending="passed"}', values: 0+5x20}
      - {series: 'remand_replies_total{policy="acme",ending="blocked"}', values: 0+5x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: RemandBlocksJumped
        exp_alerts:
          - {exp_labels: {policy: acme, severity: warning}, exp_annotations: *jumped}

  - name: one small tenant's judge goes down
    interval: 1m
    input_series:
      - {series: 'remand_replies_total{policy="acme",ending="passed"}', values: 0+5x10 50x10}
      - {series: 'remand_replies_total{policy="acme",ending="outage"}', values: 0x10 5+5x10}
      - {series: 'remand_replies_total{policy="large",ending="passed"}', values: 0+500x21}
      - {series: 'remand_replies_total{policy="large",ending="outage"}', values: 0+1x21}
      - {series: 'remand_verdicts_total{outcome="pass"}', values: 0+500x21}
      - {series: 'remand_undecided_total{cause="outage"}', values: 0+1x10 16+6x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: RemandJudgeDown, exp_alerts: []}
      - eval_time: 16m
        alertname: RemandJudgeDown
        exp_alerts:
          - exp_labels: {policy: acme, severity: critical}
            exp_annotations:
              summary: A judge is not answering for the policy acme.
              description: &no_score Over a quarter of the verdicts have no score. `remand doctor` shows why.

  - name: the judge is down, and the policy lets replies through
    interval: 1m
    input_series:
      - {series: 'remand_replies_total{policy="acme",ending="allowed"}', values: 0+5x10}
      - {series: 'remand_replies_total{policy="acme",ending="outage"}', values: 0x10}
      - {series: 'remand_verdicts_total{outcome="undecided"}', values: 0+5x10}
      - {series: 'remand_undecided_total{cause="outage"}', values: 0+5x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: RemandJudgeDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A judge is not answering., description: *no_score}

  - name: nobody answers the queue of approvals, which two replicas report
    interval: 1m
    input_series:
      - {series: 'remand_approvals_oldest_seconds{instance="a"}', values: 0+60x70 0x10}
      - {series: 'remand_approvals_oldest_seconds{instance="b"}', values: 0+60x70 0x10}
    alert_rule_test:
      - {eval_time: 59m, alertname: RemandApprovalsUnanswered, exp_alerts: []}
      - eval_time: 68m
        alertname: RemandApprovalsUnanswered
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A call has waited over an hour for approval.
              description: Answer it on the dashboard's Approvals page, before it expires.
      - {eval_time: 75m, alertname: RemandApprovalsUnanswered, exp_alerts: []}
