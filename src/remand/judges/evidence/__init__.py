"""What every judge can find out about a case without a model: its statements, and what bears on each."""
