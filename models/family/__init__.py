"""Optional models that the trainer fits: collaborative filtering, factorization, content and two-tower networks."""
