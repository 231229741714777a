"""Code mode: one tool, `run_python`, whose programs can pause for approval."""
