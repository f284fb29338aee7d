"""Time budgets, intake, tag faults and anomalous days."""
