# Prometheus rules for `remand serve`. List this file under `rule_files`.
groups:
  - name: remand
    rules:
      # A policy blocks over twice its usual share of replies, plus 5 points, and at least 10 of them.
      # The usual share is that of the day up to an hour ago, or zero for a policy that had no traffic then.
      - alert: RemandBlocksJumped
        expr: |
          sum by (policy) (increase(remand_replies_total{ending="blocked"}[10m]))
            / sum by (policy) (increase(remand_replies_total[10m]))
          > 0.05 + 2 * (
            sum by (policy) (increase(remand_replies_total{ending="blocked"}[1d] offset 1h))
              / (sum by (policy) (increase(remand_replies_total[1d] offset 1h)) > 0)
            or 0 * sum by (policy) (remand_replies_total)
          )
          and sum by (policy) (increase(remand_replies_total{ending="blocked"}[10m])) >= 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The policy {{ $labels.policy }} blocks far more replies than usual."
          description: "Look at its latest verdicts. The model, its prompt or the policy may have changed."

      # The first half finds one policy's judge. The second also finds a judge whose policy lets replies
      # through during an outage, and one whose key or quota has run out.
      - alert: RemandJudgeDown
        expr: |
          sum by (policy) (rate(remand_replies_total{ending="outage"}[5m]))
            / sum by (policy) (rate(remand_replies_total[5m])) > 0.25
          or
          sum(rate(remand_undecided_total{cause=~"outage|config"}[5m]))
            / sum(rate(remand_verdicts_total[5m])) > 0.25
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "A judge is not answering{{ with $labels.policy }} for the policy {{ . }}{{ end }}."
          description: "Over a quarter of the verdicts have no score. `remand doctor` shows why."

      # Every replica reads the same queue, so this takes the highest and not the sum.
      - alert: RemandApprovalsUnanswered
        expr: max(remand_approvals_oldest_seconds) > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A call has waited over an hour for approval."
          description: "Answer it on the dashboard's Approvals page, before it expires."
