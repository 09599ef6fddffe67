"""From result rows to what people and pipelines read: verdicts, the gate, and the HTML report."""
