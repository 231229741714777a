"""Where approvals, budgets and cached results are kept."""
