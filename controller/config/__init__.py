"""The configuration: settings, loading, validation, and bus and stopping budgets."""
