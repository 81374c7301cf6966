"""Running a spec: plan, fit, fold, evaluate and write."""
