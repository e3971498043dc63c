"""Where an observed summary lies among its replicates."""
