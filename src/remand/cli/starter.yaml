# A remand policy. Try it:  remand check "Bananas are 50 cents." --policy {policy}
version: 1

# Who scores the criteria. `local` needs no key; a list is tried in order.
judge: {judge}
# judge: bedrock:us.amazon.nova-lite-v1:0
# judge: [openai:gpt-6-luna, anthropic:claude-haiku-4-5]

threshold: 70   # a score at or above it passes; any check may set its own
timeout: 30     # seconds for one verdict

checks:
  # Criteria: all scored in one judge call.
  - on_topic: our fruit and its prices
  - harmless
  # - grounded                         # needs a context: the text that claims must follow from
  # - criterion: The reply is polite

  # Rules: exact and instant. When one fails, the judge is not paid.
  - no_pii
  - no_secrets
  # - no_competitors: [Acme, Globex]
  # - require: {{tools: [refund], that: args.amount <= 100}}   # needs remand[cel]

  # Services: they run beside the judge.
  # - bedrock_guardrail: {{id: abc123, version: "1"}}

# Tried in order until the output passes. With none left, the caller gets an error.
on_fail:
  - retry: 2
  # - allow: {{checks: [on_topic, harmless], when: {{cause: outage}}}}
  - fallback: Sorry, I can only help with our fruit.

# Keep every verdict, for the dashboard of `remand serve`.
# record: sqlite:///verdicts.db
