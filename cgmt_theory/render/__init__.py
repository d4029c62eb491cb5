"""What users look at: derivations, curves and reports."""
