lessons: _new.lessons.json
checks:
  - No promises
judge: openai:gpt-4o-mini
